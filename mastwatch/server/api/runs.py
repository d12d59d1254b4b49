"""List, read, export, stop and delete runs."""

from __future__ import annotations

import json
import math
from itertools import islice
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from mastwatch.engine.record import RunRecord, State
from mastwatch.ingest.files.event_file import to_line
from mastwatch.review.cause import cause_of
from mastwatch.review.export import exported
from mastwatch.server.access.caller import ANONYMOUS
from mastwatch.server.api.dependencies import ContextDep, Limit, Name, Position, RunDep, Seconds, Text
from mastwatch.store import deletions, events, runs, stops

EXPORT_LINES_PER_CHUNK = 200
# The fields are listed explicitly, because the record also has internal fields that must stay free to change.
_PUBLIC_FIELDS = (
    *("id", "name", "service", "release", "state", "looping", "failed", "stoppable", "agents", "incidents"),
    *(
        "began",
        "first_arrival",
        "last_arrival",
        "events",
        "messages",
        "tool_calls",
        "tool_errors",
        "model_calls",
        "handoffs",
    ),
    *("input_tokens", "output_tokens", "tokens_wasted", "dollars", "dollars_wasted"),
    *("conversation", "user", "tags", "trace_id", "tools", "stopped_by", "nudges", "recoveries", "dollars_saved"),
    *("cache_read_tokens", "cache_write_tokens", "reasoning_tokens", "unpriced_calls"),
)
_LOOP_FIELDS = (
    *("finding", "summary", "first_event", "last_event", "since", "until", "count", "recovered", "runs"),
    *("tokens", "dollars", "dollars_per_hour"),
)

router = APIRouter(prefix="/runs", tags=["runs"])


class StopRequest(BaseModel):
    reason: Text = "stopped by an operator"


def run_view(record: RunRecord) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _PUBLIC_FIELDS} | {"modes": sorted(record.affected)}


@router.get("")
def list_runs(
    context: ContextDep,
    limit: Limit = 100,
    cursor: Text | None = None,
    service: Text | None = None,
    release: Text | None = None,
    name: Text | None = None,
    state: State | None = None,
    looping: bool | None = None,
    since: Seconds | None = None,
    until: Seconds | None = None,
    active_since: Seconds | None = None,
    conversation: Name | None = None,
    user: Name | None = None,
    tag: Name | None = None,
    q: Text | None = None,
) -> dict[str, Any]:
    """Live and ended runs, the most recently started first.

    `q` finds any part of a name, id, agent, tool, user, conversation or tag, and puts matches in the name first.
    """
    with context.store.read() as connection:
        found = runs.search(
            connection,
            limit=limit + 1,
            before=_parse_cursor(cursor) if cursor else None,
            service=service or None,
            release=release or None,
            name=name or None,
            state=state,
            looping=looping,
            since=since,
            until=until,
            active_since=active_since,
            conversation=conversation,
            user=user,
            tag=tag,
            text=q,
        )
    last = found[limit - 1] if len(found) > limit else None
    return {
        "runs": [run_view(record) for record in found[:limit]],
        "cursor": f"{last.began!r}_{last.id}" if last else None,
    }


@router.get("/{run_id}")
def get_run(run: RunDep, context: ContextDep) -> dict[str, Any]:
    with context.store.read() as connection:
        stop = stops.of_run(connection, run.id)
        derived = runs.derived_releases(connection, [run]).get(run.id)
    loops, warnings = (
        [{name: getattr(incident, name) for name in _LOOP_FIELDS} for incident in kept]
        for kept in (run.incidents_kept, run.recounted)
    )
    cause = msgspec.to_builtins(cause_of(context.store, run))
    stopping = {"stop_requested": stop is not None, "stop_requested_by": stop.actor if stop else None}
    return run_view(run) | stopping | {"loops": loops, "warnings": warnings, "cause": cause, "derived_release": derived}


@router.get("/{run_id}/events")
def list_events(run: RunDep, context: ContextDep, limit: Limit = 100, cursor: Position = 0) -> dict[str, Any]:
    """The run's events in order, from the index `cursor`, with the fields of the event file."""
    with context.store.read() as connection:
        found = events.of_run(connection, run.id, cursor, limit=limit + 1)
    return {
        "events": [json.loads(to_line(event)) | {"index": index} for index, event in found[:limit]],
        "cursor": found[limit][0] if len(found) > limit else None,
    }


@router.get("/{run_id}/export")
def export_run(run: RunDep, context: ContextDep) -> StreamingResponse:
    """The run as an event file, for `mastwatch scan` and `mastwatch eval`."""
    lines = (to_line(event).rstrip(b"\n") + b"\n" for event in exported(context.store, run.id))
    # Each chunk of the response costs a switch between threads, so many lines are sent in one chunk.
    chunks = iter(lambda: b"".join(islice(lines, EXPORT_LINES_PER_CHUNK)), b"")
    headers = {"Content-Disposition": f'attachment; filename="run-{run.id}.jsonl"'}
    return StreamingResponse(chunks, media_type="application/x-ndjson", headers=headers)


@router.post("/{run_id}/stop", status_code=202)
def stop_run(run: RunDep, context: ContextDep, request: StopRequest | None = None) -> dict[str, Any]:
    """Ask the run's hook to stop it, with its sub-agents, before the next model call."""
    if run.state == "ended":
        raise HTTPException(409, "this run has already ended")
    if not run.stoppable:
        raise HTTPException(
            409,
            "this run cannot be stopped: it is seen only through third-party spans, "
            "or its hook has not opted in to being stopped",
        )
    with context.store.write() as connection:
        actor = None if context.caller is ANONYMOUS else context.caller.actor.name
        stops.request_stop(connection, run.id, (request or StopRequest()).reason, context.clock(), actor)
        context.audit(connection, "run.stop", run.id, [run.service])
    return run_view(run) | {"stop_requested": True}


@router.delete("/{run_id}", status_code=204)
def delete_run(run: RunDep, context: ContextDep) -> None:
    """Delete the run with its events and findings. Its later spans are discarded too."""
    with context.store.write() as connection:
        deletions.delete_runs(connection, [run.id], context.clock())
        context.audit(connection, "run.delete", run.id, [run.service])


def _parse_cursor(cursor: str) -> tuple[float, str]:
    began, _, run_id = cursor.partition("_")
    try:
        if math.isfinite(float(began)):
            return float(began), run_id
    except ValueError:
        pass
    raise HTTPException(422, "cursor must be the one from the previous response")
