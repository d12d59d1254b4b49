"""Run stored events through the engine again, to see what other settings would have paged. Writes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from mastwatch.config.detection import DetectionConfig
from mastwatch.engine.fleet.core import Consult
from mastwatch.engine.fleet.recorded import Recorded
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding
from mastwatch.store import Store, events, findings, summaries
from mastwatch.store.findings import Feedback
from mastwatch.store.summaries import JUDGE, Scope

# Only a run that has relapsed this often has more.
PAGES_PER_RUN = 1_000

Outcome = Literal["page", "shadow", "quiet"]


@dataclass(frozen=True, slots=True)
class Replayed:
    run: RunRecord
    before: Finding | None
    """The run's first page as it was stored, a sent one before any in shadow."""
    feedback: Feedback | None
    after: Finding | None
    complete: bool
    """False if retention took some of the events. Such a run is not replayed."""


def outcome(page: Finding | None) -> Outcome:
    """Silences come and go and are not replayed, so a silenced page counts as a page."""
    if page is None:
        return "quiet"
    return "shadow" if page.muted == "shadow" else "page"


def replay_runs(
    store: Store, scope: Scope, detection: DetectionConfig, consult: Consult | None = None
) -> Iterator[Replayed]:
    """Yield the runs in scope, oldest first. Only one run's detectors are in memory at a time."""
    recorded = Recorded(detection, consult)
    for run in summaries.records(store, scope):
        marked = {}
        if run.incidents:
            with store.read() as connection:
                stored = findings.search(connection, limit=PAGES_PER_RUN, run_id=run.id, severity="page")
            # A live run may have gone on since its record was read.
            marked = {row.finding.id: row for row in stored if row.finding.event < run.events}
        # A page from a model that is not being asked again would always look like one that was lost.
        before = _first_page(row.finding for row in marked.values() if consult or not row.finding.reasoning)
        pages = _feed(recorded, store, run)
        recorded.engine.forget(run.id)
        feedback = marked[before.id].feedback if before else None
        yield Replayed(run, before, feedback, _first_page(pages or ()), complete=pages is not None)


def _feed(recorded: Recorded, store: Store, run: RunRecord) -> list[Finding] | None:
    """Return the run's pages, or `None` if any of its events is gone."""
    pages = []
    fed = 0
    for index, event in islice(events.stream(store, run.id), run.events):
        if index != fed:
            break
        fed += 1
        pages += [finding for finding in recorded.feed(event) if finding.severity == "page"]
    pages += [finding for finding in recorded.finish() if finding.severity == "page"]
    return pages if fed == run.events else None


def _first_page(pages: Iterable[Finding]) -> Finding | None:
    by_rules = (page for page in pages if page.detector != JUDGE and page.muted != "ended")
    return min(by_rules, key=lambda page: (page.muted == "shadow", page.event), default=None)
