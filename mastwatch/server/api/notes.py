"""Send a note to a live run's model."""

from __future__ import annotations

import secrets
from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, StringConstraints

from mastwatch.server.api.dependencies import ContextDep, RunDep
from mastwatch.store import notes

MAX_NOTE_CHARS = 2_000
MAX_NOTES_PER_RUN = 100

router = APIRouter(prefix="/runs", tags=["runs"])


class NoteRequest(BaseModel):
    # PostgreSQL cannot hold NUL in text.
    text: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NOTE_CHARS, pattern=r"^[^\x00]*$")
    ]


@router.get("/{run_id}/notes")
def list_notes(run: RunDep, context: ContextDep) -> dict[str, list[notes.Note]]:
    """The run's notes, oldest first. `delivered` is null until a hook has passed the note to the model."""
    with context.store.read() as connection:
        return {"notes": notes.of_run(connection, run.id)}


@router.post("/{run_id}/notes", status_code=202)
def send_note(run: RunDep, context: ContextDep, request: NoteRequest) -> notes.Note:
    """Ask the run's hook to add this text to what the model reads next."""
    if run.state == "ended":
        raise HTTPException(409, "this run has already ended")
    if not run.stoppable:
        raise HTTPException(409, "this run takes no notes: it needs a hook that can stop it, with stoppable=True")
    with context.store.write() as connection:
        earlier = notes.of_run(connection, run.id)
        # A double click or a retry must not send the model the same note twice.
        for note in earlier:
            if note.text == request.text and note.delivered is None:
                return note
        if len(earlier) >= MAX_NOTES_PER_RUN:
            raise HTTPException(409, f"this run has had {MAX_NOTES_PER_RUN} notes, and takes no more")
        note = notes.Note(secrets.token_hex(8), run.id, request.text, context.clock())
        notes.add(connection, note)
        context.audit(connection, "run.note", run.id, [run.service], f"note {note.id}")
    return note
