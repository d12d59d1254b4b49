"""The pages as HTML, from a real store on each database."""

import json
import re
import threading
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest

from mastwatch import conventions
from mastwatch.alerts import outbox
from mastwatch.engine import Engine
from mastwatch.ingest.files import open_file, read_events
from mastwatch.judge.answer import JudgeVerdict
from mastwatch.judge.cause import Cause
from mastwatch.judge.records import JudgeRecords, StoredCheck
from mastwatch.review.totals import add_up
from mastwatch.server.web import rate_cache, routes
from mastwatch.server.web import run as run_view
from mastwatch.store import StoreError, events, findings, runs, schema, summaries
from mastwatch.taxonomy import MODES
from mastwatch.wording import dollars
from tests.server.pipeline.test_fleet import GAPS, HOUSE, keep_relaunching
from tests.support.pages import Page, client_of, group
from tests.support.programs import eventually
from tests.support.rig import Rig
from tests.support.scenes import MARKUP, Team, said

SCENARIOS = Path(__file__).parents[2] / "detectors" / "scenarios"


@pytest.fixture(autouse=True)
def _rates_are_always_fresh(monkeypatch):
    monkeypatch.setattr(rate_cache, "WAIT_SECONDS", 60)
    monkeypatch.setattr(rate_cache, "CHEAP_SECONDS", 60)


@pytest.fixture
def client(rig):
    return client_of(rig)


@pytest.fixture
def visit(rig, client):
    def grouped_and_read(path, **query):
        group(rig)
        return Page(client.get(path, params=query or None).raise_for_status())

    return grouped_and_read


def looping(rig, name="ticket-1", rounds=25, tool="get_order", **options):
    team = Team(name, **options)
    rig.send(team.opening() + team.circling(rounds, tool), after=0.01)
    return team


def healthy(rig, name, release="", **options):
    team = Team(name, **options)
    rig.send(team.opening() + team.end(), after=0.01, release=release)
    return team


def test_an_empty_service_shows_how_to_attach(store):
    rig = Rig(store, external_url="https://watch.example.com/", ingest_token="sending-secret")
    page = Page(client_of(rig).get("/"))
    assert 'mastwatch.watch("https://watch.example.com"' in page.text
    assert "MASTWATCH_INGEST_TOKEN" in page.text
    assert "sending-secret" not in page.html


def test_runs_stuck_on_one_tool_are_grouped_and_every_mode_has_a_rate(rig, visit):
    for number in range(6):
        looping(rig, f"ticket-{number}", rounds=10)
    looping(rig, "other", rounds=10, tool="get_stock")
    for number in range(3):
        healthy(rig, f"fine-{number}")
    page = visit("/")
    assert "Looping now 7 runs" in page.text
    assert len(page.ids("stuck-.*")) == 2
    assert re.search("Also stuck on get_order: ticket-. , ticket-. , ticket-. and 2 more", page.text)
    assert len(page.ids("issue-.*")) == 2
    page = visit("/findings")
    assert all(f"{mode.id} {mode.name}" in page.text for mode in MODES.values())
    found = MODES[rig.findings(severity="page")[0].mode]
    assert f"{found.id} {found.name} 70.0% 7/10" in page.text
    # Nothing looks for this mode, which is not the same as finding none.
    assert "2.3 Task derailment – not measured – not measured" in page.text
    assert "2.1 Conversation reset 0%" in page.text


def test_the_filters(rig, visit):
    team, ended = looping(rig, service="shop"), looping(rig, "ended", tool="get_stock", service="stock")
    healthy(rig, "fine", release="2.0", service="billing")
    rig.send(ended.end())
    assert "Nothing is looping now" in visit("/", service="billing").text
    assert "Runs 1 With a failure 0%" in visit("/findings", release="2.0").text
    assert visit("/", service="shop").ids("stuck-.*") == [f"stuck-{team.id}"]
    assert [len(visit("/", **query).ids("issue-.*")) for query in ({}, {"service": "shop"}, {"release": "2.0"})] == [
        2,
        1,
        0,
    ]
    (paged,) = rig.findings(severity="page", service="shop")
    assert visit("/findings", severity="page", service="shop").ids("finding-.*") == [f"finding-{paged.id}"]
    assert visit("/findings", mode="3.3").ids("finding-.*") == []


