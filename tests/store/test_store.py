import stat
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from mastwatch.store import Store, StoreError, events, findings, runs, schema
from tests.support.traffic import Script


def test_the_migrations_make_the_schema(store):
    store.migrate()
    with store.read() as connection:
        # The search index differs by database, and only its migration knows it.
        options = {"include_name": lambda name, *_: not (name or "").startswith("run_trigrams")}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), schema.metadata) == []


def test_a_store_from_a_newer_release_is_refused_by_name(store):
    with store.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StoreError, match="newer mastwatch"):
        store.migrate()


def test_a_failed_transaction_leaves_nothing(store):
    def write_twice():
        with store.write() as connection:
            for _ in range(2):
                connection.execute(schema.deletions.insert().values(run_id="a", created=1.0))

    with pytest.raises(StoreError):
        write_twice()
    with store.read() as connection:
        assert connection.execute(sa.select(schema.deletions)).all() == []


def test_any_text_comes_back_as_text(rig):
    name = "x'); DROP TABLE runs; -- %s ? 订单\x00"
    run = Script(name)
    rig.send([run.tool("t", {}, name)])
    with rig.store.read() as connection:
        (record,) = runs.search(connection, limit=5)
        ((_, event),) = events.of_run(connection, record.id, limit=5)
    assert record.name.startswith(name[:-1])
    assert event.result.startswith(name[:-1])


def test_runs_page_through_ties_and_filter(rig):
    scripts = [Script(f"run-{n}", service="ab"[n % 2]) for n in range(7)]
    rig.send([span for script in scripts for span in script.busy(1)] + scripts[0].stuck() + scripts[1].end())
    with rig.store.read() as connection:
        seen, before = [], None
        while page := runs.search(connection, limit=2, before=before):
            seen += [record.id for record in page]
            before = page[-1].began, page[-1].id
        assert sorted(seen) == sorted(script.id for script in scripts)
        assert [r.name for r in runs.search(connection, limit=9, looping=True)] == ["run-0"]
        assert [r.name for r in runs.search(connection, limit=9, state="ended")] == ["run-1"]
        assert len(runs.search(connection, limit=9, service="b")) == 3
        assert len(runs.live(connection, "local")) == 6


def test_a_finding_is_stored_once_and_keeps_its_feedback(rig):
    rig.send(Script("a").stuck())
    (page,) = rig.findings(severity="page")
    with rig.store.write() as connection:
        assert findings.set_feedback(connection, page.id, "wrong")
        assert findings.save(connection, [page], 0.0) == []
        assert [row.feedback for row in findings.search(connection, limit=9, severity="page")] == ["wrong"]


def test_events_stream_in_order_across_chunks(rig, monkeypatch):
    monkeypatch.setattr(events, "STREAM_CHUNK", 4)
    run = Script("a")
    rig.send(run.busy(12))
    assert [index for index, _ in events.stream(rig.store, run.id)] == list(range(12))


def test_only_its_owner_can_read_the_store(tmp_path):
    with closing(Store.at(tmp_path / "data" / "mastwatch.db")) as store:
        store.migrate()
    assert stat.S_IMODE((tmp_path / "data" / "mastwatch.db").stat().st_mode) == 0o600


def test_a_refused_login_does_not_show_the_password(postgres_server):
    url = postgres_server.url("postgres").replace(postgres_server.password, "hunter2secret")
    with closing(Store(url)) as store, pytest.raises(StoreError, match="authentication") as refused:
        store.migrate()
    assert "hunter2secret" not in str(refused.value)
