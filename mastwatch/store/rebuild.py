"""Replace a damaged SQLite file with a new one that holds every row that can still be read."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from mastwatch.store.database import Store, StoreError

ROWS_PER_READ = 256
# After every this many unreadable rows in a row, the search skips further ahead, so that it ends quickly on a table
# that is entirely lost.
ROWS_PER_STRIDE = 1_000
_LAST_ROWID = 2**48
# With its counter lost, the inbox would number new spans below the checkpoint, where nothing reads them.
_RESTORE_INBOX_COUNTER = """
    DELETE FROM sqlite_sequence WHERE name = 'inbox';
    INSERT INTO sqlite_sequence SELECT 'inbox', max(
        (SELECT coalesce(max(seq), 0) FROM inbox),
        (SELECT coalesce(max(position), 0) FROM partitions WHERE name = 'local')
    );
"""


def rebuild(store: Store) -> Path:
    """Return where the damaged file is kept. After a `StoreError` the store is as it was."""
    with store.withdrawn() as path:
        path = path.resolve()
        fresh, damaged = (path.with_name(f"{path.name}.{suffix}") for suffix in ("rebuilding", "damaged"))
        try:
            fresh.unlink(missing_ok=True)
            fresh.touch(mode=0o600)
            with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(fresh)) as target:
                _copy(source, target)
            for suffix in ("-wal", "-shm", ""):
                Path(f"{damaged}{suffix}").unlink(missing_ok=True)
                if os.path.exists(f"{path}{suffix}"):
                    os.replace(f"{path}{suffix}", f"{damaged}{suffix}")
            fresh.replace(path)
        except (OSError, sqlite3.Error) as error:
            with suppress(OSError):
                fresh.unlink()
            raise StoreError(f"{path} is damaged and could not be rebuilt: {error}") from None
        store.file_damaged = False
    return damaged


def _copy(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    # An unfinished file is thrown away, so it needs no journal.
    target.execute("PRAGMA journal_mode=OFF")
    for table in _copy_definitions(source, target):
        for rows in _readable_rows(source, table):
            values = ", ".join("?" * (len(rows[0]) - 1))
            target.executemany(f'INSERT OR IGNORE INTO "{table}" VALUES ({values})', [row[1:] for row in rows])
    if not target.execute("SELECT * FROM alembic_version").fetchall():
        raise sqlite3.DatabaseError("its schema's version is lost")
    target.executescript(_RESTORE_INBOX_COUNTER)
    target.commit()


def _copy_definitions(source: sqlite3.Connection, target: sqlite3.Connection) -> list[str]:
    """Create the schema in the target, and return the tables to copy.

    The full-text index's own tables are not copied, because triggers fill them.
    """
    own = source.execute("SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'").fetchall()
    virtual = [definition for _, _, definition in own if definition.startswith("CREATE VIRTUAL")]
    for definition in virtual:
        target.execute(definition)
    made = {name for (name,) in target.execute("SELECT name FROM sqlite_master")}
    ordinary = sorted((entry for entry in own if entry[1] not in made), key=lambda entry: entry[0] != "table")
    for _, _, definition in ordinary:
        target.execute(definition)
    return [name for kind, name, _ in ordinary if kind == "table"]


def _readable_rows(source: sqlite3.Connection, table: str) -> Iterator[list[tuple[Any, ...]]]:
    """Yield a table's rows in batches, each row starting with its rowid, and skip the rows on damaged pages."""
    query = f'SELECT rowid, * FROM "{table}" WHERE rowid >= ? ORDER BY rowid LIMIT ?'
    start, count, lost = 0, ROWS_PER_READ, 0
    while start < _LAST_ROWID:
        try:
            rows = source.execute(query, (start, count)).fetchall()
        except sqlite3.DatabaseError as error:
            # Only corrupt rows are skipped. After a lock or a disk error, the rows may still be readable later.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF != sqlite3.SQLITE_CORRUPT:
                raise
            if count == 1:
                stride = 1 + lost // ROWS_PER_STRIDE
                start, lost = start + stride, lost + stride
            count = 1
            continue
        if not rows:
            return
        yield rows
        start, count, lost = max(start, rows[-1][0]) + 1, min(2 * count, ROWS_PER_READ), 0