def test_a_period_takes_in_every_run_that_was_active_in_it(rig, visit):
    tools = {"goes-on": "get_order", "just-ended": "get_stock", "long-over": "get_rate"}
    goes_on, just_ended, long_over = (looping(rig, name, tool=tool) for name, tool in tools.items())
    rig.send(long_over.end())
    rig.send(goes_on.circling(1) + just_ended.circling(1, "get_stock") + just_ended.end(), after=2 * 3600)
    fresh = healthy(rig, "fresh")
    assert visit("/runs", period="1h").ids("run-.*") == [f"run-{team.id}" for team in (fresh, just_ended, goes_on)]
    assert len(visit("/runs", period="1h", q="get_").ids("run-.*")) == 2
    assert len(visit("/", period="1h").ids("issue-.*")) == 2
    page = visit("/findings", period="1h", severity="page")
    assert "Runs 3 With a failure 66.7% With an alert 2" in page.text
    assert page.ids("finding-.*") == [f"finding-{rig.run(goes_on).page.id}"]


@pytest.mark.parametrize(
    ("path", "size", "listed"),
    [
        ("/findings", "FINDINGS", "finding-.*"),
        ("/runs", "RUNS", "run-.*"),
        ("/runs?q=RUN-", "RUNS", "run-.*"),
        ("/", "ISSUES", "issue-.*"),
    ],
)
def test_older_walks_through_every_row_once(rig, visit, monkeypatch, path, size, listed):
    monkeypatch.setattr(routes, size, 2)
    rig.send([span for number in range(5) for span in Team(f"run-{number}").stuck(tool=f"tool_{number}")])
    seen = []
    while path:
        page = visit(path)
        seen += page.ids(listed)
        path = page.link("Older") or page.link("More") or page.link("Cheaper")
    assert len(seen) == len(set(seen)) == 5


def test_runs_are_found_by_name_id_and_state(rig, visit):
    stuck, fine = looping(rig), healthy(rig, "fine")
    for query, team in [({"q": " fine "}, fine), ({"q": stuck.id[3:12]}, stuck), ({"state": "looping"}, stuck)]:
        assert visit("/runs", **query).ids("run-.*") == [f"run-{team.id}"]
    for query in ({"service": "none"}, {"since": "2100-01-01T00:00", "until": ""}, {"until": "2001-01-01T00:00"}):
        assert "No runs match" in visit("/runs", **query).text


def test_a_conversation_shows_its_runs_in_order_with_what_was_asked(rig, client, visit, monkeypatch):
    turns = [Team(f"turn-{number}", start=rig.now + number) for number in range(3)]
    for number, turn in enumerate(turns):
        rig.send([turn.start(f"Question {number}?", conversation="chat/7 & co"), *turn.end()], after=1)
    rig.send([Team("other").start("Other?", conversation="chat/8")])
    path = re.search('href="([^"]*conversation[^"]*)"', visit(f"/runs/{turns[1].id}").html)[1].replace("&amp;", "&")
    page = visit(path.removeprefix(".."))
    assert page.ids("run-.*") == [f"run-{turn.id}" for turn in turns]
    assert re.findall(r"Question \d", page.text) == ["Question 0", "Question 1", "Question 2"]
    monkeypatch.setattr(routes, "RUNS", 2)
    assert visit(visit(page.url).link("Earlier runs")).ids("run-.*") == [f"run-{turns[0].id}"]
    assert client.get("/conversation?id=none").status_code == 404


def test_an_alerts_link_says_what_is_stuck_why_and_what_to_do(rig, visit):
    looping(rig)
    (alert,), (finding,) = rig.alerts(), rig.findings(severity="page")
    page = visit(urlsplit(alert.url).path)
    for expected in ("ticket-1 Looping", "Times 25", finding.fix, "this key may not read orders", "Task: Refund"):
        assert expected in page.text
    # The numbers keep growing after the alert: 24 model calls came after the first refusal.
    assert f"Tokens wasted {24 * 2_460:,}" in page.text
    assert "stoppable=True" in page.text
    assert page.ids("stop") == []
    for link in ("planner to clerk: 25 times, in the cycle", "clerk calls get_order: 25 times, in the cycle"):
        assert link in page.text
    assert "planner to researcher: 1 time " in page.text


