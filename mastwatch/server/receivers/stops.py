"""The route that hooks poll for stop requests, notes and settings. Like OTLP, it takes the ingest token."""

from __future__ import annotations

import dataclasses
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter
from pydantic import BaseModel, Field

from mastwatch.conventions import STOPS_PATH
from mastwatch.engine.opinions.runs import confirmed_loop
from mastwatch.server.api.dependencies import ContextDep, RunId, Text
from mastwatch.store import StoreError, notes, runs, silences, stops

MAX_POLLED_RUNS = 10_000
MAX_POLLED_SERVICES = 100

router = APIRouter(tags=["sending"])


class StopPoll(BaseModel):
    runs: Annotated[list[RunId], Field(max_length=MAX_POLLED_RUNS)]
    delivered: Annotated[list[Text], Field(max_length=MAX_POLLED_RUNS)] = []
    services: Annotated[list[Text], Field(max_length=MAX_POLLED_SERVICES)] = []
    guarded: Annotated[list[RunId], Field(max_length=MAX_POLLED_RUNS)] = []


@router.post(STOPS_PATH)
def poll_stops(poll: StopPoll, context: ContextDep) -> dict[str, Any]:
    """Return the stops and notes for `runs`, the overrides and silences for `services`, and the loops of `guarded`."""
    now, services = context.clock(), [service for service in poll.services if context.scope.covers(service)]
    if poll.delivered:
        with context.store.write() as connection:
            notes.mark_delivered(connection, poll.delivered, now)
    waiting: dict[str, list[dict[str, str]]] = {}
    with context.store.read() as connection:
        reasons = stops.stop_reasons(connection, poll.runs)
        undelivered = notes.waiting(connection, poll.runs)
        for note in undelivered:
            waiting.setdefault(note.run_id, []).append({"id": note.id, "text": note.text})
        active = silences.active_silences(connection, now) if services else []
        loops = {run.id: confirmed_loop(run) for run in runs.looping_among(connection, poll.guarded)}
    if first_time := [note.id for note in undelivered if note.fetched is None]:
        # This time is used only to explain a delay on the run's web page, so failing to store it must not hold up a
        # stop.
        with suppress(StoreError), context.store.write() as connection:
            notes.mark_fetched(connection, first_time, now)
    extras = {
        "second_opinion": bool(services) and context.settings.second_opinion,
        "loops": {run_id: msgspec.to_builtins(loop) for run_id, loop in loops.items() if loop},
        "notes": waiting,
        "overrides": [
            override.model_dump(exclude_defaults=True)
            for override in context.detection.overrides
            if any(fnmatchcase(service, override.service) for service in services)
        ],
        # An ingest token must not reveal people's comments, or which other services a silence covers.
        "silences": [
            dataclasses.replace(silence, comment="", service=service, scope=(service,))
            for silence in active
            for service in services
            if silence.covers_service(service)
        ],
    }
    return {"stop": reasons} | {key: value for key, value in extras.items() if value}
