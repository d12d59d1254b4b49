"""When a second opinion is asked for and how far it is believed, on the real engine with scripted answers."""

import random
from collections import defaultdict
from itertools import pairwise

import pytest

from mastwatch.config.detection import DetectionConfig
from mastwatch.config.judge import JudgeConfig
from mastwatch.engine import Engine
from mastwatch.engine.fleet.recorded import Recorded
from mastwatch.engine.opinions.messages import Opinion
from mastwatch.events import Event, run_id
from mastwatch.judge.opinion.question import Inquiry
from mastwatch.judge.opinion.view import excerpts_for
from tests.support.opinions import REASON, START, answer, fresh_steps, repeated_steps, words

HOUSE = {"prices": [{"model": "house", "input": 1, "output": 1}]}


class Played:
    """`verdict` is a function of the request. `None` means that the model gave no answer."""

    def __init__(self, events, verdict, since=0, **detection):
        self.requests, self.questions, runs = [], [], defaultdict(list)

        def consult(requests):
            for request in requests:
                inquiry = Inquiry.about(request, excerpts_for(request, runs), JudgeConfig())
                self.requests.append(request)
                self.questions.append(inquiry.question.text)
                if given := verdict(request):
                    yield inquiry.read(answer(given, since))

        recorded = Recorded(DetectionConfig(**detection), consult if verdict else None)
        self.findings = []
        for event in events:
            runs[run_id(event.service, event.run, event.execution)].append(event)
            self.findings += recorded.feed(event)
        self.findings += recorded.finish()
        self.pages = [finding for finding in self.findings if finding.severity == "page"]
        self.record = next(iter(recorded.engine.runs.values())).record
        self.steps = [request.step for request in self.requests]


def always(verdict):
    return lambda _: verdict


def test_a_long_run_is_asked_about_at_widening_gaps_and_a_short_one_never():
    assert Played(fresh_steps(230), always("working")).steps == [16, 24, 36, 54, 81, 121, 171, 221]
    assert Played(fresh_steps(15), always("stuck")).steps == []


def test_steps_whose_text_was_withheld_are_not_asked_about():
    withheld = [Event(kind="tool", run="r1", agent="clerk", tool=f"tool{n}") for n in range(40)]
    assert Played(withheld, always("stuck")).steps == []


def test_two_answers_of_stuck_page_once_with_the_reason_and_the_cost():
    call = {"kind": "model", "run": "r1", "agent": "clerk", "model": "house", "input_tokens": 1000}
    events = [event for step in fresh_steps(40) for event in (Event(**call, time=step.time), step)]
    played = Played(events, always("stuck"), since=11, **HOUSE)
    (page,) = played.pages
    assert (page.detector, page.mode, page.tool, page.agents) == ("second_opinion", "1.3", "search", ["clerk"])
    assert (page.event, page.first_event, page.count, page.tokens_wasted) == (39, 11, 15, 15_000)
    assert page.dollars_wasted == pytest.approx(0.015)
    assert page.summary.startswith("clerk took 15 steps without progress since ")
    assert page.summary.endswith(f"wasting 15,000 tokens. Second opinion: {REASON}")
    incident = played.record.incident
    assert (incident.state, incident.count, incident.tokens, played.record.tokens_wasted) == (
        "firing",
        35,
        35_000,
        35_000,
    )
    assert "35 steps" in incident.summary


@pytest.mark.parametrize("second", ["working", "unsure", None])
def test_one_answer_of_stuck_wakes_nobody(second):
    played = Played(fresh_steps(120), lambda request: "stuck" if request.step == 16 else second)
    assert (played.steps[:2], played.findings) == ([16, 20], [])


def test_an_answer_from_before_a_long_outage_confirms_nothing():
    played = Played(fresh_steps(200), lambda request: None if 16 < request.step < 100 else "stuck")
    first, second, *_ = (step for step in played.steps if step >= 100)
    assert ([page.event + 1 for page in played.pages], second - first) == ([second], 4)


def test_the_alert_resolves_when_the_run_moves_on_and_a_relapse_needs_confirming_again():
    played = Played(fresh_steps(100), lambda request: "working" if 28 <= request.step < 50 else "stuck")
    assert [(finding.severity, finding.event + 1) for finding in played.findings] == [
        ("page", 20),
        ("info", 28),
        ("page", 58),
    ]
    assert [incident.state for incident in played.record.incidents_kept] == ["closed", "firing"]


def test_the_rules_suspicion_confirms_a_first_answer():
    (page,) = Played(repeated_steps(40), always("stuck")).pages
    (by_rules,) = Played(repeated_steps(40), None).pages
    assert (page.detector, page.event < by_rules.event) == ("second_opinion", True)


def test_a_loop_that_both_tiers_see_is_one_page_and_is_then_left_to_the_rules():
    played = Played(fresh_steps(22) + repeated_steps(200), always("stuck"))
    assert (len(played.pages), played.record.incidents, max(played.steps) < 50) == (1, 1, True)


