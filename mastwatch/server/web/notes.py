"""What has become of each note that an operator sent to a run."""

from __future__ import annotations

from typing import Literal, NamedTuple

import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.store import notes, summaries
from mastwatch.store.notes import Note

# A hook asks for notes every second, and reports a delivery when it next asks.
GRACE_SECONDS = 10
# A run that has had this many events since its hook fetched the note has called its model at least once.
EVENTS_PER_MODEL_CALL = 6

Status = Literal["delivered", "waiting", "ended", "paused", "not_fetched", "not_read"]


class NoteStatus(NamedTuple):
    note: Note
    status: Status


def notes_of(connection: sa.Connection, run: RunRecord, now: float) -> list[NoteStatus]:
    """Return the run's notes, the latest first."""
    sent = notes.of_run(connection, run.id)
    position = run.events - EVENTS_PER_MODEL_CALL
    latest_events_since = summaries.arrivals(connection, run.id, [position]).get(position, 0.0) if sent else 0.0
    return [NoteStatus(note, _status(note, run, now, latest_events_since)) for note in reversed(sent)]


def _status(note: Note, run: RunRecord, now: float, latest_events_since: float) -> Status:
    if note.delivered is not None:
        return "delivered"
    if run.state in ("ended", "paused"):
        return "ended" if run.state == "ended" else "paused"
    if note.fetched is None:
        return "not_fetched" if now - note.created > GRACE_SECONDS else "waiting"
    if run.state == "expired":
        return "ended"
    return "not_read" if latest_events_since > note.fetched + GRACE_SECONDS else "waiting"
