"""Issues through the API, from a real store on each database."""

import random

import pytest
import sqlalchemy as sa

from mastwatch.findings import Finding
from mastwatch.review.issues.grouping import issue_id
from mastwatch.review.issues.titles import title
from mastwatch.store import schema
from mastwatch.store.issues import DAY
from tests.support.pages import client_of, group
from tests.support.scenes import Team

TOKENS_A_ROUND = 2_460


class Tracker:
    def __init__(self, rig):
        self.rig, self.client, self.count, self.news = rig, client_of(rig), 0, []

    def loop(self, tool="get_order", release="", user="", rounds=11, service="shop"):
        self.count += 1
        team = Team(f"ticket-{self.count}", service=service)
        spans = [team.start("Refund it.", user=user), *team.circling(rounds, tool, f"403: not order A-{self.count}7")]
        self.rig.send(spans, after=1, release=release)
        return team

    def get(self, path="", **query):
        self.news += [(issue.tool, issue.state) for issue in group(self.rig)]
        return self.client.get(f"/api/v1/issues{path}", params=query).raise_for_status().json()

    def only(self):
        (issue,) = self.get(state="all")["issues"]
        return issue

    def decide(self, state, release=None):
        body = {"state": state, "release": release}
        return self.client.put(f"/api/v1/issues/{self.only()['id']}/state", json=body).raise_for_status().json()


@pytest.fixture
def tracker(rig):
    return Tracker(rig)


def finding(**fields):
    usual = {"id": "", "run": "", "run_id": "", "service": "shop", "event": 0, "severity": "page", "summary": ""}
    return Finding(**usual | {"detector": "loop", "mode": "1.3"} | fields)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"tool": "a", "pattern": "repeated_call"}, {"tool": "a", "pattern": "cycle", "mode": "1.5"}, True),
        ({"tool": "a", "release": "1", "agents": ["x"]}, {"tool": "a", "detector": "failing_tool"}, True),
        ({"tool": "mcp_0a1b2c3d_read"}, {"tool": "mcp_99ffe012_read"}, True),
        ({"cycle": ["a-1 -> b", "b -> a-1"]}, {"cycle": ["b -> a-27", "a-27 -> b"]}, True),
        ({"tool": "get_v1"}, {"tool": "get_v2"}, False),
        ({"tool": "a"}, {"tool": "a", "service": "other"}, False),
        ({"tool": "a"}, {"tool": "a", "detector": "hung_call"}, False),
        ({"cycle": ["a -> b"]}, {"cycle": ["a -> c"]}, False),
        ({"detector": "judge", "pattern": "judge:2.3"}, {"detector": "judge", "pattern": "judge:refunds"}, False),
    ],
)
def test_what_counts_as_one_cause(one, other, same):
    assert (issue_id(finding(**one)) == issue_id(finding(**other))) == same


@pytest.mark.parametrize("detector", ["loop", "dialogue", "hung_call", "judge", "a_custom_one"])
@pytest.mark.parametrize("more", [{}, {"tool": "a"}, {"cycle": ["a -> b"]}, {"mode": None}])
def test_a_title_is_a_sentence_that_quotes_no_run(detector, more):
    said = title(finding(detector=detector, summary="private words", **more))
    assert (said.endswith("."), "private" in said, "None" in said) == (True, False, False)


def test_a_title_names_the_agent_that_calls_the_tool():
    found = finding(tool="get", agents=["planner", "clerk"], cycle=["planner -> clerk", "clerk: get"])
    assert title(found) == "clerk keeps calling get and gets nowhere."


def test_runs_with_one_cause_are_one_issue_with_their_users_cost_trend_and_releases(tracker, rig):
    tracker.loop(release="old", user="u1")
    rig.now += 2 * DAY
    worst = tracker.loop(release="new", user="u1", rounds=21)
    latest = tracker.loop(release="new", user="u2")
    rig.send(latest.end() + Team("fine").busy(2), release="new")
    tracker.loop("get_stock")
    tracker.loop(service="other", rounds=10)

    first, second = tracker.get(service="shop")["issues"]
    assert (first["tool"], first["runs"], first["users"], first["state"]) == ("get_order", 3, 2, "open")
    assert (first["tokens_wasted"], first["dollars"]) == (40 * TOKENS_A_ROUND, None)
    assert (first["trend"][-3:], first["mode"], first["severity"]) == ([1, 0, 2], rig.run(worst).page.mode, "page")
    assert (second["tool"], second["runs"], second["users"]) == ("get_stock", 1, 0)
    whole = tracker.get(f"/{first['id']}")
    assert [tuple(row.values())[:3] for row in whole["releases"]] == [("", 0, 1), ("new", 2, 3), ("old", 1, 1)]
    assert [example["run_id"] for example in whole["examples"][:2]] == [worst.id, latest.id]
    assert whole["examples"][0]["finding"]["evidence"]
    assert [issue["id"] for issue in tracker.get(release="old")["issues"]] == [first["id"]]
    assert tracker.get(since=rig.now + 1)["issues"] == []
    assert tracker.get(service="shop", cursor=tracker.get(service="shop", limit=1)["cursor"])["issues"] == [second]
    assert sorted(tracker.news) == [("get_order", "open"), ("get_order", "open"), ("get_stock", "open")]


def test_an_issues_cost_follows_a_loop_that_goes_on(tracker, rig):
    team = tracker.loop()
    before = tracker.only()
    rig.send(team.circling(5, refusal="403: not order A-17"), after=60)
    after = tracker.only()
    assert after["tokens_wasted"] - before["tokens_wasted"] == 5 * TOKENS_A_ROUND
    assert (after["runs"], after["first_seen"], after["last_seen"]) == (1, before["first_seen"], rig.now)


