"""Add up what findings and incidents wasted, so that a run's total and the metrics count each token once."""

from __future__ import annotations

from mastwatch.engine.changes import Changes
from mastwatch.engine.incidents.incident import Cost
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding


def count_finding(changes: Changes, record: RunRecord, finding: Finding) -> None:
    """Count what a finding says was wasted, less what has been counted already for the same stretch of events."""
    first_event = finding.event if finding.first_event is None else finding.first_event
    if first_event > record.wasted_until:
        record.wasted_stretch, record.wasted_stretch_dollars = 0, 0.0
    counted = Cost(record.wasted_stretch, record.wasted_stretch_dollars)
    count_step(changes, record, finding.mode, _increase(counted, finding), finding.event)


def count_step(changes: Changes, record: RunRecord, mode: str | None, cost: Cost, event: int) -> None:
    """Add a cost to the run's latest wasted stretch, which now reaches to this event."""
    record.tokens_wasted += cost.tokens
    if record.dollars_wasted is not None:
        record.dollars_wasted += cost.dollars
    record.wasted_stretch += cost.tokens
    record.wasted_stretch_dollars += cost.dollars
    record.wasted_until = max(record.wasted_until, event)
    changes.wasted.append((record.service, mode, cost))


def count_across_runs(changes: Changes, finding: Finding, counted: Cost) -> None:
    """Count what many runs wasted together. It is no part of the total of the one run that shows the finding."""
    changes.wasted.append((finding.service, finding.mode, _increase(counted, finding)))


def _increase(counted: Cost, finding: Finding) -> Cost:
    tokens, dollars = finding.tokens_wasted, finding.dollars_wasted or 0.0
    return Cost(max(0, tokens - counted.tokens), max(0.0, dollars - counted.dollars))
