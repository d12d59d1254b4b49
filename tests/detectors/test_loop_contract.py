"""What the loop detector promises whatever the fitted model says: exact repeats, wait rules, settings and wording."""

import re

import pytest

from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.loop import model
from mastwatch.detectors.loop.decision import Counts, decide
from mastwatch.detectors.loop.waits import WAIT_RULES
from mastwatch.engine import Engine
from mastwatch.progress.features import Features
from tests.detectors.script import Script, brief, pages
from tests.support.programs import ROOT


@pytest.fixture
def scored(monkeypatch):
    """Replace the model with one that gives this score to every step that it is asked about."""

    def use(score):
        monkeypatch.setattr(model, "score", lambda step: 0.0 if step.inputs is None else score)

    use(0.0)
    return use


def rounds_until_page(write_round, rounds=400, **settings):
    """Return how many rounds after the first it took, or `None`."""
    script, ends = Script(), []
    for number in range(rounds):
        write_round(script, number)
        ends.append(len(script.events) - 1)
    found = pages(script.play(**settings))
    return next(number for number, end in enumerate(ends) if end >= found[0][0]) if found else None


def ask(script, *, fails=False, **timing):
    """The model thinks for a second, and then makes the same call."""
    script.model(after=1 + timing.pop("idle", 0), duration=1)
    took = timing.get("duration", 0)
    script.call("status", {"job": "j1"}, "not ready", error=fails, after=took + 0.1, **timing)


