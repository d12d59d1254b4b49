"""Run records and queued alerts of revision 0002 get the lists of tools that the running code relies on."""

import sqlite3
from contextlib import closing

import msgspec
import pytest

from mastwatch.alerts import outbox
from mastwatch.alerts.silenced import without_silenced
from mastwatch.store import Store
from tests.compatibility.test_releases import STORES
from tests.support.rig import Rig
from tests.support.traffic import Script


@pytest.fixture
def old_store(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.executescript((STORES / "0002.sql").read_text())
        yield connection


@pytest.fixture
def upgrade(tmp_path):
    with closing(Store.at(tmp_path / "store.db")) as store:

        def migrated():
            store.migrate()
            return Rig(store)

        yield migrated


def test_a_run_lists_the_tools_of_its_events(old_store, upgrade):
    assert not any("tools" in msgspec.msgpack.decode(body) for (body,) in old_store.execute("SELECT body FROM runs"))
    assert upgrade().run(Script("looping")).tools == ["get_order"]


def test_a_silence_for_a_tool_holds_back_an_alert_that_was_queued_before_the_upgrade(old_store, upgrade):
    old_store.execute("UPDATE silences SET tool = 'get_order'")
    old_store.commit()
    [(silenced_at,)] = old_store.execute("SELECT created FROM silences")
    with upgrade().store.write() as connection:
        queued = [each for each in outbox.of_run(connection, Script("looping").id, 10) if each.target == "webhook"]
        assert [each.alert.tools for each in queued] == [["get_order"]]
        assert without_silenced(connection, "webhook", queued, silenced_at + 1) == []


def test_a_damaged_row_does_not_stop_the_upgrade(old_store, upgrade):
    old_store.execute("UPDATE events SET body = x'c1' WHERE run_id = ? AND position = 0", [Script("looping").id])
    old_store.commit()
    assert upgrade().run(Script("looping")).tools == ["get_order"]
