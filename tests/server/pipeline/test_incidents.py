"""Whatever is wrong and not muted is firing, and whatever fired resolves, in any order of events."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest

from mastwatch.findings import Signal
from mastwatch.store import deletions, pending, schema, silences
from tests.server.pipeline.test_fleet import GAPS, HOUSE, keep_relaunching, relaunch, script_at, send, spend
from tests.support.rig import Rig
from tests.support.traffic import START_NANOS, Script

RUN_BUDGETS, HOURLY_BUDGET = (3, 8), 12
BUDGETS = [*({"dollars": dollars} for dollars in RUN_BUDGETS), {"per": "hour", "dollars": HOURLY_BUDGET}]


def firing(rig):
    """The alerts that a receiver holds to be firing. Each must alternate between firing and resolved."""
    held = {}
    for alert in rig.alerts():
        assert (alert.fingerprint in held) == (alert.status == "resolved"), alert
        if held.pop(alert.fingerprint, None) is None:
            held[alert.fingerprint] = alert
    return list(held.values())


def delete(rig, run_id):
    with rig.store.write() as connection:
        deletions.delete_runs(connection, [run_id], rig.now)


def silence(rig, name, **matchers):
    fields = {"service": None, "tool": None, "pattern": None, **matchers}
    with rig.store.write() as connection:
        silences.add_silence(connection, silences.Silence(name, comment="", created=0, expires=rig.now + 1e6, **fields))


def report(rig, script, severity, summary="It keeps redoing finished work."):
    signal = Signal(detector="model", severity=severity, mode="1.3", pattern="stuck", summary=summary, count=9)
    with rig.store.write() as connection:
        pending.add(connection, script.id, [signal])
    rig.step(1)


@dataclass
class Run:
    script: Script
    stuck_on: str | None = None
    spent: int = 0


class World:
    """Does random things to a service, and keeps its own account of what should be firing."""

    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        self.live, self.started, self.spent, self.silences = [], [], 0, set()

    def act(self):
        if len(self.live) < 2:
            self.live.append(Run(script_at(self.rig, f"run-{len(self.started)}")))
            self.started.append(self.live[-1])
            self.rig.send(self.live[-1].script.busy(1))
        actions = [self.loop] * 3 + [self.spend] * 4 + [self.toggle_silence] * 2
        actions += [self.recover, self.end, self.delete, self.restart]
        self.random.choice(actions)(self.random.choice(self.live))

    def loop(self, run):
        run.stuck_on = run.stuck_on or self.random.choice(["get_order", "poll"])
        self.rig.send(run.script.stuck(14, run.stuck_on))

    def recover(self, run):
        run.stuck_on = None
        self.rig.send(run.script.busy(20))

    def spend(self, run):
        run.spent, self.spent = run.spent + 2, self.spent + 2
        self.rig.send(spend(run.script, 2))

    def end(self, run):
        self.live.remove(run)
        self.rig.send(run.script.end())

    def delete(self, _):
        run = self.random.choice(self.started)
        self.live = [other for other in self.live if other is not run]
        delete(self.rig, run.script.id)

    def restart(self, _):
        self.rig.crash()

    def toggle_silence(self, _):
        kind, name = self.random.choice([("tool", "poll"), ("tool", "get_order"), ("service", "shop")])
        self.silences ^= {name}
        if name in self.silences:
            silence(self.rig, name, **{kind: name})
        else:
            with self.rig.store.write() as connection:
                silences.remove_silence(connection, name)

    def expected(self):
        if "shop" in self.silences:
            return Counter()
        wrong = Counter({"hour": self.spent > HOURLY_BUDGET})
        for run in self.live:
            wrong[run.script.id, "budget"] = sum(run.spent > dollars for dollars in RUN_BUDGETS)
            wrong[run.script.id, "loop"] = run.stuck_on not in (None, *self.silences)
        return +wrong

    def actual(self):
        kinds = {"MastwatchOverBudget": "budget", "MastwatchRunLooping": "loop"}
        return Counter(
            "hour"
            if alert.annotations["pattern"] == "hour"
            else (alert.labels["run_id"], kinds[alert.labels["alertname"]])
            for alert in firing(self.rig)
        )


def play_at_random(store, seed):
    rig = Rig(store, detection={**HOUSE, "budgets": BUDGETS, "disabled": ["across_runs"]})
    world = World(rig, seed)
    for _ in range(20):
        # Several things happen between two looks, so that a restart can come right after a deletion.
        for _ in range(world.random.randint(1, 3)):
            world.act()
        for _ in range(3):
            rig.step(1)
        assert world.actual() == world.expected()
    assert rig.alerts()
    for _ in range(2):
        rig.step(3_600)
    assert (firing(rig), rig.rows(schema.detached_incidents)) == ([], 0)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(12))
def test_what_is_wrong_and_not_muted_fires_and_what_fired_resolves(store, seed):
    play_at_random(store, seed)


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_the_same_holds_on_postgresql(store):
    play_at_random(store, 100)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
class TestIncidents:
    def test_a_budget_page_outlasts_the_loop_beside_it(self, store):
        rig, run = Rig(store, detection={**HOUSE, "budgets": [{"dollars": 20}]}), Script("a")
        rig.send(spend(run, 25) + run.stuck() + run.busy(20) + spend(run, 100))
        assert rig.story() == ["firing", "firing", "recovered"]
        assert [alert.labels["alertname"] for alert in firing(rig)] == ["MastwatchOverBudget"]
        assert rig.metric("mastwatch_firing_pages", cause="budget") == 1

    def test_a_ceiling_page_hides_no_loop_and_outlasts_it(self, store):
        rig, run = Rig(store, detection={"max_steps": 3, "ceiling_severity": "page"}), Script("a")
        rig.send(run.busy(4) + run.stuck() + run.busy(20))
        assert rig.story() == ["firing", "firing", "recovered"]
        assert [alert.annotations["pattern"] for alert in firing(rig)] == ["steps"]

    def test_a_silenced_loop_does_not_hide_the_one_that_follows_it(self, rig):
        run = Script("a")
        silence(rig, "known", tool="poll")
        rig.send([run.tool("poll", {"job": 7}, "nothing to report") for _ in range(12)] + run.stuck(30), after=1)
        assert [alert.labels["tool"] for alert in firing(rig)] == ["get_order"]

    def test_a_run_that_is_deleted_just_before_a_restart_still_resolves(self, rig):
        run = Script("a")
        rig.send(run.stuck())
        delete(rig, run.id)
        rig.crash()
        rig.step(1)
        assert rig.story() == ["firing", "deleted"]

    def test_an_hourly_budget_keeps_firing_without_its_run_and_forgets_the_name(self, store):
        rig = Rig(store, detection={**HOUSE, "budgets": [{"per": "hour", "dollars": 10}]})
        first, second = script_at(rig, "private-name"), script_at(rig, "other")
        send(rig, spend(first, 11))
        delete(rig, first.id)
        rig.step(3_000)
        send(rig, spend(second, 11))
        rig.step(3_000)
        assert (rig.story(), rig.metric("mastwatch_firing_pages", cause="budget")) == (["firing"], 1)
        rig.step(700)
        fired, resolved = rig.alerts()
        assert resolved.fingerprint == fired.fingerprint
        assert "private-name" not in str(resolved)
        assert resolved.url.endswith("/runs?service=shop")

    def test_a_loop_across_runs_keeps_firing_without_its_run(self, rig):
        keep_relaunching(rig, GAPS[:9])
        (page,) = rig.findings(severity="page")
        delete(rig, page.run_id)
        keep_relaunching(rig, GAPS[9:])
        assert rig.story() == ["firing"]
        rig.step(600)
        assert rig.story() == ["firing", "ended"]

    def test_a_warning_and_its_page_are_one_incident(self, rig):
        run = Script("a")
        rig.send(run.stuck())
        warning, page = rig.findings()
        (incident,) = rig.run(run).incidents_kept
        assert incident.findings == [warning.id, page.id]
        assert rig.run(run).incident_of(warning) == incident

    def test_a_reported_loop_is_counted_until_its_reporter_withdraws_it(self, store):
        rig, run = Rig(store, detection=HOUSE), Script("a")
        rig.send(run.busy())
        report(rig, run, "page")
        rig.send(spend(run, 1) + run.busy(20))
        report(rig, run, "page", "It is still at it.")
        incident = rig.run(run).incident
        assert (incident.count, incident.dollars, incident.summary) == (29, 1, "It is still at it.")
        assert (rig.run(run).dollars_wasted, len(rig.findings(severity="page"))) == (1, 1)
        report(rig, run, "info")
        assert rig.story() == ["firing", "recovered"]

    @pytest.mark.parametrize("reported_first", [True, False])
    def test_a_loop_that_a_reporter_and_the_detectors_both_see_is_one_alert(self, rig, reported_first):
        run = Script("a")
        rig.send(run.busy(1) if reported_first else run.stuck())
        report(rig, run, "page")
        rig.send(run.stuck())
        report(rig, run, "info")
        assert (rig.story(), len(rig.findings(severity="page"))) == (["firing"], 1)
        rig.send(run.busy(20))
        assert (rig.story(), firing(rig)) == (["firing", "recovered"], [])

    def test_a_worker_that_loops_after_its_producer_has_ended_the_run_pages(self, rig):
        run = Script("a")
        rig.send(run.busy(1) + run.end())
        rig.crash()
        rig.send(run.stuck(), after=60)
        assert (rig.story(), rig.run(run).state) == (["firing"], "running")
        rig.step(400)
        assert (rig.story(), rig.run(run).state) == (["firing", "ended"], "ended")

    def test_each_hung_call_is_reported_with_its_present_duration(self, rig):
        run = Script("a")

        def call(kind, tool, at):
            run._nanos = START_NANOS + at * 10**9
            return run.span(kind, {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": tool})

        def summaries():
            return [rig.run(run).incident_of(finding).summary for finding in rig.findings()]

        rig.send([call("call_start", "export", 0)])
        rig.send([call("call_start", "backup", 60), call("call_start", "index", 60)], after=60)
        for seconds in (850, 100, 790):
            rig.step(seconds)
            rig.crash()
        rig.send([call("tool", "backup", 1_860)], after=60)
        rig.step(600)
        assert summaries() == [
            "A call by clerk to export has had no answer for 41 min.",
            "A call by clerk to backup had no answer for 30 min.",
            "A call by clerk to index has had no answer for 40 min.",
        ]

    @pytest.mark.parametrize("wrong", [0, 3])
    @pytest.mark.parametrize("skew", [86_400, 600, -86_400])
    def test_one_wrong_clock_hides_no_loop_across_runs(self, rig, wrong, skew):
        for number, gap in enumerate(GAPS * 2):
            rig.step(gap)
            script = script_at(rig, f"run-{number}")
            script._nanos += skew * 10**9 * (number == wrong)
            send(rig, relaunch(script))
        assert rig.story() == ["firing"]

    def test_a_shared_budget_counts_calls_with_no_known_price_and_says_so(self, store):
        rig = Rig(store, detection={"budgets": [{"per": "hour", "dollars": 25}]})
        for number in range(3):
            send(rig, spend(script_at(rig, f"run-{number}"), 1))
        (alert,) = firing(rig)
        assert "$30.00" in alert.annotations["summary"]
        assert "An unknown price counts as $10 and $50" in alert.annotations["summary"]

    @pytest.mark.parametrize("cap", [{"budgets": [{"dollars": 5}]}, {"max_steps": 3, "ceiling_severity": "page"}])
    def test_a_cap_that_was_passed_in_shadow_mode_fires_when_shadow_mode_ends(self, store, cap):
        rig, run = Rig(store, detection={**HOUSE, **cap, "shadow": True}), Script("a")
        for _ in range(2):
            rig.send(spend(run, 6) + run.busy(4), after=1)
        assert rig.story() == []
        rig.context.detection = rig.context.detection.model_copy(update={"shadow": False})
        rig.send(spend(run, 6) + run.busy(4), after=1)
        assert rig.story() == ["firing"]
        rig.send(run.end())
        assert rig.story() == ["firing", "ended"]
