"""The review and the replay, from a real store on each database."""

from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from mastwatch import conventions
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.suite import detector_names
from mastwatch.engine import Engine
from mastwatch.ingest.files import open_file, read_events
from mastwatch.judge.records import JudgeRecords, StoredCheck
from mastwatch.review.coverage import DETECTORS_BY_MODE, covered_modes
from mastwatch.review.issues.grouping import issue_id
from mastwatch.review.issues.tracking import decide
from mastwatch.review.markdown import to_markdown
from mastwatch.review.replay import outcome, replay_runs
from mastwatch.review.report import review
from mastwatch.review.section import Section
from mastwatch.store import findings, schema
from mastwatch.store.summaries import Scope
from mastwatch.wording import dollars
from tests.support.pages import group
from tests.support.rig import Rig
from tests.support.scenes import MARKUP, Team, said

EVER = Scope(0)
TOKENS_A_ROUND = 2_460
ISSUES = "Issues, the costliest first"


def sections(rig, scope=EVER, baseline=EVER):
    return {section.title: section for section in review(rig.store, scope, baseline, rig.settings.detection)}


def release(rig, version, stuck, fine):
    teams = [Team(f"{version}-{number}") for number in range(stuck + fine)]
    spans = [span for team in teams[:stuck] for span in team.stuck()]
    rig.send(spans + [span for team in teams[stuck:] for span in team.busy(1)], release=version)
    return teams


def mark(rig, team, verdict):
    (page,) = rig.findings(run_id=team.id, severity="page")
    with rig.store.write() as connection:
        findings.set_feedback(connection, page.id, verdict)


def judge(rig, team, answers):
    check = {"trigger": "end", "over": True, "outcome": "ok", "detail": "", "model": "m", "event": 0, "left_out": 0}
    JudgeRecords(rig.store).save(rig.run(team), StoredCheck(**check, time=rig.now, dollars=0, verdicts=[]), answers)


def test_two_releases_are_compared_mode_by_mode_and_a_run_counts_once(rig):
    release(rig, "old", stuck=2, fine=38)
    release(rig, "new", stuck=16, fine=24)
    rules = sections(rig, replace(EVER, release="new"), replace(EVER, release="old"))["Failure modes found by rules"]
    rows = {row[0]: row[1:] for row in rules.rows}
    assert rows["1.3 Step repetition"] == ("5.0% (2/40)", "40.0% (16/40)", "+35.0 (+17.1 to +50.8)", "higher")
    assert rows["2.1 Conversation reset"][-1] == "too few runs to tell"
    assert "2.3 Task derailment" not in rows


def test_a_run_belongs_to_the_period_in_which_it_began(rig):
    early = Team("early")
    rig.send(early.busy(1))
    rig.send(early.stuck() + Team("late").busy(1), after=100)
    rules = sections(rig, Scope(rig.now - 50), Scope(0, rig.now - 50))["Failure modes found by rules"]
    assert rules.rows[-1][:3] == ("Any mode", "100% (1/1)", "0% (0/1)")


def test_a_loop_costs_all_its_rounds_once_and_not_the_work_beside_or_after_it(rig):
    long, short, recovers = Team("long"), Team("short"), Team("recovers")
    rig.send(long.circling(41) + short.circling(11) + recovers.circling(21, "get_stock"))
    rig.send([*recovers.busy(10), recovers.think("clerk", 1_000_000), long.think("bystander", 1_000_000)])
    report = sections(rig)
    first, second = report[ISSUES].rows
    assert ("get_order" in first[0], first[4], first[7], first[9]) == (True, "2", f"{50 * TOKENS_A_ROUND:,}", long.id)
    assert (second[4], second[7], second[9]) == ("1", f"{20 * TOKENS_A_ROUND:,}", recovers.id)
    assert report["Design fixes to try"].rows[0][1] == rig.findings(severity="page")[0].fix


def test_issues_are_compared_with_the_baseline_and_an_ignored_one_is_only_counted(rig):
    rig.send(Team("fixed").stuck(tool="get_stock"), release="old")
    release(rig, "old", stuck=1, fine=0)
    release(rig, "new", stuck=3, fine=0)
    rig.send(Team("known").stuck(tool="get_rate"), release="new")
    group(rig)
    (known,) = rig.findings(run_id=Team("known").id, severity="page")
    with rig.store.write() as connection:
        decide(connection, issue_id(known), "ignored", None, rig.now)
    listed = sections(rig, replace(EVER, release="new"), replace(EVER, release="old"))[ISSUES]
    assert [row[3:6] for row in listed.rows] == [("open", "3", "1")]
    assert "0 cheaper and 1 ignored" in listed.notes[-2]
    assert "get_stock" in listed.notes[-1]


