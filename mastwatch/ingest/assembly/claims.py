"""Recognise third-party spans that duplicate calls which a hook or a framework's runtime reports in more detail.

A claim is the record that one of those better sources covers a trace or a session.
"""

from __future__ import annotations

import msgspec

from mastwatch.bounded import Table
from mastwatch.events import Event
from mastwatch.ingest.assembly.duplicates import model_event
from mastwatch.ingest.observation import Observation, in_scope

_MAX_CLAIMS = 50_000
_TRACE_SECONDS = 900.0
_CALL_SECONDS = 60.0
_SAME_CALL_SECONDS = 2.0
"""The time tolerance for matching two reports of a call. The id is not enough, as it may be `call_1` in every run."""


class ClaimsState(msgspec.Struct, array_like=True):
    traces: list[tuple[str, tuple[float, bool]]]
    calls: list[tuple[str, tuple[float, tuple[float, float]]]]
    scopes: list[tuple[str, tuple[float, tuple[str, ...]]]] = []


class Claims:
    def __init__(self) -> None:
        self._traces: Table[str, bool] = Table(_MAX_CLAIMS, _TRACE_SECONDS)
        """True for a trace or session that our hook reports, False for one that a runtime's own spans do."""
        self._scopes: Table[str, tuple[str, ...]] = Table(_MAX_CLAIMS, _TRACE_SECONDS)
        """For a trace that only scoped tokens have claimed, the service patterns to which those claims apply."""
        self._calls: Table[str, tuple[float, float]] = Table(_MAX_CLAIMS, _CALL_SECONDS)
        """The start and end of each call that the hook reported, keyed by call id, and by `_outline` and end second."""

    def __bool__(self) -> bool:
        return bool(self._traces or self._calls)

    def add(self, claim: Observation, now: float) -> None:
        if not claim.sender_scope:
            self._scopes.pop(claim.trace)
        elif claim.trace in self._scopes or claim.trace not in self._traces:
            patterns = dict.fromkeys((*(self._scopes.get(claim.trace) or ()), *claim.sender_scope))
            self._scopes.put(claim.trace, tuple(patterns), now)
        self._traces.put(claim.trace, claim.kind == "hook_claim" or bool(self._traces.get(claim.trace)), now)

    def add_hook_call(self, event: Event, now: float) -> None:
        if not event.time:
            return
        start, end = event.time - (event.duration or 0), event.time
        if event.call_id and (event.tool or event.kind == "handoff"):
            self._calls.put(event.call_id, (start, end), now)
        if event.duration and (outline := _outline(event)):
            key = f"{outline} {int(end)}"
            other_start, other_end = self._calls.get(key) or (start, end)
            self._calls.put(key, (min(start, other_start), max(end, other_end)), now)

    def inside_hook_call(self, observed: Observation) -> bool:
        """Whether this parentless span lies inside a call that the hook reported, as a lower-level SDK's does."""
        if observed.parent or observed.session or observed.events[0].run:
            return False
        outline = _outline(model_event(observed) or observed.events[0])
        for second in range(int(observed.end), int(observed.end + _SAME_CALL_SECONDS) + 1):
            start, end = self._calls.get(f"{outline} {second}") or (0.0, 0.0)
            if end and start <= observed.start and observed.end <= end:
                return True
        return False

    def match_calls(self, observed: Observation, now: float) -> None:
        """Claim the observation's trace or session for the hook, if the hook reported one of its calls."""
        for event in observed.events:
            start, end = self._calls.get(event.call_id or "") or (0.0, 0.0)
            if end and start - _SAME_CALL_SECONDS <= observed.end and observed.start <= end + _SAME_CALL_SECONDS:
                self._traces.put(observed.session or observed.trace, True, now)

    def by_hook(self, observed: Observation) -> bool:
        return bool(self._claim_on_trace(observed) or self._traces.get(observed.session))

    def by_runtime(self, observed: Observation) -> bool:
        return not observed.session and self._claim_on_trace(observed) is False

    def _claim_on_trace(self, observed: Observation) -> bool | None:
        applies = in_scope(observed.events[0].service, self._scopes.get(observed.trace) or ())
        return self._traces.get(observed.trace) if applies else None

    def expire(self, now: float) -> None:
        self._traces.expire(now)
        self._scopes.expire(now)
        self._calls.expire(now)

    def dump(self) -> ClaimsState:
        return ClaimsState(self._traces.dump(), self._calls.dump(), self._scopes.dump())

    def load(self, state: ClaimsState) -> None:
        self._traces.load(state.traces)
        self._calls.load(state.calls)
        self._scopes.load(state.scopes)


def _outline(event: Event) -> str:
    if event.kind == "model":
        return f"{event.input_tokens}/{event.output_tokens}" if event.input_tokens else ""
    # An MCP client calls the server's `get_order` by the name `mcp__shop__get_order`.
    return (event.tool or "").rpartition("__")[2] if event.kind == "tool" else ""
