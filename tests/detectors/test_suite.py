"""What holds for all detectors together: settings, incidents, faults and bounds."""

import random
from pathlib import Path

import pytest

from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors import Detector, Signal
from mastwatch.detectors.loop.detector import LoopDetector
from mastwatch.detectors.suite import Suite, detector_names
from mastwatch.events import Event
from mastwatch.progress.extractor import FeatureExtractor
from tests.detectors.script import NOUNS, Script, brief, fail_loudly, pages, play

ROOT = Path(__file__).parents[2]


def stuck(script=None, times=12, tool="get_order", agent="clerk"):
    script = script or Script()
    for _ in range(times):
        script.fail(tool, {"id": "A-1"}, "403 Forbidden", agent=agent, after=2)
    return script


def page_indexes(script, **settings):
    return [index for index, _ in pages(script.play(**settings))]


def test_a_loop_is_one_warning_and_then_one_page():
    assert brief(stuck(times=500).play()) == [
        ("warning", "1.3", "repeated_failure"),
        ("page", "1.3", "repeated_failure"),
    ]


def test_a_page_says_who_what_since_when_and_at_what_cost():
    [(_, page)] = pages(stuck().play("live"))
    assert page.summary == (
        "clerk called get_order 6 times with the same error since 14:13:22 UTC (10 s), wasting 4,700 tokens."
    )
    assert (page.agents, page.tool, page.cycle) == (["clerk"], "get_order", ["clerk: get_order"])
    assert page.evidence[-1].excerpt == 'get_order({"id":"A-1"}) -> 403 Forbidden'


def test_a_cycle_of_handoffs_and_remarks_names_each_edge_once():
    script = Script()
    for _ in range(8):
        script.say("Over to billing.", "triage").hand("triage", "billing")
        script.say("Back to triage.", "billing").hand("billing", "triage")
    [(_, page)] = pages(script.play())
    assert sorted(page.cycle) == ["billing -> triage", "triage -> billing"]


def test_a_run_recovers_and_a_relapse_pages_again():
    suite = Suite()
    play(stuck().events, suite=suite)
    assert suite.still_sees("loop")
    suite = Suite()
    play(stuck().work(6, agent="clerk").events, suite=suite)
    assert not suite.still_sees("loop")
    assert len(page_indexes(stuck(stuck().work(6, agent="clerk")))) == 2


@pytest.mark.parametrize(
    ("match", "at"),
    [
        ({"service": "default"}, 10),
        ({"service": "billing"}, 6),
        ({"agent": "cl*"}, 10),
        ({"agent": "lead"}, 6),
        ({"tool": "get_*"}, 10),
        ({"tool": "get_*", "agent": "lead"}, 6),
    ],
)
def test_an_override_applies_where_all_its_patterns_match(match, at):
    assert page_indexes(stuck(), overrides=[{**match, "repeats": 9}]) == [at]


def test_the_later_override_wins_field_by_field():
    overrides = [{"repeats": 9, "shadow": True}, {"tool": "get_order", "repeats": 3}]
    [(index, page)] = pages(stuck().play(overrides=overrides))
    assert (index, page.muted) == (4, "shadow")


def test_a_detector_can_be_off_for_one_tool():
    script = stuck(stuck(tool="ping"))
    signals = script.play(overrides=[{"tool": "ping", "disabled": ["loop", "failing_tool"]}])
    assert {signal.tool for _, signal in signals} == {"get_order"}
    assert len(pages(signals)) == 1


def test_a_longer_wait_can_be_allowed():
    script = Script()
    for _ in range(60):
        script.call("job_status", {"job": "j1"}, "running", after=120)
    assert page_indexes(script) == [26]
    assert page_indexes(script, overrides=[{"tool": "job_status", "max_wait_seconds": 86_400}]) == []


def test_shadow_mode_records_the_same_page_muted():
    [(loud_at, loud)], [(quiet_at, quiet)] = pages(stuck().play()), pages(stuck().play(shadow=True))
    assert (loud_at, loud.summary) == (quiet_at, quiet.summary)
    assert (loud.muted, quiet.muted) == (None, "shadow")


def test_a_shadowed_page_does_not_hide_a_real_one():
    script = stuck(stuck(agent="intern"))
    found = pages(script.play(overrides=[{"agent": "intern", "shadow": True}]))
    assert [page.muted for _, page in found] == ["shadow", None]


class Idle(Detector):
    name = "idle"

    def observe(self, step):
        if step.index == 3 and not step.progress:
            return Signal(detector="whatever", severity="warning", summary=f"{step.event.tool} got nowhere")
        return None


class Raises(Detector):
    name = "raises"

    def observe(self, step):
        raise RuntimeError("broken")


class WrongMode(Detector):
    name = "wrong_mode"

    def observe(self, step):
        return Signal(detector=self.name, severity="warning", summary="", mode="9.9")


class WrongType(Detector):
    name = "wrong_type"

    def observe(self, step):
        return "a string"


class Impostor(Idle):
    name = "loop"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def custom(name):
    return f"{__name__}:{name}"


def play_with_faults(script, **settings):
    suite, config, faults = Suite(), DetectionConfig(**settings), set()
    signals = [
        (index, signal)
        for index, event in enumerate(script.events)
        for signal in suite.observe(index, event, config, lambda name, _: faults.add(name))
    ]
    return signals, faults


def test_a_custom_detector_sees_progress_and_signs_with_its_name():
    assert [s.summary for _, s in stuck().play(custom=[custom("Idle")]) if s.detector == "idle"] == [
        "get_order got nowhere"
    ]
    assert Script().work(5).play(custom=[custom("Idle")]) == []
    assert brief(stuck().play(custom=[custom("Idle")], disabled=["idle"]), "idle") == []


