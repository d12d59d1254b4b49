"""Comparisons through the API, from a real store on each database."""

import random
import sqlite3
from contextlib import closing

import pytest

from mastwatch.judge.records import JudgeRecords, StoredCheck
from mastwatch.review.markdown import to_markdown
from mastwatch.review.report import review, review_tags
from mastwatch.server.repair import Repairs
from mastwatch.store import Store, StoreError, cohorts, schema
from mastwatch.store.issues import DAY
from mastwatch.store.summaries import Scope
from tests.compatibility.test_releases import STORES
from tests.support.pages import client_of, group
from tests.support.releases import CAREFUL, PRICES, STUBBORN, Shop
from tests.support.rig import Rig
from tests.support.scenes import Team

EDIT = ["- If a call fails twice, tell the customer.", "+ If a call fails, try until it works."]


@pytest.fixture
def rig(store):
    return Rig(store, detection=PRICES)


@pytest.fixture
def shop(rig):
    return Shop(rig)


def get(rig, path, **query):
    group(rig)
    return client_of(rig).get(f"/api/v1/{path}", params=query).raise_for_status().json()


def compared(rig, **query):
    return get(rig, "comparison", service="shop", **query)


def rows(answer, name="overall"):
    return {row["id"]: row for row in answer[name]}


def edits(lines):
    return [line for line in lines if line[0] in "+-"]


def only_issue(rig):
    (issue,) = get(rig, "issues", state="all")["issues"]
    return get(rig, f"issues/{issue['id']}")


def test_two_releases_differ_in_rates_cost_prompt_tools_and_model(rig, shop):
    shop.send(12, "1.9")
    shop.send(12, "1.10", stuck=8, prompt=STUBBORN, tools=("get_order", "refund"), model="large")
    Shop(rig, "other").send(3, "1.10", stuck=3)

    answer = compared(rig)
    assert (answer["before"], answer["after"]) == ({"name": "1.9", "runs": 12}, {"name": "1.10", "runs": 12})
    (issue,) = answer["issues"]
    assert (issue["before"]["affected"], issue["after"]["affected"], issue["verdict"]) == (0, 8, "higher")
    assert issue["after"]["low"] < 8 / 12 < issue["after"]["high"]
    assert rows(answer, "modes")[rig.findings(severity="page")[0].mode]["after"]["affected"] == 8
    steps, dollars = rows(answer)["steps"], rows(answer)["dollars"]
    assert (steps["before"]["value"], steps["after"]["value"]) == (2, pytest.approx((8 * 30 + 4 * 2) / 12))
    assert dollars["before"]["value"] == pytest.approx(2_460e-6)
    assert dollars["after"]["value"] == pytest.approx(24_600e-6 * (8 * 10 + 4) / 12)
    (clerk,) = answer["agents"]
    assert (clerk["status"], edits(clerk["prompt"]), edits(clerk["tools"])) == ("changed", EDIT, ["+ refund"])
    assert (clerk["models_before"], clerk["models_after"]) == (["small"], ["large"])

    lead = get(rig, f"issues/{issue['id']}")["lead"]
    assert (lead["reason"], lead["before"], lead["after"]) == ("appeared", "1.9", "1.10")
    assert (edits(lead["diff"]), "not proof" in lead["summary"]) == ([*EDIT, "+ refund"], True)
    assert compared(rig, before="v1.10", after="1.9")["issues"][0]["verdict"] == "lower"


def test_an_issues_lead_is_the_release_in_which_it_rose_and_then_that_in_which_it_came_back(rig, shop):
    shop.send(12, "1.0", stuck=1)
    assert only_issue(rig)["lead"] is None
    shop.send(12, "1.1", stuck=9, prompt=STUBBORN)
    shop.send(3, "1.2")
    issue = only_issue(rig)
    assert (issue["lead"]["reason"], issue["lead"]["after"]) == ("rose", "1.1")
    client_of(rig).put(f"/api/v1/issues/{issue['id']}/state", json={"state": "resolved", "release": "1.2"})
    rig.now += 1
    shop.send(3, "1.3", stuck=1, model="large")
    lead = only_issue(rig)["lead"]
    assert (lead["reason"], lead["before"], lead["after"]) == ("regressed", "1.2", "1.3")
    assert "not a significant rise" in lead["summary"]
    assert lead["diff"] == ["@@ clerk: The model changed from small to large."]


