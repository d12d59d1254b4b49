"""Fetch from a running service what `mastwatch replay` would otherwise read from the store."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from mastwatch.cli._client import ApiError, ask
from mastwatch.config.detection import Override
from mastwatch.config.scope import ServiceScope
from mastwatch.events import Event
from mastwatch.hooks._sending.connection import Connection
from mastwatch.review.replay import EventsPart, IndexedEvents, Recording, RecordingsPart
from mastwatch.store.overrides import Applied
from mastwatch.store.summaries import Scope


def applied_overrides(connection: Connection) -> list[Override]:
    applied = (
        Applied(Override.model_validate(one["override"]), None, "", one["created"], ServiceScope.of(one["scope"]))
        for one in ask(connection, "GET", "overrides")["overrides"]
    )
    return [override for one in applied for override in one.in_effect]


def recordings(connection: Connection, scope: Scope) -> Iterator[tuple[Recording, IndexedEvents]]:
    filters = {"until": scope.until, "service": scope.service, "release": scope.release}
    since: float | None = scope.since
    while since is not None:
        part = msgspec.convert(ask(connection, "GET", "recordings", filters | {"since": since}), RecordingsPart)
        for run, first_events in part.runs:
            yield run, _all_events(connection, run, first_events)
        since = part.next_since


def _all_events(connection: Connection, run: Recording, first: list[tuple[int, Event]]) -> Iterator[tuple[int, Event]]:
    yield from first
    cursor = first[-1][0] + 1 if first else 0
    while cursor < run.events:
        try:
            more = msgspec.convert(
                ask(connection, "GET", f"recordings/{run.id}", {"cursor": cursor}), EventsPart
            ).events
        except ApiError as error:
            if error.status != 404:
                raise
            # The run has been deleted since it was listed, so the replay leaves it out as incomplete.
            return
        if not more:
            return
        yield from more
        cursor = more[-1][0] + 1
