import pytest

from mastwatch.findings import Finding, Signal
from mastwatch.ingest.assembly.assembler import Assembler
from mastwatch.server.pipeline import Pipeline, run_cache, snapshots
from mastwatch.store import deletions, events, pending, runs, schema, silences
from mastwatch.store.partitions import SupersededError
from tests.support.rig import Rig
from tests.support.traffic import Script


def silence(rig, seconds, **fields):
    fields = {"service": None, "tool": None, "pattern": None, **fields}
    with rig.store.write() as connection:
        silences.add_silence(
            connection, silences.Silence("s", **fields, comment="", created=0, expires=rig.now + seconds)
        )


def test_a_loop_pages_once_and_resolves_when_the_run_ends(rig):
    run = Script("ticket-42")
    rig.send(run.stuck(40))
    assert rig.story() == ["firing"]
    assert rig.metric("mastwatch_looping_runs", tool="get_order", muted="false") == 1
    rig.send(run.end())
    assert rig.story() == ["firing", "ended"]
    assert rig.metric("mastwatch_looping_runs") == rig.metric("mastwatch_live_runs") == 0
    assert (rig.run(run).state, rig.run(run).tool_calls, rig.run(run).tool_errors) == ("ended", 40, 40)


def test_a_relapse_is_a_second_incident(rig):
    run = Script("ticket-42")
    rig.send(run.stuck() + run.busy(20) + run.stuck(tool="get_invoice"))
    assert rig.story() == ["firing", "recovered", "firing"]
    assert [page.incident for page in rig.findings(severity="page")] == [1, 2]
    assert rig.metric("mastwatch_runs_affected_total", mode="1.3") == 1


def test_a_quiet_run_resolves_in_minutes_and_is_forgotten_in_hours(rig):
    run = Script("ticket-42")
    rig.send(run.stuck())
    rig.step(after=299)
    assert rig.story() == ["firing"]
    rig.step(after=2)
    assert (rig.story(), rig.run(run).state, rig.metric("mastwatch_live_runs")) == (["firing", "idle"], "idle", 1)
    rig.step(after=6 * 3600)
    assert (rig.run(run).state, rig.metric("mastwatch_live_runs")) == ("expired", 0)


def test_a_run_is_found_by_what_it_is_now_however_long_it_was_otherwise(rig):
    run = Script("a")

    def found_after_steady_work(spans, **query):
        for _ in range(3):
            rig.send(run.busy(1), after=1)
        rig.send(spans, after=1)
        with rig.store.read() as connection:
            return [record.events for record in runs.search(connection, limit=9, **query)]

    assert found_after_steady_work([], active_since=rig.now + 3) == [3]
    assert found_after_steady_work([run.tool("refund", {}, "done")], text="refund") == [7]
    assert found_after_steady_work(run.stuck(tool="search"), looping=True) == [22]
    rig.send(run.busy(20))
    assert found_after_steady_work([], looping=False) == [45]
    assert found_after_steady_work(run.end(), state="ended") == [49]


def test_a_slow_loop_fires_again_once_and_then_does_not_flap(rig):
    run = Script("ticket-42")
    rig.send(run.stuck())
    for _ in range(5):
        rig.step(after=600)
        rig.send(run.stuck(1))
    assert rig.story() == ["firing", "idle", "firing"]
    assert len(rig.findings(severity="page")) == 1


def test_our_own_downtime_does_not_resolve_a_page(rig):
    run = Script("ticket-42")
    rig.send(run.stuck())
    rig.now += 3600
    rig.crash()
    rig.step(after=5)
    rig.send(run.stuck())
    assert rig.story() == ["firing"]


def test_spans_that_trail_the_end_are_counted_and_wake_nobody(rig):
    run = Script("ticket-42")
    late = run.stuck()
    rig.send(run.end())
    rig.crash()
    rig.send(late)
    assert [page.muted for page in rig.findings(severity="page")] == ["ended"]
    assert (rig.story(), rig.run(run).state, rig.run(run).tool_calls) == ([], "ended", 12)


def test_a_silence_resolves_a_page_until_it_expires(rig):
    run, other = Script("a"), Script("b")
    rig.send(run.stuck())
    silence(rig, 60, tool="get_order")
    rig.step(after=2)
    assert rig.story() == ["firing", "silenced"]
    assert rig.metric("mastwatch_looping_runs", muted="true") == 1
    rig.send(other.stuck(tool="get_invoice"))
    rig.step(after=60)
    assert [alert.annotations["run"] for alert in rig.alerts()] == ["a", "a", "b", "a"]
    assert rig.story()[2:] == ["firing", "firing"]


def test_shadow_mode_records_and_sends_nothing(store):
    rig = Rig(store, detection={"shadow": True})
    rig.send(Script("a").stuck())
    assert ([page.muted for page in rig.findings(severity="page")], rig.story()) == (["shadow"], [])
    assert rig.metric("mastwatch_looping_runs", muted="false") == 0


