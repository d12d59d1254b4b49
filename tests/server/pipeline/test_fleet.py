"""What spans many runs, through the store: across restarts, and across the partitions of a cluster."""

import pytest

from mastwatch import conventions
from mastwatch.config.detection import DetectionConfig
from mastwatch.review.replay import replay_runs
from mastwatch.server.pipeline import Pipeline
from mastwatch.server.pipeline.fleet import SAVE_SECONDS
from mastwatch.store import runs, schema
from mastwatch.store.summaries import Scope
from tests.support.rig import Rig
from tests.support.scenes import Team
from tests.support.traffic import Script

# Uneven, as no schedule is.
GAPS = [41, 95, 60, 130, 77, 52, 118, 88, 35, 104, 66, 140]
HOUSE = {"prices": [{"model": "house", "input": 1, "output": 1}]}


def script_at(rig, name, **fields):
    script = Script(name, **fields)
    script._nanos = int(rig.now * 1e9)
    return script


def spend(script, dollars, conversation=""):
    usage = {"gen_ai.request.model": "house", "gen_ai.usage.input_tokens": int(dollars * 1e6)}
    return [script.span("model", {**usage, conventions.CONVERSATION: conversation})]


def relaunch(script):
    return [*spend(script, 0.5), script.tool("get_ticket", {"id": "OPS-614"}, "closed"), *script.end()]


def send(rig, spans):
    """The fleet reads its notes in one poll, and its findings are taken in that or the next."""
    rig.send(spans)
    rig.step(1)
    rig.step(1)


def keep_relaunching(rig, gaps, after_each=lambda: None):
    for gap in gaps:
        rig.step(gap)
        send(rig, relaunch(script_at(rig, f"run-{rig.now}")))
        after_each()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_loop_across_runs_pages_once_and_resolves_when_the_runs_stop(store, restarts):
    rig = Rig(store, detection=HOUSE)
    keep_relaunching(rig, GAPS[:2])
    keep_relaunching(rig, GAPS[2:], rig.crash if restarts else lambda: None)
    (page,) = rig.findings(severity="page")
    assert (page.detector, page.muted, rig.story()) == ("across_runs", None, ["firing"])
    assert rig.metric("mastwatch_looping_runs", muted="false") == 1
    with store.read() as connection:
        (record,) = runs.search(connection, limit=9, looping=True)
    assert (record.state, record.incident.count, record.incident.dollars) == ("ended", 11, pytest.approx(5.5))

    rig.step(300)
    assert rig.story() == ["firing"]
    rig.step(300)
    assert (rig.story(), rig.pipeline.engine.runs) == (["firing", "ended"], {})
    assert (rig.rows(schema.fleet_notes), rig.rows(schema.pending_signals)) == (0, 0)


@pytest.mark.parametrize(
    ("override", "alerted"),
    [
        ({"service": "neither", "shadow": True}, "blue"),
        ({"service": "red", "shadow": True}, "blue"),
        ({"service": "red", "disabled": ["across_runs"]}, "blue"),
        ({"service": "blue", "disabled": ["across_runs"]}, "red"),
    ],
)
def test_one_team_s_override_does_not_decide_the_other_s_alert_for_a_chain_through_both(store, override, alerted):
    rig = Rig(store, detection={"overrides": [override]})
    words = "Thanks so much for all your help with this!", "You are most welcome, have a lovely day!"
    for number in range(16):
        rig.step(4)
        run = Team(f"run-{number}", service=("red", "blue")[number % 2], start=rig.now)
        send(rig, [run.start(words[number % 2]), run.say("bot", words[1 - number % 2]), *run.end()])
    assert [(alert.labels["service"], alert.status) for alert in rig.alerts()] == [(alerted, "firing")]


def test_the_waste_of_a_loop_across_runs_is_counted_once(store):
    rig = Rig(store, detection=HOUSE)
    keep_relaunching(rig, GAPS)
    assert rig.metric("mastwatch_dollars_wasted_total") == pytest.approx(5.5)
    assert rig.metric("mastwatch_dollars_total") == pytest.approx(6)


def test_replay_finds_the_same_page_and_loses_it_under_other_settings(store):
    rig = Rig(store, detection=HOUSE)
    keep_relaunching(rig, GAPS)
    (page,) = rig.findings(severity="page")
    for detection, after in [(HOUSE, page.id), ({"repeats": 20}, None)]:
        replayed = replay_runs(store, Scope(0, rig.now + 1), DetectionConfig(**detection))
        changes = [(each.before.id, each.after and each.after.id) for each in replayed if each.before or each.after]
        assert changes == [(page.id, after)]