@pytest.mark.parametrize(
    ("path", "name"), [("Raises", "raises"), ("WrongMode", "wrong_mode"), ("WrongType", "wrong_type")]
)
def test_a_failing_custom_detector_does_not_silence_the_others(path, name):
    signals, faults = play_with_faults(stuck(), custom=[custom(path), custom("Idle")])
    assert faults == {name}
    assert {signal.detector for _, signal in signals} >= {"loop", "idle"}


def test_a_failing_built_in_detector_does_not_silence_the_others(monkeypatch):
    monkeypatch.setattr(LoopDetector, "observe", lambda *_: 1 / 0)
    signals, faults = play_with_faults(stuck())
    assert (faults, brief(signals)) == ({"loop"}, [("warning", "1.3", "failing_tool")])


def test_failing_features_leave_the_detectors_that_need_none(monkeypatch):
    monkeypatch.setattr(FeatureExtractor, "measure_call", lambda *_: 1 / 0)
    signals, faults = play_with_faults(stuck(), max_steps=5)
    assert faults == {"features"}
    assert ("warning", None, "steps") in brief(signals)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"custom": ["no_such_module:Thing"]}, "cannot load no_such_module:Thing"),
        ({"custom": ["json:JSONDecoder"]}, "not a subclass of Detector"),
        ({"custom": [custom("Impostor")]}, "'loop', is taken"),
        ({"disabled": ["lop"]}, "no detector 'lop'"),
        ({"overrides": [{"disabled": ["lop"]}]}, "overrides.0.disabled"),
    ],
)
def test_a_bad_name_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        detector_names(DetectionConfig(**settings))


def test_the_example_detector():
    script = Script()
    for noun in NOUNS[:25]:
        script.call("delete_record", {"name": noun}, "deleted").work(1)
    [(index, signal)] = script.play(custom=["custom_detector:MassDeletion"])
    assert (index, signal.detector, signal.count) == (39, "mass_deletion", 20)


def test_the_manual_names_every_detector():
    manual = (ROOT / "docs" / "reference" / "detectors.md").read_text(encoding="utf-8")
    assert [name for name in detector_names(DetectionConfig()) if f"| `{name}` |" not in manual] == []


def _healthy_steps(script, vocabulary):
    """One of the things that a working agent does, in words that the run has long since used up."""
    choose = script.random

    def text(words):
        return " ".join(choose.choices(vocabulary, k=words))

    match choose.randrange(6):
        case 0:
            script.call("search", {"query": text(4)}, text(120))
        case 1:
            script.call("edit_file", {"new": text(9)}, "ok").call("run_tests", {}, "all passed")
        case 2:
            script.say(text(25), "agent", "critic").say(text(12), "critic", "agent")
        case 3:
            script.call("get_record", {"number": choose.randrange(10**6)}, {"owner": text(2), "state": "open"})
        case 4:
            script.hand("agent", "helper").call("read", {"path": text(1)}, text(40), agent="helper")
            script.hand("helper", "agent")
        case 5:
            script.fail("fetch", {"url": text(1)}, "timeout").call("fetch", {"url": text(1)}, text(30))


def test_a_healthy_run_of_twenty_thousand_steps_stays_quiet_in_flat_memory():
    script, suite, config = Script(), Suite(), DetectionConfig()
    vocabulary = script.prose(3000).split()
    while len(script.events) < 20_000:
        _healthy_steps(script, vocabulary)
    sizes = []
    for index, event in enumerate(script.events):
        assert not suite.observe(index, event, config, fail_loudly)
        if index % 2000 == 1999:
            sizes.append(len(suite.dump()))
    assert max(sizes) < 1.15 * min(sizes) < 55_000


def _random_event(choose, names):
    def text():
        return choose.choice([None, "", "ok", "thanks, bye", "429 retry in 3 s", "你好？", "{}", str(choose.random())])

    return Event(
        kind=choose.choice(["tool", "tool", "message", "message", "handoff", "model", "call_start", "run_end"]),
        time=choose.choice([None, 0.0, -1.0, 1e18, float("nan"), 1.8e9 + choose.random() * 100]),
        duration=choose.choice([None, 0.0, 5.0]),
        agent=f"agent{choose.randrange(names)}",
        to=choose.choice([None, f"agent{choose.randrange(names)}"]),
        role=choose.choice(["assistant", "assistant", "assistant", "user", "system"]),
        tool=choose.choice([None, "sleep", "spawn", "handoff", "assign", f"send_{choose.randrange(names)}"]),
        text=text(),
        args=text(),
        result=text(),
        error=choose.random() < 0.3,
        call_id=str(choose.randrange(names)),
        input_tokens=choose.choice([0, -5, 900]),
        input_size=choose.choice([None, 10, 5000]),
    )


@pytest.mark.parametrize("seed", range(6))
def test_any_events_are_taken_and_a_snapshot_at_any_point_changes_nothing(seed):
    choose, config = random.Random(seed), DetectionConfig(repeats=2, require=[{"tool": "sleep"}])
    steady, restored, raised = Suite(), Suite(), 0
    for index in range(1200):
        event = _random_event(choose, names=2)
        if choose.random() < 0.05:
            restored = Suite.load(restored.dump())
        signals = steady.observe(index, event, config, fail_loudly)
        assert restored.observe(index, event, config, fail_loudly) == signals
        raised += len(signals)
    assert raised


def test_ever_new_names_do_not_grow_the_state():
    choose, suite, config = random.Random(1), Suite(), DetectionConfig()
    for index in range(12_000):
        suite.observe(index, _random_event(choose, names=10**9), config, fail_loudly)
    assert len(suite.dump()) < 55_000