def test_dollars_nudges_and_stops_are_added_up_and_an_unknown_price_is_not_zero(store):
    rig = Rig(store, detection={"prices": [{"model": "house", "input": 10, "output": 100}]})
    rig.send([Team("unpriced").think("clerk")], release="old")
    stopped, nudged, paused = (Team(name, model="house") for name in ("stopped", "nudged", "paused"))
    rig.send([*stopped.circling(11), stopped.by("", "run_end", {conventions.STOPPED_BY: "guard"})], release="new")
    rig.send(
        [*nudged.circling(5), nudged.by("clerk", "nudge", said("Try another way.")), *nudged.busy(10)], release="new"
    )
    rig.send([paused.by("", "pause", {}), Team("free").think("clerk")], release="new")
    totals = sections(rig, replace(EVER, release="new"), replace(EVER, release="old"))["Cost, nudges and stops"]
    assert {row[0]: row[1:] for row in totals.rows} == {
        "Spent": ("-", "$0.48"),
        "Wasted": ("-", "$0.42"),
        "Tokens": (f"{TOKENS_A_ROUND:,}", f"{17 * TOKENS_A_ROUND:,}"),
        "Tokens wasted": ("0", f"{14 * TOKENS_A_ROUND:,}"),
        "Nudges and operators' notes": ("0", "1"),
        "Loops that ended after a nudge or note": ("0", "1"),
        "Saved by that (an estimate)": ("-", dollars(rig.run(nudged).dollars_saved)),
        "Runs stopped by the guard": ("0", "1"),
        "Runs waiting for a person": ("0", "1"),
    }
    assert "leave out 1 model call" in totals.notes[-1]


def test_feedback_gives_precision_and_a_wrong_page_leaves_its_issue(rig):
    teams = release(rig, "", stuck=5, fine=0)
    for team, verdict in zip(teams, ("right", "right", "right", "wrong"), strict=False):
        mark(rig, team, verdict)
    report = sections(rig)
    (loop,) = (row for row in report["Precision from feedback"].rows if row[0] == "loop")
    assert loop[2:] == ("3", "1", "75.0% (30.1 to 95.4%)")
    assert report[ISSUES].rows[0][4] == "4"


def test_the_judges_sample_has_its_own_rates_and_shows_modes_that_occur_together(rig):
    teams = release(rig, "", stuck=0, fine=12)
    for team, answer in zip(teams, ["yes"] * 4 + ["no"] * 4 + ["unknown"], strict=False):
        judge(rig, team, {"2.2": answer, "2.3": answer, "3.3": "no"})
    report = sections(rig, baseline=Scope(0, 1))
    judged = report["Failure modes found by the judge"]
    assert [row[:2] for row in judged.rows] == [
        ("2.2 Fail to ask for clarification", "50.0% (4/8)"),
        ("2.3 Task derailment", "50.0% (4/8)"),
    ]
    assert "Not found in a sample of 9 runs: 3.3." in judged.notes
    assert "The baseline has no runs to compare with." in judged.notes
    assert [row[1:] for row in report["Modes that occur together"].rows] == [("judge", "4/8", "2.0")]


@pytest.mark.parametrize("text", [MARKUP, "a|b `c` *d* _e_ [f](g) ~~h~~ \\", "# x\n\n- y &amp; <https://example.com>"])
def test_an_agents_text_stays_text_in_markdown(text):
    markdown = to_markdown([Section("Title", [text], ("Name",), [(text,)])])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    lines = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert lines[2:] == [[("text", " ".join(text.split()))]] * 2


def test_a_mode_has_a_rate_only_where_a_rule_looks_for_it():
    assert {"1.2", "3.2", "2.3"}.isdisjoint(covered_modes(DetectionConfig(), None))
    config = DetectionConfig(
        overrides=[{"service": "shop", "allowed_tools": ["get_*"], "disabled": ["early_end"]}],
        require=[{"service": "ci", "tool": "test"}],
    )
    covered = {service: covered_modes(config, service) & {"1.2", "3.1", "3.2"} for service in ("shop", "ci", None)}
    assert covered == {"shop": {"1.2"}, "ci": {"3.1", "3.2"}, None: {"1.2", "3.1", "3.2"}}


def test_the_table_of_rules_by_mode_agrees_with_the_rules():
    assert set().union(*DETECTORS_BY_MODE.values()) <= set(detector_names(DetectionConfig()))
    engine, files = Engine(DetectionConfig()), (Path(__file__).parents[1] / "detectors" / "scenarios").glob("*.jsonl")
    found = [finding for event in read_events(sorted(files), pytest.fail, open_file) for finding in engine.feed(event)]
    raised = {(finding.mode, finding.detector) for finding in found if finding.mode and finding.severity != "info"}
    assert raised
    assert raised <= {(mode, detector) for mode, detectors in DETECTORS_BY_MODE.items() for detector in detectors}


def replayed(rig, **detection):
    return {result.run.name: result for result in replay_runs(rig.store, EVER, DetectionConfig(**detection))}


def test_a_replay_under_the_same_settings_gives_the_same_pages_and_writes_nothing(rig):
    release(rig, "v", stuck=3, fine=2)
    rig.send(Team("team").circling(12))
    before = [rig.rows(table) for table in schema.metadata.sorted_tables]
    results = replayed(rig).values()
    assert sum(result.after is not None for result in results) == 4
    assert all(result.before == result.after for result in results)
    assert [rig.rows(table) for table in schema.metadata.sorted_tables] == before


def test_a_replay_previews_leaving_shadow_mode(store):
    rig = Rig(store, detection={"shadow": True})
    rig.send(Team("stuck").stuck())
    result = replayed(rig)["stuck"]
    assert (outcome(result.before), outcome(result.after)) == ("shadow", "page")


def test_a_run_that_has_lost_events_is_not_replayed(rig):
    rig.send(Team("old").stuck(30))
    with rig.store.write() as connection:
        connection.execute(schema.events.delete().where(schema.events.c.position < 3))
    assert not replayed(rig)["old"].complete