def test_a_resolved_issue_regresses_with_a_new_run_and_says_so_once(tracker, rig):
    old = tracker.loop()
    tracker.decide("resolved")
    rig.send(old.circling(5, refusal="403: not order A-17") + old.end(), after=1)
    assert (tracker.only()["state"], tracker.get()["issues"]) == ("resolved", [])
    for _ in range(2):
        tracker.loop()
        assert tracker.get()["issues"][0]["state"] == "regressed"
    assert tracker.news == [("get_order", "open"), ("get_order", "regressed")]


@pytest.mark.parametrize("deployed", [True, False])
@pytest.mark.parametrize("comes_back_in", ["9-fixed", "1-later"])
def test_resolved_in_a_release_it_is_still_expected_in_those_before(tracker, rig, deployed, comes_back_in):
    tracker.loop(release="5-broken")
    if deployed:
        rig.send(Team("fine").busy(1), after=1, release="9-fixed")
    assert tracker.decide("resolved", " 9-fixed ")["resolved_in"] == "9-fixed"
    tracker.loop(release="5-broken")
    assert tracker.only()["state"] == "resolved"
    tracker.loop(release=comes_back_in)
    assert tracker.only()["state"] == "regressed"


def test_an_ignored_issue_is_counted_and_stays_ignored_until_reopened(tracker):
    tracker.loop()
    tracker.decide("ignored")
    tracker.loop()
    assert (tracker.get()["issues"], tracker.get(state="ignored")["issues"][0]["runs"]) == ([], 2)
    assert tracker.decide("open")["state"] == "open"
    assert tracker.news == [("get_order", "open")]


def test_a_page_marked_wrong_leaves_its_issue_until_the_mark_is_taken_back(tracker, rig):
    tracker.loop()
    page = rig.run(tracker.loop()).page
    for verdict, runs in ((None, 2), ("wrong", 1), (None, 2)):
        tracker.client.put(f"/api/v1/findings/{page.id}/feedback", json={"verdict": verdict})
        assert tracker.only()["runs"] == runs


def test_deleted_runs_leave_nothing_but_what_a_person_decided(tracker, rig):
    teams = [tracker.loop(user="u1")]
    tracker.decide("resolved")
    teams.append(tracker.loop("get_stock"))
    assert len(tracker.get(state="all")["issues"]) == 2
    for team in teams:
        tracker.client.delete(f"/api/v1/runs/{team.id}").raise_for_status()
    left = tracker.only()
    assert (left["state"], left["runs"], left["users"], left["tokens_wasted"]) == ("resolved", 0, 0, 0)
    assert [rig.rows(table) for table in (schema.occurrences, schema.issue_days, schema.run_words)] == [0, 0, 0]
    assert tracker.client.get(f"/issues/{left['id']}").status_code == 200
    tracker.loop()
    assert tracker.only()["state"] == "regressed"


def test_grouping_as_it_goes_gives_what_grouping_at_the_end_does(tracker, rig):
    chance, teams = random.Random(0), []
    for _ in range(12):
        rig.now += chance.choice([0, DAY])
        teams.append(tracker.loop(chance.choice(["a", "b"]), chance.choice("12"), chance.choice(["", "u1", "u2"]), 8))
        if chance.random() < 0.3:
            tracker.client.delete(f"/api/v1/runs/{teams.pop(chance.randrange(len(teams))).id}")
        tracker.get()

    def totals():
        return [
            [issue[name] for name in ("id", "runs", "users", "tokens_wasted", "trend")]
            for issue in tracker.get()["issues"]
        ]

    as_it_went = totals()
    with rig.store.write() as connection:
        for table in (schema.issues, schema.occurrences, schema.issue_days):
            connection.execute(table.delete())
        connection.execute(sa.text("INSERT INTO ungrouped (run_id, backlog) SELECT id, TRUE FROM runs"))
    tracker.news.clear()
    assert (totals(), tracker.news) == (as_it_went, [])
    assert sum(issue[1] for issue in as_it_went) == len(teams)


def test_bad_requests_are_named(tracker):
    tracker.loop()
    path = f"/api/v1/issues/{tracker.only()['id']}/state"
    for body in ({"state": "regressed"}, {"state": "ignored", "release": "1"}, {"state": "resolved", "relase": "1"}):
        assert tracker.client.put(path, json=body).status_code == 422
    assert tracker.client.put("/api/v1/issues/none/state", json={"state": "open"}).status_code == 404
    assert tracker.client.get("/api/v1/issues/none").status_code == 404


def test_a_run_that_was_only_warned_of_before_the_fix_regresses_the_issue_when_it_loops_again(tracker, rig):
    team = tracker.loop(rounds=3)
    rig.send(team.busy(10), after=1)
    assert [incident.state for incident in rig.run(team).incidents_kept] == ["closed"]
    assert (rig.story(), tracker.decide("resolved")["state"]) == ([], "resolved")
    rig.send(team.circling(11, "get_order", "403: not order A-99"), after=60)
    assert (rig.story(), tracker.only()["state"]) == (["firing"], "regressed")


def test_a_wrong_alert_does_not_undo_a_regression_whose_run_has_been_deleted(tracker, rig):
    tracker.loop()
    tracker.decide("resolved")
    real, mistaken = tracker.loop(), tracker.loop()
    assert tracker.only()["state"] == "regressed"
    tracker.client.delete(f"/api/v1/runs/{real.id}").raise_for_status()
    assert tracker.only()["state"] == "regressed"
    (page,) = rig.findings(run_id=mistaken.id, severity="page")
    tracker.client.put(f"/api/v1/findings/{page.id}/feedback", json={"verdict": "wrong"}).raise_for_status()
    assert tracker.only()["state"] == "regressed"