def test_a_hung_call_is_found_with_no_further_span_and_only_once(rig):
    run = Script("a")
    rig.send([run.span("call_start", {"gen_ai.tool.name": "export", "gen_ai.tool.call.id": "c1"})])
    rig.step(after=800)
    assert rig.findings() == []
    rig.crash()
    rig.step(after=200)
    rig.crash()
    rig.send(run.busy(1), after=10)
    assert [(finding.detector, finding.tool) for finding in rig.findings()] == [("hung_call", "export")]


def test_alertmanager_is_reminded_and_a_webhook_is_not(store):
    rig = Rig(store, alertmanager="http://127.0.0.1:9")
    rig.step()
    rig.send(Script("a").stuck())
    rig.step(after=61)
    first, reminder = rig.alerts("alertmanager")
    assert (reminder.labels, reminder.starts) == (first.labels, first.starts)
    assert len(rig.alerts("webhook")) == 1


def test_a_deleted_run_resolves_and_stays_deleted(rig):
    run = Script("a")
    rig.send(run.stuck())
    with rig.store.write() as connection:
        deletions.delete_runs(connection, [run.id], rig.now)
    rig.send(run.stuck(2))
    rig.send(run.stuck(2), after=2)
    rig.crash()
    rig.step()
    assert rig.story() == ["firing", "deleted"]
    assert (rig.run(run), rig.rows(schema.events), rig.findings()) == (None, 0, [])


def test_past_the_live_run_limit_the_quietest_gives_way_and_can_come_back(store):
    rig = Rig(store, limits={"live_runs": 2})
    first, *others = (Script(name) for name in "abc")
    rig.send(first.stuck(4))
    for run in others:
        rig.send(run.busy(1), after=1)
    assert (rig.run(first).state, rig.metric("mastwatch_dropped_total", reason="live_runs")) == ("expired", 1)
    rig.crash()
    rig.send(first.stuck(4), after=1)
    assert (rig.story(), rig.run(first).tool_calls) == (["firing"], 8)


def test_a_loop_that_new_settings_reveal_on_resuming_still_pages(store):
    run = Script("a")
    Rig(store, detection={"repeats": 100}).send(run.stuck(20))
    rig = Rig(store)
    assert rig.story() == []
    rig.send(run.stuck(1))
    assert rig.story() == ["firing"]


def test_a_former_owner_can_store_nothing(rig):
    Pipeline(rig.context, "local")
    with pytest.raises(SupersededError):
        rig.send(Script("a").stuck())
    assert rig.rows(schema.events) == 0


def test_the_inbox_is_emptied_by_a_checkpoint(rig):
    rig.send(Script("a").busy())
    assert rig.rows(schema.inbox) == 1
    rig.step(after=6)
    assert rig.rows(schema.inbox) == 0
    rig.send(Script("b").stuck())
    assert rig.story() == ["firing"]


def test_an_unreadable_batch_or_span_does_not_hold_up_the_rest(rig, monkeypatch):
    add = Assembler.add

    def add_or_fail(self, observations, now):
        if any(event.run == "poison" for observation in observations for event in observation.events):
            raise RuntimeError("a fault in assembly")
        add(self, observations, now)

    monkeypatch.setattr(Assembler, "add", add_or_fail)
    with rig.store.write() as connection:
        connection.execute(schema.inbox.insert().values(body=b"damaged"))
    rig.send(Script("poison").busy(1) + Script("a").stuck())
    assert (rig.story(), rig.metric("mastwatch_dropped_total", reason="unreadable")) == (["firing"], 2)


def test_a_page_from_the_judge_fires_until_the_run_ends(rig):
    run = Script("a")
    rig.send(run.busy())
    place = {"id": "j1", "run": "a", "run_id": run.id, "service": "shop", "event": 3}
    page = Finding(detector="judge", severity="page", mode="2.3", summary="Off task.", **place)
    for _ in range(2):
        pending.add_findings(rig.store, [page])
        rig.send(run.busy(), after=1)
    assert rig.story() == ["firing"]
    rig.send(run.end())
    assert rig.story() == ["firing", "ended"]


def test_a_signal_from_outside_waits_for_the_pipeline_that_watches_its_run(rig):
    live, over = Script("live"), Script("over")
    rig.send(live.busy(1) + over.busy(1) + over.end())
    with rig.store.write() as connection:
        for key in (live.id, over.id, "never seen"):
            pending.add(connection, key, [Signal(detector="judge", severity="warning", summary="Off task.")])
    Pipeline(rig.context, "another", leads=True).step()
    assert [finding.run for finding in rig.findings(detector="judge")] == ["over"]
    rig.step(after=1)
    assert [finding.run for finding in rig.findings(detector="judge")] == ["over", "live"]
    assert rig.rows(schema.pending_signals) == 0


def test_a_long_run_resumes_from_its_snapshot(rig, monkeypatch):
    monkeypatch.setattr(run_cache, "SNAPSHOT_EVERY", 50)
    run = Script("a")
    rig.send(run.busy(47) + run.stuck(4))
    rig.step(after=6)
    with rig.store.write() as connection:
        seen, body = events.snapshot(connection, run.id)
        connection.execute(schema.events.delete())
    assert seen == 51
    assert snapshots.load(body, rig.context.detection) is not None
    rig.crash()
    rig.send(run.stuck(4))
    assert rig.story() == ["firing"]
