"""What a period's runs cost, and how often they were nudged or stopped."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mastwatch.engine.record import RunRecord


@dataclass(slots=True)
class Totals:
    """A sum of dollars is `None` where no run has one."""

    tokens: int = 0
    tokens_wasted: int = 0
    dollars: float | None = None
    dollars_wasted: float | None = None
    unpriced_calls: int = 0
    nudges: int = 0
    recoveries: int = 0
    dollars_saved: float | None = None
    stopped_by_guard: int = 0
    stopped_by_operator: int = 0
    paused: int = 0


def add_up(runs: Iterable[RunRecord]) -> Totals:
    totals = Totals()
    for run in runs:
        totals.tokens += run.input_tokens + run.output_tokens
        totals.tokens_wasted += run.tokens_wasted
        totals.dollars = plus(totals.dollars, run.dollars)
        totals.dollars_wasted = plus(totals.dollars_wasted, run.dollars_wasted)
        # A loop across runs is stored with one of its runs, but is not included in that run's own waste, so add it
        # here.
        for incident in run.incidents_kept:
            if incident.runs:
                totals.tokens_wasted += incident.tokens
                totals.dollars_wasted = plus(totals.dollars_wasted, incident.dollars)
        totals.unpriced_calls += run.unpriced_calls
        totals.nudges += run.nudges
        totals.recoveries += run.recoveries
        totals.dollars_saved = plus(totals.dollars_saved, run.dollars_saved)
        totals.stopped_by_guard += run.stopped_by == "guard"
        totals.stopped_by_operator += run.stopped_by == "operator"
        totals.paused += run.state == "paused"
    return totals


def plus(total: float | None, dollars: float | None) -> float | None:
    return total if dollars is None else (total or 0.0) + dollars
