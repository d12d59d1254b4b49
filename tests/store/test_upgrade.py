"""A store that a release wrote keeps every row through the migrations, on both databases."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sa

from mastwatch.store import Store
from mastwatch.store.copy import copy_table
from tests.compatibility.stored import answers
from tests.compatibility.test_releases import only_known_fields
from tests.support.rig import Rig

RELEASED = Path(__file__).parents[1] / "compatibility" / "stores" / "0002.sql"


@pytest.fixture(params=["sqlite", "postgresql"])
def released(request, tmp_path):
    """The released store, not yet migrated."""
    with closing(sqlite3.connect(tmp_path / "released.db")) as connection:
        connection.executescript(RELEASED.read_text())
    with closing(Store.at(tmp_path / "released.db")) as source:
        if request.param == "sqlite":
            yield source
            return
        with closing(Store(request.getfixturevalue("postgres_server").new_database())) as target:
            target.migrate(RELEASED.stem)
            tables = tables_of(target)
            with source.read() as reader, target.write() as writer:
                for table in tables:
                    copy_table(table, reader, writer)
            yield target


def tables_of(store):
    found = sa.MetaData()
    with store.read() as connection:
        found.reflect(connection)
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def rows(store, tables):
    """Leave out the bodies that migrations convert. The API's answers and `alert_bodies` show that they are whole."""
    converted = {("runs", "body"), ("deliveries", "body")}
    kept = {table.name: [each for each in table.c if (table.name, each.name) not in converted] for table in tables}
    with store.read() as connection:
        return {name: set(connection.execute(sa.select(*columns))) for name, columns in kept.items()}


def alert_bodies(store):
    with store.read() as connection:
        bodies = connection.scalars(sa.text("SELECT body FROM deliveries ORDER BY seq"))
        return [msgspec.msgpack.decode(body) for body in bodies]


def test_the_released_store_migrates_with_nothing_lost(released):
    tables = tables_of(released)
    before = rows(released, tables)
    assert all(before[name] for name in ("runs", "events", "findings", "inbox", "deliveries", "silences", "stops"))
    alerts_before = alert_bodies(released)
    released.migrate()
    assert rows(released, tables) == before
    assert alert_bodies(released) == [alert | {"tools": ["get_order"]} for alert in alerts_before]

    held, rig = json.loads(RELEASED.with_suffix(".json").read_text()), Rig(released)
    rig.now = held["now"]
    assert only_known_fields(answers(rig), held["answers"]) == held["answers"]
    assert rig.metric("mastwatch_dropped_total") == 0
