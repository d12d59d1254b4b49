"""What runs cost, their budgets, and the ways that they halt."""

import pytest

from mastwatch.config.detection import DetectionConfig
from mastwatch.config.service import RunsConfig
from mastwatch.engine import Engine
from mastwatch.engine.record import RunRecord, trace_link
from mastwatch.events import Event
from mastwatch.findings import Signal
from mastwatch.metrics.registry import Metrics
from mastwatch.metrics.usage import UsageMetrics
from tests.support.traffic import Script

DIME = {"kind": "model", "model": "house", "input_tokens": 100_000}
STUCK = {"kind": "tool", "tool": "get_order", "args": '{"id":7}', "result": "403", "error": True}


class Run:
    """One run, whose events come two seconds apart."""

    def __init__(self, **detection):
        config = DetectionConfig(prices=[{"model": "house", "input": 1, "output": 2}], **detection)
        self.engine = Engine(config, track_changes=True)
        self.now, self.findings = 1_790_000_000.0, []

    def do(self, *steps):
        for step in steps:
            self.now += 2
            self.findings += self.engine.feed(Event(**{"run": "r", "agent": "clerk", "time": self.now, **step}))
        return self

    def work(self, steps):
        words = Script("r").words
        return self.do(
            *({"kind": "tool", "tool": "search", "args": words(4), "result": words(30)} for _ in range(steps))
        )

    @property
    def record(self):
        (run,) = self.engine.runs.values()
        return run.record

    def story(self):
        return [change.resolution or "firing" for change in self.engine.take_changes().transitions]

    def metrics(self, label_values=100):
        metrics = Metrics(label_values)
        UsageMetrics(metrics, label_values).count(self.engine.take_changes())
        samples = [sample for family in metrics.registry.collect() for sample in family.samples]
        return lambda name, **labels: [
            sample.value
            for sample in samples
            if sample.name == f"mastwatch_{name}_total" and labels.items() <= sample.labels.items()
        ]


def test_a_runs_dollars_are_unknown_then_partial():
    run = Run().do({**DIME, "model": "nobody-knows"})
    assert (run.record.dollars, run.record.dollars_wasted, run.record.dollars_partial) == (None, None, False)
    run.do(DIME, {**DIME, "cache_read_tokens": 40_000, "output_tokens": 50_000, "reasoning_tokens": 7})
    record = run.record
    assert (record.dollars, record.dollars_wasted, record.dollars_partial) == (pytest.approx(0.3), 0.0, True)
    assert (record.cache_read_tokens, record.reasoning_tokens) == (40_000, 7)


def test_a_failed_call_that_used_nothing_leaves_the_total_whole():
    assert not Run().do(DIME, {"kind": "model", "model": "house", "error": True}).record.dollars_partial


def test_a_loop_wastes_dollars_at_its_own_rate():
    run = Run().do(*[DIME, STUCK] * 40)
    record, incident = run.record, run.record.incident
    assert record.dollars_wasted == pytest.approx(incident.dollars) == pytest.approx(record.tokens_wasted / 1e6)
    assert 3.5 < record.dollars_wasted < record.dollars == pytest.approx(4)
    assert incident.dollars_per_hour == pytest.approx(0.1 * 3600 / 4, rel=0.05)
    assert sum(run.metrics()("dollars_wasted")) == pytest.approx(record.dollars_wasted)


def test_each_budget_of_a_run_is_raised_once_at_the_call_that_passes_it():
    budgets = [{"dollars": 0.25, "severity": "warning"}, {"dollars": 0.45}, {"dollars": 0.01, "service": "other"}]
    run = Run(budgets=budgets).do(*[DIME] * 9)
    assert [(each.detector, each.severity, each.event) for each in run.findings] == [
        ("budget", "warning", 2),
        ("budget", "page", 4),
    ]
    assert "$0.50" in run.findings[1].summary
    assert run.work(10).do({"kind": "run_end"}).story() == ["firing", "ended"]


@pytest.mark.parametrize(("setting", "raised"), [({"shadow": True}, ["shadow"]), ({"disabled": ["budget"]}, [])])
def test_a_budget_obeys_overrides(setting, raised):
    run = Run(budgets=[{"dollars": 0.05}], overrides=[{"service": "default", **setting}]).do(DIME)
    assert ([each.muted for each in run.findings], run.story()) == (raised, [])


def test_a_page_in_shadow_does_not_hide_a_budgets():
    run = Run(budgets=[{"dollars": 0.05}], overrides=[{"tool": "get_order", "shadow": True}])
    assert run.do(*[STUCK] * 12, DIME).story() == ["firing"]


def test_the_guards_engine_prices_calls_only_for_a_budget():
    for budgets, dollars in [([], None), ([{"dollars": 9}], 0.25)]:
        event = Event(kind="model", model="gpt-4o", input_tokens=100_000)
        Engine(DetectionConfig(budgets=budgets), price_calls=False).feed(event)
        assert event.dollars == dollars


def test_a_paused_run_is_not_paging_idle_or_hung_and_goes_on():
    run = Run().do(*[STUCK] * 12, {"kind": "call_start", "tool": "ask", "call_id": "1"}, {"kind": "pause"})
    assert run.story() == ["firing", "paused"]
    run.now += 7 * 86_400
    assert run.engine.sweep(run.now, RunsConfig(), 0) == []
    assert run.do({"kind": "nudge", "role": "user"}).record.state == "paused"
    record = run.work(1).record
    assert (record.state, record.pace < 3, record.seconds < 40) == ("running", True, True)


@pytest.mark.parametrize(
    ("end", "state"), [({}, "paused"), ({"error": True}, "ended"), ({"stopped_by": "operator"}, "ended")]
)
def test_a_run_that_is_closed_while_it_waits_stays_paused_unless_it_failed_or_was_stopped(end, state):
    assert Run().work(1).do({"kind": "pause"}, {"kind": "run_end", **end}).record.state == state


