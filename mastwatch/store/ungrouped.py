"""The queue of runs whose issues are out of date. Grouping runs in the background, so that it never delays an alert."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from mastwatch.store.database import insert_rows
from mastwatch.store.schema import ungrouped


class QueuedRun(NamedTuple):
    seq: int
    run_id: str
    backlog: bool


def add(connection: sa.Connection, run_ids: Iterable[str]) -> None:
    insert_rows(connection, ungrouped, ("run_id", "backlog"), [(run_id, False) for run_id in dict.fromkeys(run_ids)])


def oldest(connection: sa.Connection, limit: int) -> list[QueuedRun]:
    return [QueuedRun(*row) for row in connection.execute(ungrouped.select().order_by(ungrouped.c.seq).limit(limit))]


def take(connection: sa.Connection, entries: Sequence[QueuedRun]) -> list[QueuedRun]:
    """Remove these entries, and return those that no other node took first."""
    chosen = ungrouped.c.seq.in_([entry.seq for entry in entries])
    return sorted(QueuedRun(*row) for row in connection.execute(ungrouped.delete().where(chosen).returning(ungrouped)))


def has_backlog(connection: sa.Connection) -> bool:
    return any(entry.backlog for entry in oldest(connection, 1))