def test_working_delays_the_rules_by_at_most_four_times_and_never_a_budget():
    (alone,), (patient,) = (Played(repeated_steps(60), verdict).pages for verdict in (None, always("working")))
    assert alone.event + 1 < patient.event + 1 <= 4 * (alone.event + 1)

    call = {"kind": "model", "run": "r1", "model": "house", "input_tokens": 1_000_000}
    events = [event for step in repeated_steps(60) for event in (Event(**call, time=step.time), step)]
    paged = (Played(events, verdict, budgets=[{"dollars": 9}], **HOUSE).pages for verdict in (None, always("working")))
    by_itself, with_patience = ([page.event for page in pages if page.detector == "budget"] for pages in paged)
    assert by_itself == with_patience != []


@pytest.mark.parametrize("verdict", [None, "unsure"])
def test_without_a_verdict_the_rules_behave_as_if_alone(verdict):
    events = fresh_steps(30) + repeated_steps(30)
    assert Played(events, always(verdict)).findings == Played(events, None).findings != []


def test_patience_runs_out_when_the_answers_stop():
    played = Played(repeated_steps(60), lambda request: "working" if request.step < 8 else None)
    # The one answer covers eight more steps, and the rules page at the step after those.
    assert played.pages[0].event + 1 == played.steps[0] + 8 + 1


@pytest.mark.parametrize(
    ("detection", "first_page"),
    [
        ({"disabled": ["second_opinion"]}, None),
        ({"overrides": [{"tool": "search", "disabled": ["second_opinion"]}]}, None),
        ({"overrides": [{"tool": "search", "disabled": ["loop"]}]}, None),
        ({"overrides": [{"service": "default", "disabled": ["loop"]}]}, None),
        ({"overrides": [{"tool": "search", "max_wait_seconds": 9000}]}, None),
        ({"overrides": [{"tool": "search", "repeats": 50}]}, 54),
        ({"overrides": [{"tool": "other", "disabled": ["loop"]}]}, 20),
        ({"disabled": ["loop"]}, 20),
    ],
)
def test_overrides_apply(detection, first_page):
    pages = Played(fresh_steps(100), always("stuck"), **detection).pages
    assert [page.event + 1 for page in pages] == [first_page] * bool(first_page)


def test_shadow_mode_applies():
    assert [page.muted for page in Played(fresh_steps(30), always("stuck"), shadow=True).pages] == ["shadow"]


@pytest.mark.parametrize("seed", range(20))
def test_however_late_or_often_answers_come_no_page_rests_on_one_and_checks_stay_apart(seed):
    chance, engine = random.Random(seed), Engine(DetectionConfig(), second_opinion=True)
    events, under_way, asked, verdicts = fresh_steps(300), [], [], {}
    for event in events:
        assert engine.feed(event) == []
        for request in engine.take_requests():
            inquiry = Inquiry.about(request, excerpts_for(request, {request.run_id: events}), JudgeConfig())
            under_way.append(inquiry.read(answer(chance.choice(["stuck", "stuck", "working", "unsure"]))))
            asked.append(request.step)
        if under_way and chance.random() < 0.2:
            opinion: Opinion = chance.choice(under_way[-3:])
            verdicts[opinion.request.step] = opinion.verdict
            if engine.take_opinion(opinion, event.time)[0] == "alert":
                assert list(verdicts.values()).count("stuck") >= 2
    assert all(4 <= later - earlier <= 53 for earlier, later in pairwise(asked))


def series(count, rest=100):
    """Runs for one ticket, which each say something new, so that counting takes them for work."""
    chance = random.Random(0)
    for number in range(count):
        common = {"run": f"run-{number}", "agent": "worker"}
        began = START + number * rest + chance.uniform(0, rest / 2)
        yield Event(kind="run_start", **common, time=began, text="Work on ticket OPS-614.")
        yield Event(
            kind="tool", **common, time=began + 1, tool="get", args='{"id":"OPS-614"}', result=words(chance, 30)
        )
        yield Event(kind="model", **common, time=began + 2, input_tokens=500)
        yield Event(kind="message", **common, time=began + 2, text=words(chance, 30))
        yield Event(kind="run_end", **common, time=began + 3)


def test_a_series_of_runs_for_one_subject_pages_once_when_confirmed():
    assert Played(series(12), None).pages == []
    played = Played(series(12), always("stuck"), since=2)
    (page,) = played.pages
    assert (played.steps[:2], page.run, page.count, page.tokens_wasted) == ([6, 8], "run-7", 11, 5500)
    assert (page.pattern, page.summary.endswith(REASON)) == ("relaunch", True)
    assert played.questions[0].count("OPS-614.") == 6


def test_a_service_can_keep_its_text_from_the_model():
    private = [{"service": "default", "disabled": ["second_opinion"]}]
    assert Played([*series(12), *fresh_steps(60)], always("stuck"), overrides=private).questions == []


def test_a_series_that_works_is_asked_about_ever_less_often_and_a_batch_never():
    played = Played(series(100), lambda request: "stuck" if request.step == 6 else "working")
    assert (played.pages, played.steps) == ([], [6, 8, 13, 19, 28, 42, 63, 94])
    assert Played(series(30, rest=0.01), always("stuck")).steps == []