def test_a_stopped_run_has_not_failed_and_is_counted():
    stop = {"kind": "run_end", "error": True, "stopped_by": "guard"}
    run = Run().do(*[STUCK] * 12, {"kind": "nudge", "role": "system"}, stop)
    assert (run.record.stopped_by, run.record.failed, run.record.recoveries) == ("guard", False, 0)
    assert run.story() == ["firing", "stopped"]
    metric = Run().do(stop).metrics()
    assert (metric("stops", by="guard"), metric("stops", by="operator")) == ([1], [0])


@pytest.mark.parametrize("nudged", [True, False])
@pytest.mark.parametrize("way_out", [lambda run: run.work(20), lambda run: run.do({"kind": "run_end"})])
def test_only_a_loop_that_ends_after_a_nudge_is_a_recovery(nudged, way_out):
    run = Run()
    while not run.findings or not run.record.incident:
        run.do(DIME, STUCK)
    way_out(run.do(*[{"kind": "nudge", "role": "system"}] * nudged))
    record, metric = run.record, run.metrics()
    assert [record.nudges, record.recoveries, *metric("nudges", by="guard"), *metric("nudge_recoveries")] == [
        nudged
    ] * 4
    assert metric("dollars_saved") == [record.dollars_saved or 0]
    assert 15 < record.dollars_saved < 40 if nudged else record.dollars_saved is None


def test_usage_is_split_by_agent_model_and_tool():
    writer = {**DIME, "agent": "writer", "model": "nobody-knows", "cache_read_tokens": 5}
    run = Run().do(
        DIME, STUCK, STUCK, DIME, {**STUCK, "tool": "refund", "error": False}, writer, {**writer, "error": True}
    )
    metric = run.metrics()
    assert metric("dollars") == metric("usage_dollars", agent="clerk", model="house") == [pytest.approx(0.2)]
    assert metric("usage_model_calls", agent="writer") == [1, 1]
    assert metric("usage_unpriced_calls", model="nobody-knows") == [1]
    assert metric("usage_tokens", agent="writer", kind="cache_read") == [10]
    assert metric("usage_tool_calls", tool="get_order") == [0, 2]
    assert metric("usage_tool_tokens") == [100_000, 100_000]


def test_labels_past_the_cap_are_folded_and_nothing_is_lost():
    calls = Run().do(*({**DIME, "agent": f"agent-{number}"} for number in range(30))).metrics(label_values=3)
    assert calls("usage_dollars") == pytest.approx([0.1, 0.1, 0.1, 2.7])


def test_a_page_that_lasts_outlives_its_run_until_it_is_no_longer_renewed():
    run = Run().do({"kind": "run_end"})
    engine, key, start = run.engine, run.record.id, run.now
    page = engine.report(key, Signal(detector="across_runs", severity="page", summary="", count=6, lasts=400), start)
    page.count = 7
    engine.report(key, page, start + 300)
    engine.sweep(start + 699, RunsConfig(), 0)
    assert (page.muted, run.story(), run.record.incident.count) == (None, ["firing"], 7)
    engine.sweep(start + 700, RunsConfig(), 0)
    assert (run.story(), run.record.state, run.record.live) == (["ended"], "ended", False)


def test_a_run_keeps_whose_it_is_from_whichever_event_says_so():
    first = {"kind": "run_start", "trace_id": "ab12", "tags": ("a",)}
    record = (
        Run().do(first, {**STUCK, "conversation": "c", "user": "u", "tags": ("a", "b"), "trace_id": "cd"}, STUCK).record
    )
    assert (record.conversation, record.user, record.tags, record.trace_id) == ("c", "u", ("a", "b"), "ab12")


def test_a_trace_link_quotes_what_agents_chose_and_needs_all_that_it_names():
    record = RunRecord(id="1", service="a&b/c", name="r", trace_id="ab12")
    template = 'https://traces.example/?q={"id":"{trace_id}"}&s={service}'
    assert trace_link(template, record) == 'https://traces.example/?q={"id":"ab12"}&s=a%26b%2Fc'
    assert trace_link("https://traces.example/{conversation}", record) is trace_link(None, record) is None


def test_a_budget_counts_a_call_with_no_known_price_and_says_so_once(caplog):
    run = Run(budgets=[{"dollars": 2.5}]).do(*[{**DIME, "model": "alias-that-only-this-test-uses"}] * 5)
    (page,) = run.findings
    assert (page.event, run.record.dollars) == (2, None)
    assert "An unknown price counts as $10 and $50 per million tokens" in page.summary
    assert caplog.text.count("no price is known for 'alias-that-only-this-test-uses'") == 1


def test_a_budget_counts_a_call_with_no_token_count_by_its_size():
    call = {"kind": "model", "model": "house", "input_size": 300_000}
    run = Run(budgets=[{"dollars": 0.25}]).do({**call, "error": True}, {**call, "model": None}, *[call] * 4)
    assert [page.event for page in run.findings if page.detector == "budget"] == [4]


def test_a_second_higher_budget_is_a_second_alert():
    run = Run(budgets=[{"dollars": 0.15}, {"dollars": 0.35}]).do(*[DIME] * 5)
    assert (run.story(), [page.incident for page in run.findings]) == (["firing", "firing"], [1, 2])


def test_a_message_that_trails_the_end_does_not_make_the_run_go_on_but_a_new_call_does():
    run = Run().do({"kind": "run_end"}, {**DIME, "duration": 5.0}, {"kind": "message", "text": "Done."})
    assert run.record.state == "ended"
    assert run.do(DIME).record.state == "running"