class Cluster:
    """Three partitions on one store, of which the first leads. Each run goes to the next."""

    def __init__(self, rig):
        self.rig, self.sent = rig, 0
        self.pipelines = [Pipeline(rig.context, f"part-{number}", leads=number == 0) for number in range(3)]

    def send(self, spans):
        self.rig.acknowledge(spans)
        batches, _ = self.rig.inbox.read()
        self.sent += 1
        self.pipelines[self.sent % 3].read(batches, caught_up=True)
        self.step(0)
        self.step(1)
        self.step(1)

    def step(self, after):
        self.rig.now += after
        for pipeline in reversed(self.pipelines):
            pipeline.read([], caught_up=True)
            pipeline.step()


def test_runs_on_different_partitions_make_one_page(store):
    rig = Rig(store)
    cluster = Cluster(rig)
    for gap in GAPS:
        cluster.step(gap)
        cluster.send(relaunch(script_at(rig, f"run-{rig.now}")))
    assert rig.story() == ["firing"]
    cluster.step(600)
    assert rig.story() == ["firing", "ended"]


def test_a_conversations_budget_adds_up_its_runs_across_restarts_and_pages_once(store):
    rig = Rig(store, detection={**HOUSE, "budgets": [{"per": "conversation", "dollars": 2.5}]})
    for turn in range(6):
        mine, other = script_at(rig, f"mine-{turn}"), script_at(rig, f"other-{turn}")
        send(rig, spend(mine, 1, "long") + mine.end() + spend(other, 1, f"short-{turn}") + other.end())
        rig.crash()
        rig.step(400)
    (page,) = rig.findings(severity="page")
    assert (page.run, page.pattern, "$3.00" in page.summary) == ("mine-2", "conversation", True)
    assert rig.story() == ["firing", "ended"]


def test_a_services_hourly_budget_fires_for_as_long_as_the_hour_is_over_it(store):
    rig = Rig(store, detection={**HOUSE, "budgets": [{"per": "hour", "dollars": 10}]})
    cluster = Cluster(rig)

    def spend_now_and_then(times, minutes):
        for _ in range(times):
            cluster.send(spend(script_at(rig, f"run-{rig.now}"), 3))
            cluster.step(minutes * 60)

    spend_now_and_then(6, minutes=25)
    assert rig.story() == []
    spend_now_and_then(12, minutes=10)
    assert rig.story() == ["firing"]
    cluster.step(1_800)
    assert len(rig.story()) == 2


REQUIRE = {"require": [{"tool": "verify", "before": ["refund"]}]}


def turn(rig, name, conversation, tool):
    script = script_at(rig, name)
    start = script.span("run_start", {conventions.CONVERSATION: conversation})
    return [start, script.tool(tool, {"for": name}, "ok"), *script.end()]


def test_a_required_step_counts_from_an_earlier_turn_on_any_partition(store):
    rig = Rig(store, detection=REQUIRE)
    cluster = Cluster(rig)
    cluster.send(turn(rig, "first", "careful", "verify"))
    cluster.send(turn(rig, "second", "careful", "look"))
    cluster.send(turn(rig, "third", "careful", "refund"))
    cluster.send(turn(rig, "stranger", "careless", "refund"))
    assert [(each.run, each.detector) for each in rig.findings()] == [("stranger", "required_step")]


def test_a_turn_keeps_what_it_inherited_through_restarts_and_in_one_batch(store):
    rig = Rig(store, detection=REQUIRE)
    rig.send(turn(rig, "one", "quick", "verify") + turn(rig, "two", "quick", "refund"))
    for span in turn(rig, "three", "quick", "refund"):
        rig.crash()
        rig.send([span])
    assert rig.findings() == []


def test_a_deleted_run_takes_its_handover_with_it(store):
    rig = Rig(store)
    rig.send(turn(rig, "only", "c", "verify"))
    assert rig.rows(schema.conversations) == 1
    with store.write() as connection:
        runs.delete(connection, [Script("only").id])
    assert rig.rows(schema.conversations) == 0


def test_what_is_usual_survives_a_restart_and_reaches_every_partition(store):
    rig = Rig(store)
    usual = [script_at(rig, f"usual-{number}") for number in range(100)]
    send(rig, [span for script in usual for span in spend(script, 0.005) + script.end()])
    rig.step(SAVE_SECONDS)
    cluster = Cluster(rig)
    cluster.step(1)
    cluster.send(spend(script_at(rig, "greedy"), 0.205))
    (warning,) = rig.findings()
    assert "41 times the tokens of a usual run: 205,000 against 5,000" in warning.summary


def test_notes_and_memory_that_cannot_be_read_hold_nothing_up(store):
    with store.write() as connection:
        connection.execute(schema.fleet_state.insert().values(name="memory", body=b"\xc1"))
        connection.execute(schema.fleet_notes.insert().values(created=0, body=b"\xc1"))
    rig = Rig(store)
    keep_relaunching(rig, GAPS)
    assert (rig.story(), rig.metric("mastwatch_dropped_total", reason="unreadable")) == (["firing"], 2)
