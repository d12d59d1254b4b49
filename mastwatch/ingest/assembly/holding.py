"""Hold observations briefly, to put them in order and to fill in missing content from one another."""

from __future__ import annotations

import math
from collections.abc import Callable

import msgspec

from mastwatch.bounded import Table
from mastwatch.ingest.assembly import duplicates
from mastwatch.ingest.assembly.channels import Channels
from mastwatch.ingest.assembly.logs import Logs
from mastwatch.ingest.observation import Observation

CONTENT_SECONDS = 2.0
"""How long a model span without content waits for it, when it is not known whether any will come."""
EXPECTED_CONTENT_SECONDS = 7.0
"""The same wait when content is known to come separately. It exceeds the SDK's default delay between exports."""
_MAX_SERVICES = 1000
_REMEMBER_SERVICE_SECONDS = 24 * 3600
_MAX_ANCESTORS = 32
_DUPLICATE_CANDIDATES = 4

Held = tuple[float, Observation]
"""An observation and when it arrived."""


class HoldingState(msgspec.Struct, array_like=True):
    lanes: dict[str, list[Held]]
    content_apart: list[tuple[str, tuple[float, bool]]]


def order(observed: Observation) -> tuple[float, bool]:
    return observed.end, observed.kind == "scope"


class Holding:
    def __init__(self, hold_seconds: float, logs: Logs, channels: Channels, wake: Callable[[float, str], None]) -> None:
        self._hold = hold_seconds
        self._logs = logs
        self._channels = channels
        self._wake = wake
        self._lanes: dict[str, list[Held]] = {}
        self._content_apart: Table[str, bool] = Table(_MAX_SERVICES, _REMEMBER_SERVICE_SECONDS)
        self.size = 0

    def add(self, observed: Observation, now: float) -> None:
        self._lanes.setdefault(observed.route, []).append((now, observed))
        self.size += 1

    def routes(self) -> list[str]:
        return list(self._lanes)

    def expect_content(self, service: str, now: float) -> None:
        self._content_apart.put(service, True, now)

    def take(self, route: str, now: float, *, everything: bool = False) -> list[Observation]:
        """Remove the route's observations whose wait is over, and all that ended before them."""
        lane = self._lanes.get(route)
        if lane is None:
            return []
        complete = set()
        for _, observed in lane:
            if observed.kind == "model" and not observed.has_content and self._logs.attach(observed):
                complete.add(observed.span)
        if not _one_after_another(lane):
            self._put_in_order(lane, now)
        count = len(lane) if everything else self._ready(route, lane, complete, now)
        ready = [observed for _, observed in lane[:count]]
        _inherit_names(ready, lane)
        for observed in ready:
            if observed.kind == "model" and not observed.session:
                self._logs.release(observed, now)
            elif observed.call_key:
                self._channels.complete(observed)
        del lane[:count]
        self.size -= count
        if not lane:
            del self._lanes[route]
        return ready

    def _put_in_order(self, lane: list[Held], now: float) -> None:
        self.size -= _drop_resent(lane)
        lane.sort(key=lambda held: order(held[1]))
        if models := [observed for _, observed in lane if observed.kind == "model" and not observed.session]:
            self._share_between_duplicates(models, now)
        _put_tools_after_their_model_call(lane)

    def _ready(self, route: str, lane: list[Held], complete: set[str], now: float) -> int:
        due = overdue = 0
        for position, (arrived, _) in enumerate(lane, 1):
            if arrived + self._hold <= now:
                due = position
            # Several senders can share a route, and one with a slow clock must not delay the others for ever.
            if arrived + self._hold + EXPECTED_CONTENT_SECONDS <= now:
                overdue = position
        for position in range(overdue, due):
            arrived, observed = lane[position]
            if observed.channel and self._channels.is_ahead(observed):
                expected = True
            elif observed.kind == "model" and not observed.has_content and observed.span not in complete:
                expected = observed.awaits_log or observed.events[0].service in self._content_apart
            else:
                continue
            deadline = arrived + (EXPECTED_CONTENT_SECONDS if expected else CONTENT_SECONDS)
            if deadline > now:
                self._wake(deadline, route)
                return position
        return due

    def _share_between_duplicates(self, models: list[Observation], now: float) -> None:
        """Let two reports of one model call fill in each other's gaps. The later one is dropped within its run."""
        nested = not {model.parent for model in models}.isdisjoint(model.span for model in models)
        if not nested and len({model.emitter for model in models}) < 2:
            return
        by_mark: dict[str, tuple[Observation, duplicates.Report]] = {}
        by_trace: dict[str, list[tuple[Observation, duplicates.Report]]] = {}
        for observed in models:
            report, marks = duplicates.model_report(observed), duplicates.marks(observed)
            neighbours = by_trace.setdefault(observed.trace, [])
            found = [by_mark[mark] for mark in marks if mark in by_mark and duplicates.nested(by_mark[mark][1], report)]
            found += [
                other for other in neighbours[-_DUPLICATE_CANDIDATES:] if duplicates.same_model_call(other[1], report)
            ]
            if found:
                earlier = found[0][0]
                if observed.has_content and not earlier.has_content:
                    self.expect_content(observed.events[0].service, now)
                duplicates.borrow(earlier, observed)
                duplicates.borrow(observed, earlier)
            else:
                neighbours.append((observed, report))
                by_mark.update(dict.fromkeys(marks, (observed, report)))

    def expire(self, now: float) -> None:
        self._content_apart.expire(now)

    def dump(self) -> HoldingState:
        return HoldingState(self._lanes, self._content_apart.dump())

    def load(self, state: HoldingState) -> None:
        self._lanes = state.lanes
        self._content_apart.load(state.content_apart)
        self.size = sum(map(len, self._lanes.values()))


