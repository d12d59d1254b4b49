"""The comparisons in the report. They add up a period's own runs, because the stored totals cover only whole days."""

from __future__ import annotations

from collections import defaultdict

from mastwatch.config.detection import DetectionConfig
from mastwatch.review.comparison import presentation
from mastwatch.review.comparison.compare import compare
from mastwatch.review.section import Section
from mastwatch.store import Store, cohorts, ungrouped
from mastwatch.store.cohorts import CohortKind, CohortTotals
from mastwatch.store.summaries import Scope


def comparison_sections(
    store: Store, detection: DetectionConfig, by: CohortKind, sides: dict[str, Scope], *, with_modes: bool
) -> list[Section]:
    """`sides` has each cohort's period by name, the baseline first. Each service that has both is compared."""
    before, after = (_totals_by_service(store, by, name, scope) for name, scope in sides.items())
    sections = []
    for service in sorted(before.keys() & after.keys()):
        totals = dict(zip(sides, (before[service], after[service]), strict=True))
        with store.read() as connection:
            comparison = compare(connection, detection, service, by, totals)
        sections += presentation.sections(comparison, with_modes=with_modes)
    with store.read() as connection:
        if ungrouped.has_backlog(connection):
            note = "`mastwatch serve` has not yet counted all the runs from before the upgrade."
            return [*sections, Section("The comparison is incomplete", [note])]
    names = " and ".join(sides)
    return sections or [Section("Comparison", [f"No service has runs of both {by}s, {names}, in this period."])]


def _totals_by_service(store: Store, by: CohortKind, name: str, scope: Scope) -> dict[str, CohortTotals]:
    totals: dict[str, CohortTotals] = defaultdict(CohortTotals)
    with store.read() as connection:
        for run in cohorts.summaries_in_period(connection, scope.service, scope.since, scope.until):
            if name in (run.tags if by == "tag" else (run.release,)):
                totals[run.service].add(run)
    return totals
