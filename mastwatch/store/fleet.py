"""The state for detection across runs: pipelines' records, the fleet's saved memory, and conversations' handovers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import sqlalchemy as sa

from mastwatch.engine.fleet.recorder import Handover
from mastwatch.store.database import chunks, insert_rows
from mastwatch.store.schema import conversations, fleet_notes, fleet_state

ROWS_PER_TURN = 1_000

StateName = Literal["memory", "usual"]


class Unread(NamedTuple):
    seq: int
    created: float
    body: bytes


def add_records(connection: sa.Connection, body: bytes, now: float) -> None:
    insert_rows(connection, fleet_notes, ("created", "body"), [(now, body)])


def unread(connection: sa.Connection) -> list[Unread]:
    table = fleet_notes.c
    query = sa.select(table.seq, table.created, table.body).where(table.turn.is_(None)).order_by(table.seq)
    return [Unread(*row) for row in connection.execute(query.limit(ROWS_PER_TURN))]


def mark_read(connection: sa.Connection, rows: Sequence[Unread], turn: int) -> None:
    connection.execute(fleet_notes.update().where(fleet_notes.c.seq.in_([row.seq for row in rows])).values(turn=turn))


def turns(connection: sa.Connection) -> dict[int, list[bytes]]:
    """Return the records read since the memory was last saved, grouped by the turn in which they were read."""
    table = fleet_notes.c
    query = sa.select(table.turn, table.body).where(table.turn.is_not(None)).order_by(table.turn, table.seq)
    return {turn: [row.body for row in rows] for turn, rows in groupby(connection.execute(query), lambda row: row.turn)}


def state(connection: sa.Connection, name: StateName) -> bytes | None:
    return connection.scalars(sa.select(fleet_state.c.body).where(fleet_state.c.name == name)).first()


def save_state(connection: sa.Connection, memory: bytes, usual: bytes) -> None:
    """Save the fleet's state and delete the records that have been read, so `memory` must include all of those."""
    insert_rows(connection, fleet_state, ("name", "body"), [("memory", memory), ("usual", usual)], update=("body",))
    connection.execute(fleet_notes.delete().where(fleet_notes.c.turn.is_not(None)))


def handovers(connection: sa.Connection, keys: Sequence[str]) -> list[Handover]:
    queries = (conversations.select().where(conversations.c.id.in_(chunk)) for chunk in chunks(keys))
    return [Handover(*row) for query in queries for row in connection.execute(query)]


def save_handovers(connection: sa.Connection, latest: Sequence[Handover]) -> None:
    # In one order, so that two workers cannot each hold a row that the other waits for.
    rows = [tuple(handover) for handover in sorted(latest)]
    insert_rows(connection, conversations, ("id", "run_id", "body"), rows, update=("run_id", "body"))
