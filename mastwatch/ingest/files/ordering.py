"""Interleave the events of all runs in time order, which is needed to find loops across runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mastwatch.events import Event

MAX_HELD_CHARS = 500_000_000
"""More than this is sorted in parts, so that any archive fits in memory."""
_EVENT_CHARS = 500
"""The approximate size of an event without its text."""


def in_time_order(events: Iterable[Event]) -> Iterator[list[Event]]:
    held: list[Event] = []
    size = 0
    for event in events:
        held.append(event)
        size += _EVENT_CHARS + len(event.text or "") + len(event.args or "") + len(event.result or "")
        if size > MAX_HELD_CHARS:
            yield _sorted(held)
            held, size = [], 0
    yield _sorted(held)


def _sorted(events: list[Event]) -> list[Event]:
    """Each run keeps its own order: an event with an earlier time, or with none, stays beside its neighbours."""
    # Reading backwards leaves each run's first time in the dict.
    clocks = {(event.service, event.run, event.execution): event.time for event in reversed(events) if event.time}

    def clock(event: Event) -> float:
        run = event.service, event.run, event.execution
        clocks[run] = now = max(clocks.get(run, 0.0), event.time or 0.0)
        return now

    times = list(map(clock, events))
    return [events[at] for at in sorted(range(len(events)), key=times.__getitem__)]