def test_the_agent_that_keeps_asking_wastes_tokens_after_the_page_too(rig, visit):
    team = Team("asked")
    rig.send([span for _ in range(25) for span in (team.think("planner"), *team.circling(1))])
    before = rig.run(team).tokens_wasted
    rig.send([team.think("planner"), *team.circling(1)])
    assert f"Tokens wasted {before + 2 * 2_460:,}" in visit(f"/runs/{team.id}").text


def test_the_repeated_stretch_is_marked_and_folded_and_opens(rig, visit):
    page = visit(f"/runs/{looping(rig).id}")
    assert page.rows() == [*range(8), *range(100, 104)]
    assert page.rows("repeated") == [*range(4, 8), *range(100, 104)]
    assert "92 steps folded" in page.text
    assert "23 × clerk calls get_order · failed" in page.text
    opened = visit(page.link("Show #8"))
    assert set(range(8, 60)) <= set(opened.rows("repeated"))


def test_what_became_of_the_loop_is_said(rig, visit):
    recovers, ends, stalls = (looping(rig, name) for name in ("recovers", "ends", "stalls"))
    reworded = recovers.say("planner", "Please try order A-1009 once more.", to="clerk")
    rig.send([reworded, *recovers.circling(1), *recovers.busy(10), *ends.end()])
    page = visit(f"/runs/{recovers.id}")
    assert "has made progress since" in page.text
    assert max(page.rows("repeated")) == rig.run(recovers).incidents_kept[-1].last_event < 109
    assert max(page.rows()) == 118
    assert "ended without recovering" in visit(f"/runs/{ends.id}").text
    rig.step(after=1_000)
    assert "went quiet without recovering" in visit(f"/runs/{stalls.id}").text


@pytest.mark.parametrize(("start", "link"), [(0, "Later events"), (499, "Earlier events")])
def test_turning_pages_reaches_every_event_of_a_run_longer_than_one_read(rig, visit, monkeypatch, start, link):
    monkeypatch.setattr(run_view, "WINDOW_EVENTS", 200)
    monkeypatch.setattr(run_view, "WINDOW_LEAD", 50)
    team = Team("long")
    rig.send(team.busy(500))
    path, seen = f"/runs/{team.id}?at={start}", set()
    for _ in range(20):
        page = visit(path)
        assert len(page.rows()) <= 80
        seen.update(page.rows())
        if not (path := page.link(link)):
            break
    assert (path, seen) == (None, set(range(500)))


def test_a_loop_longer_than_one_read_has_its_whole_total(rig, visit, monkeypatch):
    monkeypatch.setattr(run_view, "WINDOW_EVENTS", 60)
    page = visit(f"/runs/{looping(rig).id}")
    assert f"Tokens wasted {24 * 2_460:,}" in page.text
    assert "cover events 0 to 59 of 104" in page.text


def test_a_run_whose_events_have_passed_retention_still_shows_its_findings(rig, visit):
    team = looping(rig)
    for before, notice in ((50, "removed the first 50 events"), (500, "removed this run's events")):
        with rig.store.write() as connection:
            connection.execute(schema.events.delete().where(schema.events.c.position < before))
        page = visit(f"/runs/{team.id}")
        assert notice in page.text
        assert rig.run(team).incident.summary in page.text
        assert f"Tokens wasted {24 * 2_460:,}" in page.text


def test_a_call_shows_as_waiting_only_until_it_ends(rig, visit):
    team, call = Team("slow"), {"gen_ai.tool.name": "build", "gen_ai.tool.call.id": "c1"}
    rig.send([team.by("clerk", "call_start", call)])
    assert "clerk is waiting for build" in visit(f"/runs/{team.id}").text
    rig.send([team.by("clerk", "tool", call)])
    assert visit(f"/runs/{team.id}").rows() == [1]


