import pytest

from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors import Detector
from mastwatch.engine import Engine
from mastwatch.engine.changes import Changes
from mastwatch.engine.incidents import waste
from mastwatch.engine.record import MAX_AGENTS, RunRecord
from mastwatch.events import Event
from mastwatch.findings import Finding, Signal
from mastwatch.taxonomy import MODES
from tests.support.traffic import Script


class Broken(Detector):
    name = "broken"

    def observe(self, step):
        raise RuntimeError("a fault in a user's detector")


def failing(**identity):
    return Event(kind="tool", agent="clerk", tool="get_order", args='{"id":7}', result="403", error=True, **identity)


def pages(engine, events):
    return [finding for event in events for finding in engine.feed(event) if finding.severity == "page"]


def test_one_name_in_two_services_or_executions_is_two_runs():
    places = [("a", "1"), ("b", "1"), ("a", "2")]
    events = [failing(run="r", service=service, execution=n) for _ in range(10) for service, n in places]
    raised = pages(Engine(DetectionConfig()), events)
    assert len({page.run_id for page in raised}) == len({page.id for page in raised}) == len(raised) == 3


def test_a_page_is_the_same_on_replay_and_carries_its_modes_fix():
    first, second = (pages(Engine(DetectionConfig()), [failing(run="r") for _ in range(10)]) for _ in range(2))
    assert first == second
    assert first[0].fix == MODES[first[0].mode].fix


def test_a_failing_detector_is_counted_and_silences_no_other():
    engine = Engine(DetectionConfig(custom=(f"{__name__}:Broken",)), track_changes=True)
    assert len(pages(engine, [failing(run="r") for _ in range(10)])) == 1
    assert engine.take_changes().detector_errors == {"broken": 10}


def test_a_runs_agents_are_capped():
    engine = Engine(DetectionConfig(), track_changes=True)
    for number in range(MAX_AGENTS + 5):
        engine.feed(Event(kind="model", agent=f"agent-{number}"))
    changes = engine.take_changes()
    assert (len(changes.new_agents), changes.agents_dropped) == (MAX_AGENTS, 5)


def test_tokens_wasted_in_one_stretch_count_once():
    record = RunRecord(id="r", service="s", name="r")
    place = {"id": "f", "run": "r", "run_id": "r", "service": "s", "detector": "loop", "summary": ""}
    stretches = [(0, 3, 300), (0, 6, 700), (20, 23, 50)]
    changes = Changes()
    for first, last, tokens in stretches:
        finding = Finding(severity="warning", first_event=first, event=last, tokens_wasted=tokens, **place)
        waste.count_finding(changes, record, finding)
    assert ([cost.tokens for _, _, cost in changes.wasted], record.tokens_wasted) == ([300, 400, 50], 750)


def test_a_loop_goes_on_wasting_tokens_after_its_page_and_a_recovered_run_does_not():
    engine = Engine(DetectionConfig(), track_changes=True)
    thinking = Event(kind="model", run="r", agent="clerk", input_tokens=900, output_tokens=100)
    (page,) = pages(engine, [thinking, failing(run="r")] * 30)
    record = engine.runs[page.run_id].record
    assert record.tokens_wasted == page.tokens_wasted + 1_000 * (59 - page.event) // 2 > 25_000
    assert sum(cost.tokens for _, _, cost in engine.take_changes().wasted) == record.tokens_wasted

    incident = record.incident
    assert (incident.count, incident.tokens, incident.last_event) == (30, record.tokens_wasted, 59)
    assert "30 times" in incident.summary

    wasted, words = record.tokens_wasted, Script("r").words
    pages(engine, [Event(kind="tool", run="r", agent="clerk", tool="search", result=words(30)) for _ in range(20)])
    engine.feed(thinking)
    assert (record.page, record.tokens_wasted) == (None, wasted)
    assert record.incidents_kept == [incident]
    assert (incident.recovered, incident.count, incident.finding) == (True, 30, page.id)


def test_an_incident_counts_no_tokens_of_an_agent_that_works_beside_it():
    engine = Engine(DetectionConfig())
    thinking = Event(kind="model", run="r", agent="clerk", input_tokens=1_000)
    (page,) = pages(engine, [thinking, failing(run="r")] * 10)
    incident = engine.runs[page.run_id].record.incident
    before = incident.tokens
    pages(engine, [Event(kind="model", run="r", agent="writer", input_tokens=50_000), thinking, failing(run="r")])
    assert incident.tokens == before + 1_000


def test_a_reported_page_fires_until_the_run_ends_whatever_the_run_does():
    engine, words = Engine(DetectionConfig(), track_changes=True), Script("r").words
    engine.feed(Event(kind="run_start", run="r"))
    (key,) = engine.runs
    page = engine.report(key, Signal(detector="judge", severity="page", summary="Off the task."), 1.0)
    pages(engine, [Event(kind="tool", run="r", tool="search", result=words(30)) for _ in range(20)])
    assert [(each.page, each.incident.summary) for each in engine.incidents.reminders(2.0)] == [(page, "Off the task.")]
    engine.feed(Event(kind="run_end", run="r"), 3.0)
    assert [each.resolution for each in engine.take_changes().transitions] == [None, "ended"]


def play(*steps):
    """Return the engine, the record and the findings of one run, whose steps come a second apart."""
    engine = Engine(DetectionConfig(), track_changes=True)
    events = (Event(run="r", agent="clerk", time=1.79e9 + at, **step) for at, step in enumerate(steps))
    findings = [finding for event in events for finding in engine.feed(event)]
    (run,) = engine.runs.values()
    return engine, run.record, findings


@pytest.mark.parametrize(
    ("step", "pattern"),
    [
        ({"kind": "tool", "tool": "create_refund", "args": '{"order":7}', "result": "ok"}, "repeated_write"),
        ({"kind": "tool", "tool": "fetch", "error": True}, "failing_tool"),
        ({"kind": "model", "model": "m", "output_size": 0}, "empty_reply"),
    ],
)
def test_a_warning_is_raised_once_and_its_record_has_the_present_count(step, pattern):
    _, record, findings = play(*[step] * 13)
    (warning,) = (each for each in findings if (each.pattern, each.severity) == (pattern, "warning"))
    present = record.incident_of(warning)
    assert (present.count, present.last_event, "13 times" in present.summary) == (13, 12, True)


def test_a_loops_warning_has_the_present_count_until_it_pages():
    _, record, (warning,) = play(*[{"kind": "tool", "tool": "look", "args": "{}", "result": "nothing"}] * 4)
    assert "4 times" in record.incident_of(warning).summary


@pytest.mark.parametrize(
    ("waiting", "last", "resolution"),
    [
        ({"result": '{"status":"pending"}'}, {"result": '{"status":"done"}'}, "recovered"),
        ({"result": '{"ready":false}'}, {"result": '{"ready":true}'}, "recovered"),
        ({"result": "unavailable", "error": True}, {"result": "ok"}, "recovered"),
        ({"result": "running"}, {"result": "running"}, "ended"),
    ],
)
def test_a_poll_has_recovered_if_it_got_its_answer_before_the_run_ended(waiting, last, resolution):
    poll = {"kind": "tool", "tool": "status", "args": '{"job":7}'}
    engine, record, _ = play(*[poll | waiting] * 30, poll | last, {"kind": "run_end"})
    assert [each.resolution for each in engine.take_changes().transitions] == [None, resolution]
    assert record.incidents_kept[-1].recovered == (resolution == "recovered")
