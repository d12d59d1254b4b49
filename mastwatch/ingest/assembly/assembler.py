"""Turn observations into each run's events, in order and without duplicates. It does no I/O, and time is passed in."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Set
from typing import Literal

import msgspec

from mastwatch.events import Event, stable_id
from mastwatch.ingest.assembly.channels import Channels, ChannelsState
from mastwatch.ingest.assembly.claims import Claims, ClaimsState
from mastwatch.ingest.assembly.holding import Holding, HoldingState, order
from mastwatch.ingest.assembly.joining import Joiner, JoiningState
from mastwatch.ingest.assembly.logs import WAIT_SECONDS, Logs, LogsState
from mastwatch.ingest.assembly.run import Output
from mastwatch.ingest.observation import Observation

RESULT_SECONDS = 30.0
"""How long a tool span without a result waits for the next model input to show it."""
_MAX_HELD = 500_000
"""With more observations held than this, all waiting ends early, which may lose their order and late content."""
_VERSION = 1

_Timer = tuple[float, Literal["routes", "logs", "results"], list[str], float]
"""A timer: when it is due, its kind, its keys, and for `results` the event time up to which to stop waiting."""


class _State(msgspec.Struct):
    timers: list[_Timer]
    ready: list[Event]
    clock: float
    holding: HoldingState
    logs: LogsState
    claims: ClaimsState
    joining: JoiningState
    channels: ChannelsState = msgspec.field(default_factory=ChannelsState)


class _Checkpoint(msgspec.Struct):
    version: int = 0
    state: msgspec.Raw = msgspec.Raw()


class Assembler:
    """Assembles runs deterministically.

    Each timer is processed as of the time that it was due, whenever the caller gets to it. The events therefore depend
    only on the observations and their arrival times, and a replay after a crash gives the same ones.
    """

    def __init__(self, hold_seconds: float, max_runs: int, forget_seconds: float) -> None:
        self._hold = hold_seconds
        self._clock = 0.0
        self._timers: list[_Timer] = []
        self._out = Output()
        self._logs = Logs()
        self._claims = Claims()
        self._channels = Channels()
        self._holding = Holding(hold_seconds, self._logs, self._channels, self._wake)
        self._joiner = Joiner(max_runs, forget_seconds)

    def add(self, observations: Iterable[Observation], now: float) -> None:
        """Add observations that arrived at `now`. The assembler may modify their events."""
        self._advance(math.nextafter(now, -math.inf))
        self._expire(now)
        self._clock = now
        routes: dict[str, None] = {}
        whole_logs = []
        for observed in observations:
            kind = observed.kind
            if kind == "hook":
                self._out.events += observed.events
                for event in observed.events:
                    self._claims.add_hook_call(event, now)
            elif kind == "log":
                routes.update(dict.fromkeys(self._add_log(observed, now)))
                if observed.part == "whole":
                    whole_logs.append(observed.span)
            elif kind in ("hook_claim", "runtime_claim"):
                self._claims.add(observed, now)
            else:
                if observed.channel:
                    self._channels.add(observed, now)
                if kind != "tool_detail":
                    self._holding.add(observed, now)
                    routes[observed.route] = None
        if routes:
            heapq.heappush(self._timers, (now + self._hold, "routes", list(routes), 0.0))
        if whole_logs:
            heapq.heappush(self._timers, (now + WAIT_SECONDS, "logs", whole_logs, 0.0))
        if self._holding.size > _MAX_HELD:
            self._assemble(self._holding.routes(), now, everything=True)

    def release(self, now: float) -> list[Event]:
        """Return the events whose wait is over, in order within each run."""
        self._advance(now)
        events, self._out.events = self._out.events, []
        return events

    def drain(self) -> list[Event]:
        """Return every event still held, because no more input will come."""
        ready = self._take(self._holding.routes(), self._clock, everything=True)
        ready += [call for span in self._logs.waiting() for call in self._logs.unclaimed(span)]
        self._join(ready, self._clock)
        for run in self._joiner.runs.values():
            run.flush(self._out, math.inf)
        self._timers.clear()
        return self.release(self._clock)

    def take_blind_spots(self) -> Counter[str]:
        counts, self._out.blind_spots = self._out.blind_spots, Counter()
        return counts

    def dump(self, deleted_runs: Set[str] = frozenset()) -> bytes:
        """Return a checkpoint, without `deleted_runs`, whose open calls and names must not be stored again."""
        deleted = self._joiner.keys_of(deleted_runs) if deleted_runs else set()
        parts = self._holding.dump(), self._logs.dump(), self._claims.dump(), self._joiner.dump(deleted)
        state = _State(self._timers, self._out.events, self._clock, *parts, self._channels.dump(deleted))
        return msgspec.msgpack.encode({"version": _VERSION, "state": state})

    def load(self, data: bytes) -> None:
        """Restore a checkpoint. Raises ValueError, and changes nothing, if it is damaged or of another version."""
        checkpoint = msgspec.msgpack.decode(data, type=_Checkpoint)
        if checkpoint.version != _VERSION:
            raise ValueError(f"the assembler's checkpoint has version {checkpoint.version}, not {_VERSION}")
        state = msgspec.msgpack.decode(checkpoint.state, type=_State)
        self._timers, self._out.events, self._clock = state.timers, state.ready, state.clock
        self._holding.load(state.holding)
        self._logs.load(state.logs)
        self._claims.load(state.claims)
        self._joiner.load(state.joining)
        self._channels.load(state.channels)

    def _wake(self, due: float, route: str) -> None:
        heapq.heappush(self._timers, (due, "routes", [route], 0.0))

    def _add_log(self, record: Observation, now: float) -> list[str]:
        """Keep a log record, and return the routes on which its span may be waiting."""
        service = record.events[0].service if record.events and record.part != "input" else None
        if record.has_content and service is not None:
            self._holding.expect_content(service, now)
        if not self._logs.add(record, now):
            self._out.blind_spots["late"] += 1
        return [record.route] if service is None else [record.route, stable_id(service)]

    def _advance(self, until: float) -> None:
        timers = self._timers
        while timers and timers[0][0] <= until:
            now, what, keys, event_time = heapq.heappop(timers)
            # Requests that arrived together are put in order together.
            while what == "routes" and timers and timers[0][:2] == (now, what):
                keys = keys + heapq.heappop(timers)[2]
            self._expire(now)
            if what == "routes":
                self._assemble(dict.fromkeys(keys), now)
            elif what == "logs":
                self._join([call for span in keys for call in self._logs.unclaimed(span)], now)
            elif run := self._joiner.runs.get(keys[0]):
                run.flush(self._out, event_time)

    def _expire(self, now: float) -> None:
        self._joiner.expire(now)
        self._claims.expire(now)
        self._logs.expire(now)
        self._channels.expire(now)
        self._holding.expire(now)

    def _assemble(self, routes: Iterable[str], now: float, *, everything: bool = False) -> None:
        self._join(self._take(routes, now, everything=everything), now)

    def _take(self, routes: Iterable[str], now: float, *, everything: bool) -> list[Observation]:
        return [observed for route in routes for observed in self._holding.take(route, now, everything=everything)]

    def _join(self, ready: list[Observation], now: float) -> None:
        ready.sort(key=order)
        claims = self._claims if self._claims else None
        if claims:
            for observed in ready:
                claims.match_calls(observed, now)
        for observed in ready:
            if observed.kind == "scope":
                self._joiner.add_scope(observed, self._out)
            elif not (claims and claims.by_runtime(observed)):
                muted = bool(claims and claims.by_hook(observed))
                if claims and not muted and claims.inside_hook_call(observed):
                    continue
                run = self._joiner.add_call(observed, now, self._out, muted=muted)
                if run and run.calls and observed.kind == "tool" and any(call.ran for call in run.calls):
                    heapq.heappush(self._timers, (now + RESULT_SECONDS, "results", [run.key], observed.end))
