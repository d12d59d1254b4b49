import pytest

from mastwatch.server.service import apply_retention
from mastwatch.store import retention, schema, tokens
from mastwatch.store.audit import Actor
from tests.support.rig import Rig
from tests.support.tenants import create_token
from tests.support.traffic import Script

DAY = 86_400


def test_old_runs_go_with_all_that_is_theirs_and_new_ones_stay(rig):
    old, new = Script("old"), Script("new")
    rig.send(old.stuck() + old.end())
    rig.send(new.stuck() + new.end(), after=29 * DAY)
    rig.now += 2 * DAY
    apply_retention(rig.context)
    assert (rig.run(old), rig.run(new).events, rig.rows(schema.events)) == (None, 13, 13)
    assert {finding.run for finding in rig.findings()} == {"new"}
    assert rig.metric("mastwatch_retention_deleted_total", limit="age") == 14


def test_an_endless_run_cannot_outgrow_the_store_and_still_pages(store, monkeypatch):
    monkeypatch.setattr(retention, "EVENTS_PER_STEP", 50)
    rig = Rig(store, retention={"max_megabytes": 2})
    run = Script("endless")
    for _ in range(12):
        rig.send(run.busy(50, words=1_000), after=6)
    apply_retention(rig.context)
    assert 0 < rig.metric("mastwatch_store_bytes") <= 2 * 1024 * 1024
    assert 0 < rig.rows(schema.events) < 300
    rig.crash()
    rig.send(run.stuck())
    assert (rig.story(), rig.run(run).tool_calls) == (["firing"], 612)


def test_a_service_may_keep_its_runs_for_less_time_or_for_more(store, monkeypatch):
    monkeypatch.setattr(retention, "EVENTS_PER_STEP", 5)
    rules = [{"service": "red-*", "days": 7}, {"service": "red-bank", "days": 90}]
    rig = Rig(store, retention={"services": rules}, runs={"forget_seconds": 100 * DAY})
    scripts = {service: Script("run", service) for service in ("red-bank", "red-shop", "blue-shop")}
    live = Script("live", "red-shop")
    rig.send([span for script in scripts.values() for span in script.busy() + script.end()] + live.busy())
    rig.send(live.busy(2), after=6 * DAY)

    def kept_after(days):
        rig.now += days * DAY
        apply_retention(rig.context)
        return {service for service, script in scripts.items() if rig.run(script)}, rig.rows(schema.events)

    assert kept_after(2) == ({"red-bank", "blue-shop"}, 13 + 13 + 2)
    assert kept_after(30) == ({"red-bank"}, 13)
    assert kept_after(60) == (set(), 0)


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_gaps_that_deletions_leave_do_not_count_towards_the_size(store):
    with store.write() as connection:
        connection.exec_driver_sql(
            "INSERT INTO events (uid, run_id, position, arrived, body) "
            "SELECT n, 'run', n, 0, 'text' FROM generate_series(1, 40000) AS n"
        )
        full = retention.used_bytes(connection)
        connection.execute(schema.events.delete().where(schema.events.c.seq.between(2_000, 31_999)))
        assert retention.used_bytes(connection) == pytest.approx(full / 4, rel=0.1)


def test_old_audit_entries_and_revoked_tokens_go_but_the_service_stays_closed(rig):
    for number, name in enumerate(("first", "second")):
        create_token(rig.store, name, "viewer", now=rig.now + number)
        with rig.store.write() as connection:
            tokens.revoke(connection, name, Actor("test", "command"), rig.now + number)
    rig.now += 399 * DAY
    apply_retention(rig.context)
    assert (rig.rows(schema.audit), rig.rows(schema.tokens)) == (4, 2)
    rig.now += 2 * DAY
    apply_retention(rig.context)
    rig.context.tokens.refresh()
    assert (rig.rows(schema.audit), rig.rows(schema.tokens)) == (0, 1)
    assert rig.context.tokens.requires_credentials("read")
