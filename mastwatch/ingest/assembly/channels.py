"""Merge the two reports of a step, for a program that reports each step both as a log record and as a span.

These two channels are exported separately, and each has details that the other lacks. What either says about a tool
call is collected on arrival. A report then waits until the other channel has caught up with it, and only the first of
the two becomes an event.
"""

from __future__ import annotations

from collections.abc import Set

import msgspec

from mastwatch.bounded import Table
from mastwatch.events import Event
from mastwatch.ingest.observation import Observation

_MAX_CALLS = 20_000
_CALL_SECONDS = 60.0
_MAX_SESSIONS = 20_000
_SESSION_SECONDS = 3600.0
_SAME_STEP_SECONDS = 0.02
"""The largest difference between the end times in the two reports of one step."""
_OTHER = {"logs": "spans", "spans": "logs"}


class ChannelsState(msgspec.Struct, array_like=True):
    calls: list[tuple[str, tuple[float, tuple[str, Event]]]] = []
    reached: list[tuple[str, tuple[float, float]]] = []


class Channels:
    def __init__(self) -> None:
        self._calls: Table[str, tuple[str, Event]] = Table(_MAX_CALLS, _CALL_SECONDS)
        """By `call_key`: each tool call's session, and all that is known of the call."""
        self._reached: Table[str, float] = Table(_MAX_SESSIONS, _SESSION_SECONDS)
        """When the latest step of a channel ended, for each session and for each service."""

    def add(self, observed: Observation, now: float) -> None:
        head = observed.events[0]
        if observed.call_key:
            _, known = self._calls.get(observed.call_key) or ("", Event(kind="tool"))
            _complete(known, head)
            self._calls.put(observed.call_key, (observed.session, known), now)
        if observed.kind != "tool_detail":
            for sender in (observed.session, head.service):
                key = f"{observed.channel} {sender}"
                self._reached.put(key, max(observed.end, self._reached.get(key) or 0.0), now)

    def is_ahead(self, observed: Observation) -> bool:
        """Say whether the other channel is expected to report this step, and has not yet."""
        other = _OTHER[observed.channel]
        if observed.events[0].kind not in ("tool", "model"):
            return False
        if not (observed.awaits_other_channel or f"{other} {observed.events[0].service}" in self._reached):
            return False
        return (self._reached.get(f"{other} {observed.session}") or 0.0) < observed.end - _SAME_STEP_SECONDS

    def complete(self, observed: Observation) -> None:
        if known := self._calls.get(observed.call_key):
            _complete(observed.events[0], known[1])

    def expire(self, now: float) -> None:
        self._calls.expire(now)
        self._reached.expire(now)

    def dump(self, without_sessions: Set[str]) -> ChannelsState:
        calls = [(key, (at, call)) for key, (at, call) in self._calls.dump() if call[0] not in without_sessions]
        return ChannelsState(calls, self._reached.dump())

    def load(self, state: ChannelsState) -> None:
        self._calls.load(state.calls)
        self._reached.load(state.reached)


def _complete(call: Event, other: Event) -> None:
    """Fill in a call from another report of it. The longer of two texts is kept, since the shorter is a summary."""
    call.args, call.result = _longer(call.args, other.args), _longer(call.result, other.result)
    call.error, call.call_id = call.error or other.error, call.call_id or other.call_id
    if call.output_size is None:
        call.output_size = other.output_size


def _longer(one: str | None, other: str | None) -> str | None:
    return other if one is None or len(other or "") > len(one) else one
