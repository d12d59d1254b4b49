"""Stored runs with their events, for `mastwatch replay`.

The replay itself runs on the caller's machine, for two reasons. In the service it would take CPU from live analysis.
Its config can also name custom detectors, which are code that the service must not load at a reader's request.
"""

from __future__ import annotations

from itertools import groupby

import msgspec
from fastapi import APIRouter, Response

from mastwatch.review.replay import EventsPart, RecordingsPart, recording_of
from mastwatch.server.api.dependencies import ContextDep, Name, Position, RunDep, Seconds
from mastwatch.store import events, summaries
from mastwatch.store.summaries import Scope

EVENTS_PER_RESPONSE = 2_000

router = APIRouter(prefix="/recordings", tags=["review"])


@router.get("")
def list_recordings(
    context: ContextDep,
    since: Seconds = 0,
    until: Seconds | None = None,
    service: Name | None = None,
    release: Name | None = None,
) -> Response:
    """List the period's oldest runs with their first events. Pass `next_since` as `since` to get the next runs."""
    store, part, room = context.store, RecordingsPart(), EVENTS_PER_RESPONSE
    records = summaries.records(store, Scope(since, until, service, release))
    # Runs with the same arrival time are kept in one response, so that a time alone can serve as the cursor.
    for arrival, runs in groupby(records, lambda run: run.first_arrival):
        if room <= 0:
            part.next_since = arrival
            break
        for run in runs:
            with store.read() as connection:
                first_events = events.of_run(connection, run.id, limit=max(0, room))
            part.runs.append((recording_of(store, run), first_events))
            room -= 1 + len(first_events)
    return _json(part)


@router.get("/{run_id}")
def get_recording(run: RunDep, context: ContextDep, cursor: Position = 0) -> Response:
    """Return more of a run's events, each with its index, starting at the index `cursor`."""
    with context.store.read() as connection:
        return _json(EventsPart(events.of_run(connection, run.id, cursor, limit=EVENTS_PER_RESPONSE)))


def _json(part: msgspec.Struct) -> Response:
    return Response(msgspec.json.encode(part), media_type="application/json")
