"""Copy an SQLite store into PostgreSQL."""

from __future__ import annotations

from contextlib import closing

import sqlalchemy as sa

from mastwatch.config import Settings
from mastwatch.store.database import STORE_FILE, Store, StoreError
from mastwatch.store.schema import metadata

ROWS_PER_INSERT = 1_000


def copy_to_postgres(settings: Settings) -> dict[str, int]:
    """Copy every table, all or nothing, and return the number of rows in each."""
    if settings.database_url is None:
        raise StoreError("set database_url (MASTWATCH_DATABASE_URL) to the PostgreSQL database to copy into")
    with (
        closing(Store(settings.database_url.get_secret_value())) as target,
        closing(Store.at(settings.data_dir / STORE_FILE, create=False)) as source,
    ):
        if target.is_sqlite:
            raise StoreError("database_url must start with postgresql://")
        _keep_others_out(source)
        source.migrate()
        target.migrate()
        with source.read() as reader, target.write() as writer:
            _require_empty(writer)
            return {table.name: copy_table(table, reader, writer) for table in metadata.sorted_tables}


def _keep_others_out(source: Store) -> None:
    """Lock the source, because a service that kept running would acknowledge spans that the copy does not have."""
    with source.read() as connection:
        connection.exec_driver_sql("PRAGMA locking_mode=EXCLUSIVE")
        try:
            # The pool's one connection keeps this lock until the store is closed.
            connection.exec_driver_sql("BEGIN EXCLUSIVE")
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorname", "") != "SQLITE_BUSY":
                raise
            raise StoreError("the SQLite store is in use; stop `mastwatch serve` first") from None
        connection.commit()


def _require_empty(writer: sa.Connection) -> None:
    for table in metadata.sorted_tables:
        writer.exec_driver_sql(f"LOCK TABLE {table.name} IN EXCLUSIVE MODE")
        if writer.scalar(sa.select(sa.exists().select_from(table))):
            raise StoreError(f"the PostgreSQL store is in use (it has {table.name}); copy into an empty database")


def copy_table(table: sa.Table, reader: sa.Connection, writer: sa.Connection) -> int:
    count = 0
    for rows in reader.execute(table.select()).mappings().partitions(ROWS_PER_INSERT):
        writer.execute(table.insert(), [dict(row) for row in rows])
        count += len(rows)
    if (column := table.autoincrement_column) is not None:
        # Continue from SQLite's counter and not from the highest row. The inbox may be empty, and its next row must
        # still be numbered after the checkpoint.
        given = reader.scalar(sa.text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name})
        if last := given or reader.scalar(sa.select(sa.func.max(column))):
            writer.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(table.name, column.name), last)))
    return count
