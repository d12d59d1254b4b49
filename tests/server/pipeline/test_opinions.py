"""Second opinions through the real pipeline, store, worker and SDK."""

import threading

import pytest

from mastwatch.server.model_checks import start_model_checks
from mastwatch.server.pipeline.fleet import SAVE_SECONDS
from mastwatch.store import deletions, fleet, opinions, runs, schema
from tests.server.pipeline.test_fleet import GAPS, script_at
from tests.support.model_server import Turn, model_server
from tests.support.opinions import REASON, opines
from tests.support.programs import eventually
from tests.support.rig import Rig
from tests.support.traffic import Script


class Watched(Rig):
    threads = ()

    def crash(self):
        self.stop()
        super().crash()
        self.threads = list(start_model_checks(self.context))

    def stop(self):
        for thread in self.threads:
            thread.stop(0.2)

    def after_checks(self, count):
        """Wait for that many checks in all, and let the pipeline take them."""
        eventually(lambda: self.rows(schema.second_opinions) == count)
        self.step(1)

    def effects(self, script):
        with self.store.read() as connection:
            return [(check.request.step, effect) for check, effect in opinions.of_run(connection, script.id, 100)]


@pytest.fixture
def model():
    with model_server() as server:
        server.default = lambda _: opines("stuck")
        yield server


@pytest.fixture
def start(store, model):
    rigs = []

    def start(**judge):
        rigs.append(Watched(store, second_opinion=True, judge=model.settings(enabled=False, **judge)))
        return rigs[-1]

    yield start
    for rig in rigs:
        rig.stop()


@pytest.mark.parametrize("restarts", [False, True])
def test_one_alert_fires_and_resolves_and_no_question_is_paid_for_twice(start, model, restarts):
    model.script += [opines("stuck")] * 3 + [opines("working", explanation="It found the order.")]
    rig, script, sent = start(), Script("r"), []
    for number, steps in enumerate((16, 4, 4, 4), 1):
        sent += script.busy(steps)
        # The sender repeats all that it has sent, as it would after a lost acknowledgement.
        rig.send(sent)
        eventually(lambda number=number: rig.rows(schema.second_opinions) == number)
        for _ in range(2):
            if restarts:
                rig.crash()
            rig.step(1)
    assert rig.effects(script) == [(16, "unconfirmed"), (20, "alert"), (24, "alert_continues"), (28, "resolved")]
    assert (rig.story(), len(model.requests), len(rig.findings(severity="page"))) == (["firing", "recovered"], 4, 1)
    assert rig.alerts()[0].annotations["summary"].endswith(REASON)


def test_a_burst_is_one_question_and_its_metrics_count_it(start, model):
    rig, script = start(), Script("r")
    call = script.span("model", {"gen_ai.request.model": "claude-haiku-5-5", "gen_ai.usage.input_tokens": 23_000})
    rig.send([call, *script.busy(60)])
    rig.after_checks(1)
    rig.after_checks(2)
    assert (rig.effects(script), rig.story()) == ([(54, "unconfirmed"), (60, "alert")], ["firing"])
    eventually(lambda: rig.metric("mastwatch_second_opinion_checks_total", verdict="stuck") == 2)
    assert rig.metric("mastwatch_second_opinion_spend_dollars_total") == pytest.approx(2 * 0.00023)
    assert rig.metric("mastwatch_second_opinion_spend_ratio") == pytest.approx(0.2)


def test_patience_outlasts_a_restart(start, model):
    model.default = lambda _: opines("working")
    rig, script = start(), Script("r")
    rig.send(script.stuck(5))
    rig.after_checks(1)
    for _ in range(2):
        rig.crash()
        rig.send(script.stuck(2))
    assert (rig.effects(script)[0][1], rig.story()) == ("patience", [])
    rig.send(script.stuck(20))
    assert rig.story() == ["firing"]


def test_patience_ends_when_the_second_opinion_is_switched_off(start, model):
    model.default = lambda _: opines("working")
    rig, script = start(), Script("r")
    rig.send(script.stuck(5))
    rig.after_checks(1)
    without = Rig(rig.store)
    without.send(script.stuck(2))
    assert without.story() == ["firing"]