def test_tags_are_compared_alike_and_an_unclear_difference_says_how_many_more_runs(rig, shop):
    shop.send(14, "1", stuck=1, tag="a")
    shop.send(12, "1", stuck=3, tag="b", prompt=STUBBORN)
    answer = compared(rig, by="tag", before="a", after="b")
    assert (answer["issues"][0]["verdict"], edits(answer["agents"][0]["prompt"])) == ("too few runs to tell", EDIT)
    assert 80 < answer["issues"][0]["more_runs"] < 130
    assert [one["name"] for one in get(rig, "cohorts", service="shop", by="tag")["cohorts"]] == ["a", "b"]
    report = to_markdown(review_tags(rig.store, Scope(0), "b", "a", rig.settings.detection))
    assert f"needs about {answer['issues'][0]['more_runs']} more runs" in report


def test_the_report_has_the_diff_and_no_prompt_can_leave_its_block(rig, shop):
    shop.send(4, "1.0")
    shop.send(4, "1.1", prompt=f"{STUBBORN}\n```\n# Heading")
    group(rig)
    sections = review(rig.store, Scope(0, release="1.1"), Scope(0, release="1.0"), rig.settings.detection)
    block = to_markdown(sections).split("``````diff\n")[1].split("\n``````\n")[0]
    assert edits(block.splitlines()) == [*EDIT, "+ ```", "+ # Heading"]


def test_runs_that_name_no_release_get_one_from_their_prompts(rig, shop):
    old = shop.send(6)
    group(rig)
    new = []
    for number in range(6):
        new += shop.send(1, stuck=number == 0, prompt=STUBBORN)
        group(rig)
        rig.crash()
    answer = compared(rig)
    assert (answer["before"], answer["after"]) == ({"name": "auto-1", "runs": 6}, {"name": "auto-2", "runs": 6})
    assert edits(answer["agents"][0]["prompt"]) == EDIT
    assert [(row["release"], row["runs"]) for row in only_issue(rig)["releases"]] == [("auto-2", 1), ("auto-1", 0)]
    assert {run["id"] for run in get(rig, "runs", release="auto-2")["runs"]} == {team.id for team in new}
    assert {finding["run_id"] for finding in get(rig, "findings", release="auto-2")["findings"]} == {new[0].id}
    first = get(rig, f"runs/{old[0].id}")
    assert (first["release"], first["derived_release"]) == ("", "auto-1")


def test_a_new_model_alone_is_a_derived_release(rig, shop):
    shop.send(6)
    shop.send(6, model="large")
    (clerk,) = compared(rig)["agents"]
    assert (clerk["status"], clerk["prompt"], clerk["models_after"]) == ("changed", [], ["large"])


def test_the_judges_sample_and_marks_reach_the_comparison(rig, shop):
    shop.send(2, "1.0")
    stuck, fine = shop.send(2, "1.1", stuck=1)
    assert rows(compared(rig))["any_mode"]["after"]["affected"] == 1
    about = {"trigger": "end", "over": True, "outcome": "ok", "detail": "", "model": "scripted", "left_out": 0}
    check = StoredCheck(**about, time=rig.now, event=1, dollars=0, verdicts=[])
    JudgeRecords(rig.store).save(rig.run(fine), check, {"2.3": "yes", "2.4": "unknown"})
    (page,) = rig.findings(run_id=stuck.id, severity="page")
    client_of(rig).put(f"/api/v1/findings/{page.id}/feedback", json={"verdict": "wrong"})
    answer = compared(rig)
    assert [rows(answer)[name]["after"]["affected"] for name in ("any_mode", "alerted")] == [0, 0]
    assert [(row["id"], row["after"]["affected"], row["after"]["runs"]) for row in answer["judged"]] == [("2.3", 1, 1)]