@pytest.mark.parametrize("score", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("repeats", [2, 5, 9])
@pytest.mark.parametrize("fails", [False, True])
def test_an_exact_repeat_pages_after_repeats_rounds_whatever_the_score(scored, score, repeats, fails):
    scored(score)
    assert rounds_until_page(lambda s, _: ask(s, fails=fails), rounds=20, repeats=repeats) == repeats


def calls_with_a_field(value, tools=("get_user", "list_orders"), listed=()):
    """Each call has a field with `value(script, number)`. After some other tools, one call keeps getting one answer."""

    def write(script, number):
        for at, tool in enumerate(tools if number == 0 else (), start=100):
            script.call(tool, {"account": "main", **value(script, at)}, f"{tool} {list(listed)}")
        script.call("get_order", {"account": "main", **value(script, number)}, "on hold")

    return write


@pytest.mark.parametrize(
    "stamps",
    [
        lambda script, _: {"request": script.uuid()},
        lambda _, number: {"sequence": number},
        lambda script, number: {"trace": script.uuid(), "sent": 1_790_000_000 + number},
    ],
)
def test_a_stamp_on_every_call_does_not_hide_an_exact_repeat(scored, stamps):
    assert rounds_until_page(calls_with_a_field(stamps), 20) == 5


@pytest.mark.parametrize(
    "write",
    [
        calls_with_a_field(lambda _, number: {"id": 5000 + number}, listed=range(5000, 5020)),
        calls_with_a_field(lambda _, number: {"id": 5000 + min(number, 100)}),
        calls_with_a_field(lambda _, number: {"id": 5000 + number}, tools=["get_user"]),
        calls_with_a_field(lambda script, _: {"text": script.prose(4)}),
    ],
    ids=["it was listed", "two calls share it", "only two tools have it", "its words differ"],
)
def test_what_a_call_is_about_is_not_taken_for_a_stamp(scored, write):
    assert rounds_until_page(write, 20) is None


def test_a_second_loop_does_not_count_the_calls_of_the_first(scored):
    script = Script()
    for _ in range(2):
        began = len(script.events)
        for _ in range(8):
            script.call("status", {"job": "j1"}, "not ready")
        for _ in range(10):
            script.call("read", {"title": script.prose(3)}, script.prose(40))
    _, (at, second) = pages(script.play())
    assert began <= second.first_event
    assert second.count == at - second.first_event + 1


def test_a_new_call_between_exact_repeats_makes_them_routine(scored):
    assert rounds_until_page(lambda s, _: s.call("edit", {"new": s.prose(9)}, "ok").call("test", {}, "ok"), 50) is None


@pytest.mark.parametrize("role", ["assistant", "system"])
def test_remarks_and_a_frameworks_messages_do_not_hide_an_exact_repeat(scored, role):
    def write(script, _):
        ask(script)
        script.say(script.prose(8), role=role, after=1)

    assert rounds_until_page(write, 20) == 5


def test_bookkeeping_between_calls_that_make_progress_is_no_loop(scored):
    scored(1.0)

    def write(script, _):
        script.call("read", {"title": script.prose(3)}, script.prose(40)).call("todo", {"open": 3}, "Saved.")

    assert rounds_until_page(write, 50) is None


def test_talk_does_not_hide_a_failing_call(scored):
    def write(script, _):
        script.say(script.prose(12), "planner", "agent", after=1)
        ask(script, fails=True)

    assert rounds_until_page(write, 20) == 5


def noisy(script, _):
    script.model(after=1, duration=1).call("status", {"job": "j1"}, f"not ready, request {script.hex()}", after=0.1)


@pytest.mark.parametrize(("repeats", "expected"), [(5, 3), (10, 8), (20, 18)])
def test_a_larger_repeats_delays_the_models_page(scored, repeats, expected):
    scored(1.0)
    assert rounds_until_page(noisy, 30, repeats=repeats) == expected


@pytest.mark.parametrize(("score", "raised"), [(0.05, []), (0.3, []), (0.6, ["warning"]), (0.9, ["warning", "page"])])
def test_the_thresholds(scored, score, raised):
    scored(score)
    script = Script()
    for number in range(30):
        noisy(script, number)
    assert [finding.severity for _, finding in script.play()] == raised


def test_patience_multiplies_the_rounds_by_at_most_four():
    def first_page(patience):
        return next(n for n in range(99) if decide(Counts(1.0, n, n, None), 5, patience).verdict == "page")

    assert [first_page(patience) for patience in (1, 2, 4, 100)] == [5, 10, 20, 20]


def by_timer(script, _):
    script.say("Hourly check.", "scheduler", role="system", after=3600)
    ask(script)


def by_person(script, _, fails=True):
    script.user("Try again.", after=10)
    ask(script, fails=fails)


def with_output(script, _):
    ask(script)
    script.say(script.prose(60), after=1)


def in_one_reply(script, number, job, fails=False):
    if number == 0:
        script.model(after=1, duration=1)
    script.call("status", {"job": job}, "not ready", error=fails, after=0.1)


def side_by_side(script, number):
    script.call("status", {"job": "j1"}, "not ready", agent=f"worker{number}", after=0.1)


def slow(script, number, fails=False):
    ask(script, duration=12 + 6 * (number % 2), fails=fails)


@pytest.mark.parametrize(
    ("write_round", "expected"),
    [
        pytest.param(lambda s, _: ask(s, idle=7), 5, id="too short to be a pause"),
        pytest.param(lambda s, _: ask(s, idle=99), 30, id="polling, for max_wait_seconds"),
        pytest.param(lambda s, _: ask(s, duration=29), 100, id="polling, in a call that blocks"),
        pytest.param(lambda s, _: s.call("status", {}, "busy", after=30), 100, id="polling, with no model calls"),
        pytest.param(lambda s, _: s.call("status", {}, "busy", after=15), 5, id="perhaps only the model's time"),
        pytest.param(lambda s, _: ask(s, idle=30, fails=True), 20, id="back-off, with even pauses"),
        pytest.param(lambda s, _: ask(s, idle=299, fails=True), 10, id="back-off, for max_wait_seconds"),
        pytest.param(lambda s, n: ask(s, idle=min(0.5 * 2**n, 60), fails=True), 14, id="back-off, with growing pauses"),
        pytest.param(by_person, 40, id="person, after a failure"),
        pytest.param(with_output, 33, id="output, from the second round on"),
        pytest.param(lambda s, n: in_one_reply(s, n, job=1), 5, id="the very same call is not asked for together"),
        pytest.param(side_by_side, 80, id="asked together, by workers side by side"),
        pytest.param(lambda s, _: ask(s, duration=4, fails=True), 5, id="a failure that always takes as long"),
        pytest.param(slow, 20, id="slow call"),
        pytest.param(lambda s, n: slow(s, n, fails=True), 5, id="a slow call that fails"),
    ],
)
def test_each_wait_rule_has_a_limit(scored, write_round, expected):
    assert rounds_until_page(write_round, rounds=120) == expected


@pytest.mark.parametrize("write_round", [by_timer, lambda s, _: ask(s, idle=900)])
def test_a_timer_is_believed_for_two_hundred_times_the_rounds(scored, write_round):
    assert rounds_until_page(write_round, rounds=420, repeats=2) == 400


@pytest.mark.parametrize(("fails", "expected"), [(False, 20), (True, 3)])
def test_others_at_work_excuse_a_call_that_succeeds(scored, fails, expected):
    scored(1.0)

    def write(script, _):
        script.call("read", {"title": script.prose(3)}, script.prose(40), agent="worker", after=2)
        ask(script, fails=fails)

    assert rounds_until_page(write, 30) == expected


def test_a_wait_for_an_agent_that_makes_progress_never_runs_out(scored):
    scored(1.0)

    def write(script, _):
        script.call("read", {"title": script.prose(3)}, script.prose(40), agent="worker", after=2)
        ask(script, duration=120)

    assert rounds_until_page(write, 100) is None


@pytest.mark.parametrize(("told", "expected"), [("Started.", 10), ("It takes 2 hours.", 48), ("About 99 hours.", 100)])
def test_a_stated_time_lengthens_the_wait_up_to_ten_times(scored, told, expected):
    def write(script, number):
        if number == 0:
            script.call("start", {}, told)
        ask(script, idle=299)

    assert rounds_until_page(write, 120) == expected


@pytest.mark.parametrize("fails", [False, True])
def test_calls_that_one_reply_asked_for_count_as_a_sixteenth_of_a_round(scored, fails):
    scored(1.0)
    assert rounds_until_page(lambda s, n: in_one_reply(s, n, job=n, fails=fails), rounds=99) == 80


def test_one_failed_edit_with_cancelled_siblings_raises_nothing(scored):
    scored(1.0)
    script = Script().model(after=1, duration=1).fail("edit", {"file": "a.py"}, "String not found", after=0.1)
    for number in range(9):
        script.fail("edit", {"file": f"{number}.py"}, "Cancelled: a sibling call failed", after=0.1)
    assert brief(script.play()) == []


def test_a_poll_that_ends_is_over_at_once(scored):
    def write(script, _):
        for _ in range(20):
            ask(script, idle=60)
        script.call("status", {"job": "j1"}, "finished")

    assert rounds_until_page(write, 10) is None


def test_the_manual_lists_every_wait_rule_and_feature():
    manual = (ROOT / "docs" / "reference" / "detectors.md").read_text(encoding="utf-8")
    assert len(WAIT_RULES) <= 8
    assert [rule.name for rule in WAIT_RULES if f"| {rule.name} | {rule.reason} |" not in manual] == []
    assert [name for name in Features.__struct_fields__ if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("results", "words"),
    [
        (["no such order"] * 12, "the same error"),
        (["no such order"] * 8 + [f"no such order {n}" for n in range(4)], "nearly the same error"),
        (["no such order"] * 8 + ["order unknown", "no such order"] * 2, "no new error"),
    ],
)
def test_the_count_and_the_wording_stay_true_while_a_loop_goes_on(scored, results, words):
    scored(1.0)
    script, engine = Script(), Engine(DetectionConfig(), price_calls=False)
    for result in results:
        script.fail("get_order", {"id": "A"}, result, after=1)
    for event in script.events:
        engine.feed(event)
    [run] = engine.runs.values()
    assert re.match(f"agent called get_order 12 times with {words} since", run.record.incidents_kept[-1].summary)


def test_two_agents_that_wait_for_each_other_page_before_the_wait_runs_out(scored):
    def write(script, _, waited_for=("web", "api")):
        for agent, other in zip(("api", "web"), waited_for, strict=True):
            script.call("await_mail", {"from": other}, "timeout", agent=agent, after=30, duration=30)

    assert rounds_until_page(write, 20) == 6
    assert rounds_until_page(lambda s, n: write(s, n, waited_for=("web", "ci")), 20) is None


def test_replies_that_are_all_cut_off_warn_and_then_page(scored):
    def write(script, _):
        script.model(stop_reason="max_tokens", output_tokens=4096)

    assert rounds_until_page(write, 20) == 5
    assert rounds_until_page(lambda s, n: (write(s, n), s.say(s.prose(50), to="user")), 20) is None