@pytest.mark.parametrize(
    ("turn", "settings", "metric"),
    [
        (Turn(wait_for=threading.Event()), {"deadline_seconds": 0.5}, "failures"),
        (Turn(status=500), {}, "failures"),
        (Turn("Looks fine."), {}, "failures"),
        (opines("working"), {"daily_dollars": 0}, "skips"),
    ],
    ids=["slow", "down", "nonsense", "no budget"],
)
def test_no_page_waits_for_the_model_and_a_metric_says_that_it_is_missing(start, model, turn, settings, metric):
    model.default = lambda _: turn
    rig, script = start(**settings), Script("r")
    rig.send(script.stuck(5))
    rig.send(script.stuck(3))
    assert rig.story() == ["firing"]
    eventually(lambda: rig.metric(f"mastwatch_second_opinion_{metric}_total"))


def test_the_stronger_model_must_agree_that_a_run_is_stuck(start, model):
    model.script += [opines("stuck"), opines("working")]
    rig, script = start(confirm_model="claude-sonnet-5-5"), Script("r")
    rig.send(script.busy(16))
    rig.after_checks(1)
    assert (rig.effects(script), model.requests[1]["model"]) == ([(16, "none")], "claude-sonnet-5-5")


def test_a_run_that_has_ended_costs_nothing_and_one_that_is_deleted_keeps_no_opinion(start, model):
    thinking = threading.Event()
    model.default = lambda _: opines("stuck", wait_for=thinking)
    rig, ended, deleted = start(concurrency=1), Script("ended"), Script("deleted")
    rig.send(ended.busy(30) + ended.end())
    rig.send(deleted.busy(16))
    eventually(lambda: model.requests)
    with rig.store.write() as connection:
        runs.delete(connection, [deleted.id])
    thinking.set()
    eventually(lambda: rig.metric("mastwatch_second_opinion_checks_total"))
    assert (rig.rows(schema.second_opinions), len(model.requests)) == (0, 1)


def relaunch_until_confirmed(rig, *, restarts):
    for number, gap in enumerate(GAPS[:9], 1):
        rig.step(gap)
        script = script_at(rig, f"run-{number}")
        rig.send([script.tool("get_ticket", {"id": "OPS-614"}, script.words(30)), *script.end()])
        rig.step(1)
        rig.after_checks((number >= 6) + (number >= 8))
        if restarts and number > 2:
            rig.crash()
        rig.step(1)
        rig.step(1)


def test_a_series_pages_once_across_restarts(start, model):
    rig = start()
    relaunch_until_confirmed(rig, restarts=True)
    (page,) = rig.findings(severity="page")
    assert (page.reasoning, rig.story(), len(model.requests)) == (REASON, ["firing"], 2)


def test_the_reason_for_a_series_is_forgotten_with_its_runs_and_its_alert_goes_on(start):
    rig = start()
    relaunch_until_confirmed(rig, restarts=False)
    with rig.store.write() as connection:
        deletions.delete_runs(connection, [run.id for run in runs.search(connection, limit=99)], rig.now)
    for _ in range(2):
        rig.step(SAVE_SECONDS)
    with rig.store.read() as connection:
        assert REASON.encode() not in fleet.state(connection, "memory")
    assert rig.story() == ["firing"]


def test_its_alert_resolves_when_the_second_opinion_is_switched_off_and_the_rules_can_still_page(start):
    rig, script = start(), Script("r")
    for number, steps in enumerate((16, 4), 1):
        rig.send(script.busy(steps))
        rig.after_checks(number)
    assert rig.story() == ["firing"]
    without = Rig(rig.store)
    without.send(script.busy(20), after=10)
    assert without.story() == ["firing", "silenced"]
    without.send(script.stuck(), after=1)
    assert without.story() == ["firing", "silenced", "firing"]


@pytest.mark.parametrize(("repeats", "story"), [(5, []), (12, ["firing", "recovered"])], ids=["warned", "paged"])
def test_a_slow_answer_raises_no_alert_for_a_loop_that_is_already_over(start, model, repeats, story):
    thinking = threading.Event()
    model.default = lambda _: opines("stuck", wait_for=thinking)
    rig, script = start(), Script("r")
    rig.send(script.stuck(5))
    eventually(lambda: model.requests)
    model.default = lambda _: Turn(status=500)
    rig.send(script.stuck(repeats - 5) + script.busy(8))
    assert [incident.state for incident in rig.run(script).incidents_kept] == ["closed"]
    thinking.set()
    eventually(lambda: rig.rows(schema.second_opinions))
    rig.step(1)
    assert rig.story() == story
