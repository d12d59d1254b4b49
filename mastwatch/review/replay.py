"""Run stored events through the engine again, to see which alerts other settings would raise. This writes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import msgspec

from mastwatch.config.detection import DetectionConfig
from mastwatch.engine.fleet.core import Consult
from mastwatch.engine.fleet.recorded import Recorded
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.store import Store, events, findings, summaries
from mastwatch.store.findings import Feedback
from mastwatch.store.summaries import JUDGE, Scope

# The most findings of severity `page` that are read for one run. Only a run that keeps relapsing has more.
PAGES_PER_RUN = 1_000

Outcome = Literal["page", "shadow", "quiet"]
IndexedEvents = Iterable[tuple[int, Event]]


class Recording(msgspec.Struct):
    """What a replay needs to know of a stored run, besides its events."""

    id: str
    name: str
    events: int
    pages: list[Finding]
    feedback: dict[str, Feedback | None]
    """The feedback on each finding in `pages`, by its id."""


class RecordingsPart(msgspec.Struct):
    """One response of the service to a remote replay: some runs, each with its first events."""

    runs: list[tuple[Recording, list[tuple[int, Event]]]] = []
    next_since: float | None = None


class EventsPart(msgspec.Struct):
    events: list[tuple[int, Event]]


@dataclass(frozen=True, slots=True)
class Replayed:
    run: Recording
    before: Finding | None
    """The run's first stored alert. One that was sent is preferred to one raised in shadow mode."""
    feedback: Feedback | None
    after: Finding | None
    complete: bool
    """False if retention removed some of the events. Such a run is not replayed."""


def outcome(page: Finding | None) -> Outcome:
    """Silences are temporary and are not replayed, so a silenced alert counts as sent."""
    if page is None:
        return "quiet"
    return "shadow" if page.muted == "shadow" else "page"


def recording_of(store: Store, run: RunRecord) -> Recording:
    stored = []
    if run.incidents:
        with store.read() as connection:
            stored = findings.search(connection, limit=PAGES_PER_RUN, run_id=run.id, severity="page")
    # A live run may have gone on since its record was read.
    pages = [row.finding for row in stored if row.finding.event < run.events]
    return Recording(run.id, run.name, run.events, pages, {row.finding.id: row.feedback for row in stored})


def replay_runs(
    store: Store, scope: Scope, detection: DetectionConfig, consult: Consult | None = None
) -> Iterator[Replayed]:
    """Yield the store's runs in scope, oldest first."""
    runs = summaries.records(store, scope)
    return replay(((recording_of(store, run), events.stream(store, run.id)) for run in runs), detection, consult)


def replay(
    runs: Iterable[tuple[Recording, IndexedEvents]], detection: DetectionConfig, consult: Consult | None = None
) -> Iterator[Replayed]:
    """The runs must come oldest first. Only one run's detectors are in memory at a time."""
    recorded = Recorded(detection, consult)
    for run, stored in runs:
        # If the model is not asked again, its stored alerts cannot recur. Leave them out, or they would all look lost.
        before = _first_page(page for page in run.pages if consult or not page.reasoning)
        pages = _feed(recorded, run, stored)
        recorded.engine.forget(run.id)
        feedback = run.feedback[before.id] if before else None
        yield Replayed(run, before, feedback, _first_page(pages or ()), complete=pages is not None)


def _feed(recorded: Recorded, run: Recording, stored: IndexedEvents) -> list[Finding] | None:
    """Return the run's findings of severity `page`, or `None` if any of its events has been deleted."""
    pages = []
    fed = 0
    for index, event in islice(stored, run.events):
        if index != fed:
            break
        fed += 1
        pages += [finding for finding in recorded.feed(event) if finding.severity == "page"]
    pages += [finding for finding in recorded.finish() if finding.severity == "page"]
    return pages if fed == run.events else None


def _first_page(pages: Iterable[Finding]) -> Finding | None:
    by_rules = (page for page in pages if page.detector != JUDGE and page.muted != "ended")
    return min(by_rules, key=lambda page: (page.muted == "shadow", page.event), default=None)