@pytest.mark.parametrize(("reach", "row"), [(100, "clerk calls build"), (5, "clerk starts a call to build")])
@pytest.mark.parametrize("call_id", [{"gen_ai.tool.call.id": "c1"}, {}])
def test_a_call_at_the_edge_of_what_is_read_is_never_said_to_have_no_answer(
    rig, visit, monkeypatch, reach, row, call_id
):
    monkeypatch.setattr(run_view, "WINDOW_EVENTS", 20)
    monkeypatch.setattr(run_view, "RESULT_SEARCH_EVENTS", reach)
    team, call = Team("long"), {"gen_ai.tool.name": "build", **call_id}
    answer = {"gen_ai.tool.call.result": "built at last"}
    rig.send(
        [
            *team.busy(19),
            team.by("clerk", "call_start", call),
            *team.busy(10),
            team.by("clerk", "tool", call | answer),
            *team.end(),
        ]
    )
    text = visit(f"/runs/{team.id}", at=0).text
    assert row in text
    assert ("built at last" in text) == (reach == 100)


def test_pauses_nudges_and_instructions_have_rows_and_are_exported(rig, client, visit):
    team = Team("steered")
    kinds = ("instructions", "nudge", "pause")
    rig.send([team.by("clerk", kind, said(f"Text of the {kind}")) for kind in kinds])
    text = visit(f"/runs/{team.id}").text
    for expected in ("Instructions for clerk", "A nudge from the guard to clerk", "The run waits for a person"):
        assert expected in text
    lines = client.get(f"/api/v1/runs/{team.id}/export").text.splitlines()
    assert tuple(json.loads(line)["kind"] for line in lines) == kinds


def test_the_judges_reasoning_and_its_failure_are_shown(rig, visit):
    team = healthy(rig, "judged")
    verdicts = [
        JudgeVerdict("2.3", "yes", 0.9, "It went on to design a logo.", "planner", [1], "Find our refund policy"),
        JudgeVerdict("3.2", "unknown", 0.4, "Perhaps unchecked.", dropped="low_confidence"),
    ]
    common = {"time": rig.now, "trigger": "end", "over": True, "model": "m", "event": 4, "left_out": 0, "dollars": 0}
    records = JudgeRecords(rig.store)
    records.save(rig.run(team), StoredCheck(**common, outcome="ok", detail="", verdicts=verdicts), {"2.3": "yes"})
    records.save(rig.run(team), StoredCheck(**common, outcome="timeout", detail="no answer came", verdicts=[]), {})
    text = visit(f"/runs/{team.id}").text
    for expected in (
        "It went on to design a logo.",
        "90% confidence",
        "not accepted: low confidence",
        "no answer came",
    ):
        assert expected in text
    assert "2.3 Task derailment – not measured 100% 1/1" in visit("/findings").text


def test_the_judges_cause_leads_the_run_and_its_issue_and_own_questions_have_rates(rig, client, visit):
    team = looping(rig)
    rig.send(team.end())
    cause = Cause(agent="planner", event=4, explanation="It never read the refusal.", confidence=0.8)
    common = {"time": rig.now, "trigger": "end", "over": True, "model": "m", "event": 4, "left_out": 0, "dollars": 0}
    check = StoredCheck(**common, outcome="ok", detail="", verdicts=[], cause=cause)
    JudgeRecords(rig.store).save(rig.run(team), check, {"promised_refund": "yes"})
    run = visit(f"/runs/{team.id}")
    issue = visit(run.link("Its issue"))
    for page in (run, issue):
        assert page.ids("cause|impact|finding-.*")[0] == "cause"
        assert cause.explanation in page.text
        assert client.get(f"/api/v1{urlsplit(page.url).path}").json()["cause"]["agent"] == "planner"
    assert "promised_refund 100% 1/1" in visit("/findings").text


