"""Move rows that cannot be decoded out of the way, and keep their bytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.store import schema
from mastwatch.store.database import UNDECODABLE, Store

ROWS_PER_READ = 1_000


def set_aside(store: Store, table: sa.Table, body_type: Any, now: float, run_id: str | None = None) -> int:
    """Look through a table, or one run's part of it, and return how many rows were set aside."""
    count = 0
    for row in _undecodable(store, table, body_type, run_id):
        # Match the bytes as well as the key, because another node may have repaired or rewritten the row since it was
        # read.
        same_key = (key == row[key.name] for key in table.primary_key)
        this = sa.and_(*same_key, sa.cast(table.c.body, sa.LargeBinary) == row["bytes"])
        with store.write() as connection:
            if table is schema.runs:
                change: sa.Executable = table.update().where(this).values(body=_replacement_record(connection, row))
            else:
                change = table.delete().where(this)
            if connection.execute(change).rowcount:
                owner = row["id"] if table is schema.runs else row.get("run_id")
                kept = {"source": table.name, "run_id": owner, "created": now, "body": row["bytes"]}
                connection.execute(schema.set_aside.insert().values(kept))
                count += 1
    return count


def _undecodable(store: Store, table: sa.Table, body_type: Any, run_id: str | None) -> Iterator[sa.RowMapping]:
    keys = list(table.primary_key)
    decode = msgspec.msgpack.Decoder(body_type).decode
    others = [column for column in table.c if column is not table.c.body]
    query = (
        sa.select(*others, sa.cast(table.c.body, sa.LargeBinary).label("bytes")).order_by(*keys).limit(ROWS_PER_READ)
    )
    if run_id is not None:
        query = query.where(table.c.run_id == run_id)
    later = query
    while True:
        with store.read() as connection:
            rows = connection.execute(later).mappings().all()
        if not rows:
            return
        for row in rows:
            try:
                decode(row["bytes"])
            except UNDECODABLE:
                yield row
        later = query.where(sa.tuple_(*keys) > tuple(rows[-1][key.name] for key in keys))


def _replacement_record(connection: sa.Connection, row: sa.RowMapping) -> bytes:
    """Build a run's record from the row's other columns, so that the run keeps its events and findings."""
    events = schema.events.c
    last = connection.scalar(sa.select(sa.func.max(events.position)).where(events.run_id == row["id"]))
    known = {name: row[name] for name in ("id", "service", "name", "release", "state", "first_arrival", "last_arrival")}
    return msgspec.msgpack.encode(RunRecord(**known, events=0 if last is None else last + 1))
