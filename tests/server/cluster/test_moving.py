"""From SQLite to PostgreSQL, and from one node to a cluster."""

import os
import subprocess
import time
from contextlib import closing

import pytest
import sqlalchemy as sa

from mastwatch.store import Store, schema, stops
from mastwatch.store.database import STORE_FILE
from tests.support import otlp
from tests.support.cluster import Cluster, settles
from tests.support.rig import Rig
from tests.support.service import MASTWATCH, receiver
from tests.support.traffic import Script, request

pytestmark = pytest.mark.cluster


@pytest.fixture
def single(tmp_path):
    with closing(Store.at(tmp_path / STORE_FILE)) as store:
        store.migrate()
        rig = Rig(store)
        rig.now = time.time() - 60
        rig.crash()
        yield rig


def copy_store(folder, url):
    environment = os.environ | {"MASTWATCH_DATABASE_URL": url}
    command = [*MASTWATCH, "copy-store", "--data-dir", folder]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def contents(store):
    with store.read() as connection:
        tables = schema.metadata.sorted_tables
        return {table.name: connection.execute(table.select().order_by(*table.primary_key)).all() for table in tables}


def test_every_table_is_copied_and_a_single_node_goes_on(single, tmp_path, database):
    script, url = Script("long"), database.new_database()
    single.send(script.busy(1_200) + script.stuck())
    single.send(script.stuck(1), after=10)
    assert single.rows(schema.inbox) == 0
    samples = {sa.Text: "x", sa.Double: 0.5, sa.LargeBinary: b"\0\xff", sa.Boolean: True}
    filled = []
    with single.store.write() as connection:
        for table in schema.metadata.sorted_tables:
            if table is not schema.inbox and not connection.scalar(sa.select(sa.exists().select_from(table))):
                connection.execute(table.insert(), {c.name: samples.get(type(c.type), 7) for c in table.columns})
                filled.append(table)
    before = contents(single.store)
    single.store.close()

    done = copy_store(tmp_path, url)
    assert "Copied 1 runs, 1213 events" in done.stdout, done.stderr
    with closing(Store(url)) as store:
        assert contents(store) == before
        with store.write() as connection:
            for table in filled:
                connection.execute(table.delete())
        moved = Rig(store)
        moved.now = single.now
        moved.send(script.stuck(2) + Script("new").stuck())
        assert (moved.run(script).events, moved.run(script).incidents) == (1215, 1)
        assert moved.story() == ["firing", "firing"]


def test_a_store_in_use_is_neither_copied_nor_overwritten(single, tmp_path, database):
    url = database.new_database()
    single.send(Script("one").busy())
    assert "stop `mastwatch serve` first" in copy_store(tmp_path, url).stderr
    single.store.close()
    with closing(Store(url)) as store:
        store.migrate()
        with store.write() as connection:
            stops.request_stop(connection, "theirs", "", 0)
        before = contents(store)
        refused = copy_store(tmp_path, url)
        assert (refused.returncode, "copy into an empty database" in refused.stderr) == (1, True)
        assert contents(store) == before


def test_a_cluster_takes_over_a_single_nodes_runs_inbox_and_pages(single, tmp_path, broker, database):
    going_on, gone, straddling, unread = (Script(name, execution=name) for name in ("on", "gone", "across", "unread"))
    single.send(going_on.stuck() + gone.stuck() + straddling.stuck(3), after=10)
    held = otlp.traces(otlp.tool_span(args={"id": 1}, conversation="held"))
    single.intake.accept(held.SerializeToString(), "traces", "protobuf")
    single.acknowledge(unread.stuck() + straddling.stuck(1))
    single.store.close()
    url = database.new_database()
    assert copy_store(tmp_path, url).returncode == 0

    config = "[runs]\nidle_seconds = 3\n"
    with receiver() as pager, Cluster(tmp_path, broker, url, "--webhook", pager.url, config=config) as cluster:
        (front,) = cluster.start("receiver")
        front.export(request(going_on.stuck(2) + straddling.stuck(8)))
        cluster.start("worker", "worker")

        def ends():
            return {r["name"]: (r["state"] == "expired", r["tool_calls"], r["incidents"]) for r in front.runs()}

        def last_told():
            return {alert["annotations"]["run"]: alert["status"] for alert in pager.alerts()}

        expected = {"on": (False, 14, 1), "across": (False, 12, 1)}
        expected |= {"gone": (True, 12, 1), "unread": (True, 12, 1), "held": (True, 1, 0)}
        settles(lambda: (ends(), expected))
        front.export(request(going_on.end() + straddling.end()))
        settles(lambda: (last_told(), dict.fromkeys(("on", "across", "gone", "unread"), "resolved")))
    with closing(Store(url)) as store:
        assert contents(store)["inbox"] == []
