"""An engine and a fleet in one process, for runs that were recorded."""

from __future__ import annotations

import logging
from collections import deque

from mastwatch.config.detection import DetectionConfig
from mastwatch.engine.core import Engine
from mastwatch.engine.fleet import baselines
from mastwatch.engine.fleet.core import Consult, Fleet
from mastwatch.engine.fleet.recorder import FleetRecorder
from mastwatch.events import Event, run_id
from mastwatch.findings import Finding

logger = logging.getLogger("mastwatch")

# Enough to keep several calls to the model going at once, without holding much of a large file in memory.
_MOST_HELD_RUNS, _MOST_HELD_EVENTS = 32, 20_000


class Recorded:
    """Call `feed` for each event, and `finish` when the runs that it has seen will get no more.

    With `consult`, a run that needs a second opinion is held until it has one, as if the model answered at once.
    Other runs go on meanwhile, so that their requests can be answered together.
    """

    def __init__(self, config: DetectionConfig, consult: Consult | None = None) -> None:
        self._recorder = FleetRecorder()
        self._fleet = Fleet()
        self._raised: set[str] = set()
        self._consult = consult
        self._held: dict[str, deque[Event]] = {}
        self._events_held = 0
        self.engine = Engine(config, recorder=self._recorder, second_opinion=consult is not None)

    def feed(self, event: Event) -> list[Finding]:
        """Return the new findings, which may include those of runs that were held."""
        if self._consult is None:
            return self.engine.feed(event)
        key = run_id(event.service, event.run, event.execution)
        # A turn of a conversation inherits from the turn before, which must therefore be analysed first.
        findings = self._release_all() if self._follows_a_held_run(key, event) else []
        if key in self._held:
            self._held[key].append(event)
            self._events_held += 1
        else:
            findings += self._advance(key, deque([event]))
        while len(self._held) >= _MOST_HELD_RUNS or self._events_held >= _MOST_HELD_EVENTS:
            findings += self._release()
        return findings

    def finish(self) -> list[Finding]:
        """Return the findings of the runs that were still held, and those across runs that are new.

        Baselines are left out: what was recorded is any sample of runs, and says nothing of what is usual.
        """
        findings = self._release_all()
        for run in self.engine.runs.values():
            self.engine.close(run, run.record.last_arrival)
        records, _ = self._recorder.take()
        found = self._fleet.read(records, self.engine.config, _skip, self._consult)
        new = [each for each in found if each.detector != baselines.NAME and each.id not in self._raised]
        self._raised.update(each.id for each in new)
        return findings + new

    def _follows_a_held_run(self, key: str, event: Event) -> bool:
        if not event.conversation or key in self._held:
            return False
        return any(self.engine.runs[held].record.conversation == event.conversation for held in self._held)

    def _advance(self, key: str, events: deque[Event]) -> list[Finding]:
        """Feed the run's events until one of them needs a second opinion, and hold the rest."""
        findings = []
        requests_before = len(self.engine.requests)
        while events and len(self.engine.requests) == requests_before:
            findings += self.engine.feed(events.popleft())
        if len(self.engine.requests) > requests_before:
            self._held[key] = events
            self._events_held += len(events)
        return findings

    def _release(self) -> list[Finding]:
        """Get the opinions that the held runs wait for, and let each run go on until it needs another."""
        assert self._consult is not None
        findings = []
        for opinion in self._consult(self.engine.take_requests()):
            now = self.engine.runs[opinion.request.run_id].record.last_arrival
            findings += self.engine.take_opinion(opinion, now)[1]
        held, self._held, self._events_held = self._held, {}, 0
        for key, events in held.items():
            findings += self._advance(key, events)
        return findings

    def _release_all(self) -> list[Finding]:
        findings = []
        while self._held:
            findings += self._release()
        return findings


def _skip(error: Exception) -> None:
    logger.error("a run could not be compared with the others", exc_info=error)