def test_the_running_totals_equal_a_count_of_the_runs_that_are_left(rig, shop):
    chance, client = random.Random(0), client_of(rig)
    for _ in range(10):
        rig.now += chance.choice([0, DAY])
        shop.send(3, chance.choice(["1.0", "1.1"]), stuck=chance.randrange(2), tag=chance.choice("ab"))
        group(rig)
        client.delete(f"/api/v1/runs/{chance.choice(shop.runs).id}")
    left = get(rig, "runs")["runs"]
    for by, name in (("release", "1.0"), ("release", "1.1"), ("tag", "a"), ("tag", "b")):
        runs = [run for run in left if name in (run["release"], *run["tags"])]
        with rig.store.read() as connection:
            totals = cohorts.totals(connection, by, "shop", name)
        assert (totals.runs, totals.failures.get("alerted", 0)) == (len(runs), sum(run["incidents"] for run in runs))
        assert totals.dollars.total == pytest.approx(sum(run["dollars"] for run in runs))
        assert {sample.run_id for sample in totals.samples["clerk"]} <= {run["id"] for run in runs}
    for run in left:
        client.delete(f"/api/v1/runs/{run['id']}")
    group(rig)
    assert [rig.rows(table) for table in (schema.cohort_days, schema.run_summaries)] == [0, 0]


def test_a_comparison_that_cannot_be_made_says_why(rig, shop):
    def refusal(**query):
        group(rig)
        answer = client_of(rig).get("/api/v1/comparison", params={"service": "shop", **query})
        return answer.status_code, answer.json()["detail"]

    shop.send(1, "1.0", prompt=CAREFUL)
    assert refusal() == (404, "this service has only one release, and a comparison needs two")
    shop.send(1, "1.1")
    assert refusal(after="2.0") == (404, "no stored run of this service has the release “2.0”")
    assert refusal(before="1.1", after="v1.1") == (404, "choose two different releases")
    assert refusal(by="user") == (422, "“by” must be release or tag")


# Five runs are left. A lost day loses its two of them, and with lost summaries the three old runs cannot be taken out.
@pytest.mark.parametrize(("table", "counted"), [("cohort_days", 3), ("run_summaries", 8), ("release_histories", 5)])
def test_a_damaged_row_of_totals_is_set_aside_and_grouping_goes_on(rig, shop, table, counted):
    (old, *_) = shop.send(3, stuck=2)
    group(rig)
    with rig.store.write() as connection:
        connection.execute(getattr(schema, table).update().values(body=b"\xc1"))
    shop.send(3)
    client_of(rig).delete(f"/api/v1/runs/{old.id}")
    with pytest.raises(StoreError):
        group(rig)
    Repairs(rig.context).attempt()
    shop.send(1, "2.0")
    answer = compared(rig, before="auto-1", after="2.0")
    assert answer["before"]["runs"] == counted
    assert all(0 <= row["before"]["affected"] <= counted for row in answer["modes"])


def test_the_runs_of_a_released_store_are_counted_and_ranked_after_the_upgrade(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((STORES / "0008.sql").read_text())
    with closing(Store.at(tmp_path / "old.db")) as store:
        store.migrate()
        rig = Rig(store)
        assert group(rig) == []
        assert [(one["name"], one["runs"]) for one in get(rig, "cohorts", service="shop")["cohorts"]] == [("1.0", 2)]
        rig.send(Team("later", agent="ended", start=rig.now + 50).busy(1), after=60)
        assert [run["name"] for run in get(rig, "runs", q="ended")["runs"]] == ["ended", "later"]
