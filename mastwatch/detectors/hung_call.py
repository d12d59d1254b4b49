"""A call that started and has not ended."""

from __future__ import annotations

import math
from typing import NamedTuple

import msgspec

from mastwatch import wording
from mastwatch.detectors import sentences
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal

_OPEN_CALLS = 32


class _OpenCall(NamedTuple):
    deadline: float
    """Infinite once the call has been reported."""
    started: float
    event: int
    agent: str
    tool: str | None


class HungCall(Rule):
    name = "hung_call"
    kinds = ("call_start", "tool", "model", "handoff", "message", "pause", "run_end")

    open: dict[str, _OpenCall] = msgspec.field(default_factory=dict)
    deadline: float | None = None
    """The earliest event time at which a call that has not been reported counts as hung."""

    def observe(self, step: ScoredStep) -> Signal | None:
        if not self.open and step.kind != "call_start":
            return None
        event, time = step.event, step.time
        key = event.call_id or f"{event.agent}\x1f{event.tool}"
        if step.kind == "call_start":
            limit = step.rules.hung_call_seconds
            if limit and time is not None and self._make_room():
                self.open[key] = _OpenCall(time + limit, time, step.index, event.agent, event.tool)
        elif step.kind in ("pause", "run_end"):
            self.open.clear()
        elif step.kind != "message":
            self.open.pop(key, None)
        self._find_deadline()
        return None if time is None else self.next_overdue(time)

    def is_open(self, start_event: int) -> bool:
        return any(call.event == start_event for call in self.open.values())

    def next_overdue(self, now: float) -> Signal | None:
        """Report the call that has been overdue longest, if any. Each call is reported once, by itself."""
        if self.deadline is None or now < self.deadline:
            return None
        key, call = min(self.open.items(), key=lambda entry: entry[1].deadline)
        self.open[key] = call._replace(deadline=math.inf)
        self._find_deadline()
        signal = describe(call.agent, call.tool, now - call.started, is_open=True)
        signal.evidence = [Evidence(call.event, call.agent, call.tool or "")]
        signal.first_event, signal.since = call.event, call.started
        return signal

    def _make_room(self) -> bool:
        """Only a call that has been reported gives way. The others have been open longer than a new one."""
        if len(self.open) >= _OPEN_CALLS:
            self.open.pop(next((key for key, call in self.open.items() if call.deadline == math.inf), ""), None)
        return len(self.open) < _OPEN_CALLS

    def _find_deadline(self) -> None:
        earliest = min(self.open.values()).deadline if self.open else math.inf
        self.deadline = None if earliest == math.inf else earliest


def describe(agent: str, tool: str | None, seconds: float, *, is_open: bool) -> Signal:
    facts = {
        "severity": "warning",
        "agents": sentences.named([agent]),
        "tool": tool,
        "count": 1,
        "callee": tool or "the model",
        "had": "has had" if is_open else "had",
        "wait": wording.duration(seconds),
    }
    return sentences.worded(HungCall.name, None, HungCall.name, facts)