def test_dollars_are_the_same_on_every_page_and_in_the_api(store):
    prices = [{"model": "house", "input": 10, "output": 100}]
    rig = Rig(store, detection={"prices": prices}, trace_url="https://traces.example.com/{run}")
    client, team = client_of(rig), looping(rig, rounds=21, model="house")
    group(rig)
    run = client.get(f"/api/v1/runs/{team.id}").json()
    (issue,) = client.get("/api/v1/issues").json()["issues"]
    assert run["dollars"] == pytest.approx(21 * 0.03)
    assert [run["dollars_wasted"], run["loops"][-1]["dollars"], issue["dollars"]] == pytest.approx([20 * 0.03] * 3)
    for path in ("/", f"/runs/{team.id}", f"/issues/{issue['id']}"):
        assert "Wasted $0.60" in Page(client.get(path)).text
    assert "$0.63" in Page(client.get("/runs")).text
    assert 'href="https://traces.example.com/ticket-1"' in client.get(f"/runs/{team.id}").text


def test_a_stopped_or_paused_run_is_not_called_failed(rig, visit):
    stopped, paused = looping(rig, "one"), looping(rig, "two")
    rig.send([stopped.by("", "run_end", {conventions.STOPPED_BY: "guard"}, error=True), paused.by("", "pause", {})])
    assert "one Stopped by the guard" in visit(f"/runs/{stopped.id}").text
    assert "two Paused" in visit(f"/runs/{paused.id}").text
    assert visit("/runs", state="paused").ids("run-.*") == [f"run-{paused.id}"]


def test_a_recovery_after_a_nudge_is_said_with_its_estimate(store):
    rig, team = (
        Rig(store, detection={"prices": [{"model": "house", "input": 10, "output": 0}]}),
        Team("told", model="house"),
    )
    rig.send([*team.circling(5), team.by("clerk", "nudge", said("Try another way.")), *team.busy(10)])
    text, saved = Page(client_of(rig).get(f"/runs/{team.id}")).text, dollars(rig.run(team).dollars_saved)
    assert f"recovered after 1 nudge, which saved an estimated {saved}." in text
    assert f"Saved by nudges {saved} (an estimate)" in text


def test_a_loop_across_runs_has_the_same_figures_on_its_run_its_issue_and_the_review(store):
    rig = Rig(store, detection=HOUSE)
    keep_relaunching(rig, GAPS)
    group(rig)
    client, (found,) = client_of(rig), rig.findings(severity="page")
    page = Page(client.get(f"/runs/{found.run_id}"))
    for expected in ("In a loop of runs", "Runs 11", "Wasted $5.50", "stopping one will not end it"):
        assert expected in page.text
    assert (page.rows("repeated"), page.ids("stop")) == ([], [])
    assert "Runs 11 Wasted $5.50" in Page(client.get(page.link("Its issue"))).text
    assert len(client.get("/api/v1/issues", params={"since": rig.now - 10}).json()["issues"]) == 1
    assert add_up(summaries.records(store, summaries.Scope(0))).dollars_wasted == pytest.approx(5.5)
    rig.step(1_000)
    assert "This loop of runs is over." in Page(client.get(page.url)).text


def test_a_page_that_is_not_getting_through_is_flagged(rig, visit):
    team = looping(rig)
    with rig.store.write() as connection:
        outbox.retry(connection, outbox.of_run(connection, team.id, 1), rig.now + 5, "HTTP 502")
    assert "1 alert waiting for webhook: HTTP 502" in visit("/").text
    assert "has not reached webhook: HTTP 502" in visit(f"/runs/{team.id}").text


def test_a_node_that_never_saw_a_run_shows_the_same(rig, visit):
    team, other_node = looping(rig), client_of(Rig(rig.store))
    other_node.app.state.context.clock = rig.context.clock
    group(rig)
    for path in ("/", "/runs", "/findings", f"/runs/{team.id}"):
        assert other_node.get(path).text == visit(path).html


