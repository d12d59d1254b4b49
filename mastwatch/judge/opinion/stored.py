"""Read from the store the runs that a request is about."""

from __future__ import annotations

import sqlalchemy as sa

from mastwatch.engine.opinions.messages import Request
from mastwatch.judge.opinion.view import LATEST_EVENTS, OPENING_EVENTS, Excerpt
from mastwatch.store import Store, events, runs

# Only the last few steps of each run in a series are shown, so fewer of its events are read.
_LATEST_EVENTS_IN_A_SERIES = 100


def read_excerpts(store: Store, request: Request) -> dict[str, Excerpt]:
    """Return an excerpt of each run, by run id. The excerpt of a run that has been deleted is empty."""
    with store.read() as connection:
        if not request.runs:
            return {request.run_id: _read(connection, request.run_id, request.event + 1, LATEST_EVENTS)}
        lengths = {record.id: record.events for record in runs.get_many(connection, request.runs)}
        return {run: _read(connection, run, lengths.get(run, 0), _LATEST_EVENTS_IN_A_SERIES) for run in request.runs}


def _read(connection: sa.Connection, run_id: str, length: int, latest: int) -> Excerpt:
    start = max(0, length - latest)
    opening = events.of_run(connection, run_id, limit=min(length, OPENING_EVENTS))
    ending = events.of_run(connection, run_id, start, limit=length - start)
    return Excerpt(opening, [(index, event) for index, event in ending if index < length])
