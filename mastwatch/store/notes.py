"""The notes that operators have sent to the models of live runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from mastwatch.store.database import chunks
from mastwatch.store.schema import notes


@dataclass(frozen=True, slots=True)
class Note:
    id: str
    run_id: str
    text: str
    created: float
    delivered: float | None = None
    """When a hook reported that it had passed the note to the model."""
    fetched: float | None = None
    """When the run's process first got the note."""


def add(connection: sa.Connection, note: Note) -> None:
    connection.execute(notes.insert().values(asdict(note)))


def of_run(connection: sa.Connection, run_id: str) -> list[Note]:
    return _select(connection, notes.c.run_id == run_id)


def waiting(connection: sa.Connection, run_ids: Sequence[str]) -> list[Note]:
    undelivered = notes.c.delivered.is_(None)
    return [note for chunk in chunks(run_ids) for note in _select(connection, notes.c.run_id.in_(chunk), undelivered)]


def mark_delivered(connection: sa.Connection, note_ids: Sequence[str], now: float) -> None:
    for chunk in chunks(note_ids):
        connection.execute(notes.update().where(notes.c.id.in_(chunk), notes.c.delivered.is_(None)), {"delivered": now})


def mark_fetched(connection: sa.Connection, note_ids: Sequence[str], now: float) -> None:
    for chunk in chunks(note_ids):
        connection.execute(notes.update().where(notes.c.id.in_(chunk), notes.c.fetched.is_(None)), {"fetched": now})


def _select(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Note]:
    query = sa.select(notes).where(*conditions).order_by(notes.c.created, notes.c.id)
    return [Note(**row._asdict()) for row in connection.execute(query)]