def test_an_agents_text_stays_text_everywhere(rig, client, visit):
    team = Team(MARKUP, service=MARKUP, stoppable=True)
    said = [
        team.start(MARKUP, conversation=MARKUP, user=MARKUP),
        team.say(MARKUP, "\u202eevil\x1b[2J", to=f"{MARKUP}2"),
    ]
    rig.send(said + [team.call(MARKUP, MARKUP, MARKUP, MARKUP, error=True) for _ in range(12)], release=MARKUP)
    client.post("/api/v1/silences", json={"seconds": 60, "tool": MARKUP, "comment": MARKUP}).raise_for_status()
    client.post(f"/api/v1/runs/{team.id}/stop", json={"reason": MARKUP}).raise_for_status()
    pages = [visit(path) for path in ("/", "/runs", "/findings", f"/runs/{team.id}", "/silences")]
    pages += [visit(pages[3].link("Its issue")), visit("/conversation", id=MARKUP)]
    for page in (*pages, visit("/findings", mode=MARKUP, release=MARKUP), visit("/runs", q=MARKUP)):
        assert MARKUP in page.text
        assert [tag for tag, _ in page.elements if tag in ("script", "img", "b")] == ["script", "img"]
        assert not any(name.startswith("on") for _, found in page.elements for name in found)
        assert not re.search("[\u202e\x1b]", page.html)


def test_pages_load_nothing_from_elsewhere_and_work_under_a_prefix(rig, client, visit):
    run = f"/runs/{looping(rig).id}"
    for path in ("/", "/runs", "/findings", run, urlsplit(visit(run).link("Its issue")).path, "/silences"):
        policy = client.get(path).headers["content-security-policy"]
        assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}
        page = visit(path)
        assert len(page.ids()) == len(set(page.ids()))
        for address in {found[name] for _, found in page.elements for name in found.keys() & {"href", "src", "action"}}:
            target = urljoin(f"http://proxy/watch{path}", address)
            assert target.startswith("http://proxy/watch/"), address
            assert client.get(target.removeprefix("http://proxy/watch")).status_code == 200, address


def test_failures_are_pages_that_name_the_cause(rig, client, monkeypatch):
    def unavailable():
        raise StoreError("the store is unavailable: it is down")

    for path, status, cause in [
        ("/runs/gone", 404, "No run has this id"),
        ("/?period=1y", 422, "“period” must be 1h, 24h"),
    ]:
        answer = client.get(path)
        assert (answer.status_code, cause in Page(answer).text) == (status, True)
    for path in ("/runs/%00", "/?service=%00", "/runs?before=nan", f"/runs/{healthy(rig, 'fine').id}?at=-1"):
        assert client.get(path).status_code == 422
    monkeypatch.setattr(rig.store, "read", unavailable)
    answer = client.get("/")
    assert (answer.status_code, "it is down" in Page(answer).text) == (503, True)


def test_slow_rates_do_not_hold_up_the_findings_and_are_counted_once(rig, visit, monkeypatch):
    go, counts, measure = threading.Event(), [], rate_cache.measure

    def slowly(*arguments):
        counts.append(go.wait(60))
        return measure(*arguments)

    for name, value in {"measure": slowly, "WAIT_SECONDS": 0.01, "CHEAP_SECONDS": 0}.items():
        monkeypatch.setattr(rate_cache, name, value)
    looping(rig)
    for page in (visit("/findings"), visit("/findings")):
        assert page.ids("finding-.*")
        assert page.ids("counting")
    go.set()
    eventually(lambda: "Runs 1 " in visit("/findings").text)
    visit("/findings")
    assert counts == [True]
    healthy(rig, "later")
    rig.now += 1_000
    eventually(lambda: "Runs 2 " in visit("/findings").text)


def test_every_scenario_has_a_page_and_each_loop_a_marked_stretch_and_cycle(rig, visit):
    engine = Engine(rig.settings.detection, track_changes=True)
    for event in read_events(sorted(SCENARIOS.glob("*.jsonl")), pytest.fail, open_file):
        engine.feed(event, rig.now)
    changes = engine.take_changes()
    with rig.store.write() as connection:
        runs.save(connection, changes.records.values(), "elsewhere")
        events.save(connection, changes.events)
        findings.save(connection, changes.findings, rig.now)
    assert sum(run.incidents for run in changes.records.values()) >= 5
    for run in changes.records.values():
        page = visit(f"/runs/{run.id}")
        assert page.rows(), run.name
        if run.incidents:
            assert page.rows("repeated"), run.name
            assert "in the cycle" in page.text, run.name
