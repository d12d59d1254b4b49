"""A scoped connection sees and changes only its own services' rows, whatever the shape of the query."""

from fnmatch import fnmatchcase

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mastwatch.config.scope import ServiceScope
from mastwatch.engine.record import RunRecord
from mastwatch.store import runs, schema, stops
from mastwatch.store.scoping import OutOfScopeError

RED = ServiceScope.of(["red-*"])
# The tables that belong to no service. A team reads no row of them. Any other table must say whose its rows are.
INTERNAL = {"delivery_holds", "detached_incidents", "fleet_notes", "fleet_state", "inbox", "judge_budget", "partitions"}
AWKWARD = ["a", "A", "ab", "a_", "a%", "a\\", "a\\b", "a*", "a?", "a[b]", "aé", "b", "ba", "a b", "a'"]


def add_runs(store, services):
    with store.write() as connection:
        runs.save(connection, [RunRecord(id=name, service=name, name=name) for name in services], "local")
        for name in services:
            stops.request_stop(connection, name, "", 0)


@pytest.fixture
def red(store):
    add_runs(store, ["red-shop", "blue-shop"])
    return store.within(RED)


def test_every_table_says_whose_its_rows_are():
    owners = {"scope", "service", "issue_id", "run_id"}
    assert {name for name, table in schema.metadata.tables.items() if not owners & set(table.c.keys())} == INTERNAL


def shapes():
    run, stop, other = schema.runs, schema.stops, schema.runs.alias("other")
    ids = sa.select(run.c.id)
    return {
        "plain": ids,
        "by its run": sa.select(stop.c.run_id),
        "alias": sa.select(other.c.id),
        "subquery": sa.select(ids.subquery().c.id),
        "common table": sa.select(ids.cte().c.id),
        "union": ids.union(sa.select(stop.c.run_id)),
        "outer join": sa.select(other.c.id).select_from(run.outerjoin(other, sa.true())),
        "scalar": sa.select(sa.select(sa.func.min(run.c.id)).scalar_subquery()),
        "grouped": sa.select(sa.func.min(stop.c.run_id)).group_by(stop.c.reason),
    }


def test_no_shape_of_query_reaches_another_team_s_rows(red, store):
    for name, query in shapes().items():
        # In turns, since a statement that was compiled for one scope must not be reused for another.
        for reader, expected in ((red, ["red-shop"]), (store.within(ServiceScope.of(["b*"])), ["blue-shop"])):
            with store.read() as connection:
                assert "blue-shop" in connection.scalars(query).all(), name
            with reader.read() as connection:
                assert connection.scalars(query).all() == expected, name


def test_writes_stay_within_the_scope(red, store):
    with red.write() as connection:
        assert connection.execute(schema.stops.update().values(reason="changed")).rowcount == 1
        assert connection.execute(schema.stops.delete()).rowcount == 1
    with pytest.raises(OutOfScopeError), red.write() as connection:
        connection.execute(schema.notes.insert().values(id="1", run_id="blue-shop", text="", created=0))
    with store.read() as connection:
        assert stops.stop_reasons(connection, ["red-shop", "blue-shop"]) == {"blue-shop": ""}


def test_what_cannot_be_limited_is_empty_or_refused(red, store):
    with store.write() as connection:
        connection.execute(schema.inbox.insert().values(body=b""))
    with red.read() as connection:
        assert connection.execute(schema.inbox.select()).all() == []
        with pytest.raises(TypeError, match="cannot be limited"):
            connection.exec_driver_sql("SELECT id FROM runs")
        with pytest.raises(TypeError, match="cannot be limited"):
            connection.execute(sa.text("SELECT id FROM runs"))
    with pytest.raises(OutOfScopeError):
        red.within(ServiceScope.of(["*"]))


def test_the_database_matches_a_pattern_as_python_does(store):
    add_runs(store, AWKWARD)

    @settings(suppress_health_check=list(HealthCheck))
    @given(st.lists(st.text("aAb*_%\\é '", min_size=1, max_size=3), min_size=1, max_size=2))
    def agrees(patterns):
        with store.within(ServiceScope.of(patterns)).read() as connection:
            seen = set(connection.scalars(sa.select(schema.runs.c.service)))
        assert seen == {name for name in AWKWARD if any(fnmatchcase(name, pattern) for pattern in patterns)}

    agrees()
