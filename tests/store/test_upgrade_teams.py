"""What a store from before there were teams holds is given to the right team."""

from contextlib import closing

import msgspec
import pytest
import sqlalchemy as sa

from mastwatch.config.scope import ServiceScope
from mastwatch.store import Store, overrides, runs, silences


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_old_runs_silences_and_overrides_are_found_by_user_tag_and_scope(database, request, tmp_path):
    url = f"sqlite:///{tmp_path}/old.db"
    if database == "postgresql":
        url = request.getfixturevalue("postgres_server").new_database()
    run = {"id": "1", "service": "red-shop", "name": "old", "user": "ana", "tags": ["beta"]}
    with closing(Store(url)) as store:
        store.migrate("0008")
        with store.write() as connection:
            add_run = "INSERT INTO runs VALUES (:id, 'red-shop', 'old', '', 'ended', NULL, NULL, 1, 1, :body, NULL)"
            connection.execute(sa.text(add_run), [{"id": "1", "body": msgspec.msgpack.encode(run)}])
            add_silence = "INSERT INTO silences VALUES (:id, :service, 'tool', NULL, '', 1, 9)"
            connection.execute(sa.text(add_silence), [{"id": str(s), "service": s} for s in ("red-shop", "blue", None)])
            add_override = "INSERT INTO overrides VALUES (:settings, :settings, NULL, '', 1)"
            given = ('{"service":"red-[ab]","repeats":9}', '{"service":"blue","repeats":9}', '{"repeats":9}')
            connection.execute(sa.text(add_override), [{"settings": settings} for settings in given])
        store.migrate()
        with store.within(ServiceScope.of(["red-*"])).read() as connection:
            assert [found.name for found in runs.search(connection, limit=9, user="ana", tag="beta")] == ["old"]
            assert {silence.service for silence in silences.active_silences(connection, 0)} == {"red-shop", None}
            assert {applied.override.service for applied in overrides.applied(connection)} == {"red-[ab]", "*"}