def _one_after_another(lane: list[Held]) -> bool:
    """Whether the spans are in order, from one emitter and not overlapping. If so, none can duplicate another."""
    emitter, end = lane[0][1].emitter, -math.inf
    for _, observed in lane:
        if observed.start < end or observed.end <= end or observed.emitter != emitter:
            return False
        end = observed.end
    return True


def _drop_resent(lane: list[Held]) -> int:
    """Drop resent copies of spans, which would be mistaken for the original when merging. Return their number."""
    first: dict[tuple[str, str], Held] = {}
    for held in lane:
        first.setdefault((held[1].trace, held[1].span), held)
    resent = len(lane) - len(first)
    lane[:] = first.values()
    return resent


def _put_tools_after_their_model_call(lane: list[Held]) -> None:
    """Order each tool call after the model call that asked for it, whose span may end only after the tool has run."""
    next_model: dict[str, Observation] = {}
    for _, observed in reversed(lane):
        if observed.kind == "model":
            next_model[observed.parent] = next_model[observed.span] = observed
        elif observed.kind == "tool" and observed.parent:
            model = next_model.get(observed.parent)
            if model is not None and model.start < observed.start:
                observed.end = math.nextafter(model.end, math.inf)
    lane.sort(key=lambda held: order(held[1]))


def _inherit_names(ready: list[Observation], lane: list[Held]) -> None:
    """Name calls after the nearest agent span around them, where that has arrived."""
    spans = None
    for observed in ready:
        if observed.kind == "scope" or observed.events[0].agent:
            continue
        spans = spans or {held.span: held for _, held in lane}
        ancestor: Observation | None = observed
        for _ in range(_MAX_ANCESTORS):
            ancestor = ancestor and spans.get(ancestor.parent)
            if ancestor is None:
                break
            if ancestor.kind == "scope" and ancestor.events and ancestor.events[0].agent:
                observed.inherited_since = ancestor.start
                for event in observed.events:
                    event.agent = ancestor.events[0].agent
                break
