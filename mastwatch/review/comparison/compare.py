"""Compare two cohorts of a service: their failure rates, their cost, and what changed in their agents.

A cohort is all the runs of one service that have one release, or one tag.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from mastwatch.config.detection import DetectionConfig
from mastwatch.review.comparison import versions
from mastwatch.review.comparison.differences import AgentDifference, differences
from mastwatch.review.comparison.summarising import ALERTED, ANY_MODE, ISSUE, JUDGE_DECIDED, JUDGE_FOUND, MODE
from mastwatch.review.coverage import covered_modes
from mastwatch.review.statistics import Change, Mean, Share, change
from mastwatch.store import cohorts, issues
from mastwatch.store.cohorts import Cohort, CohortKind, CohortTotals, Moments
from mastwatch.taxonomy import MODES

MAX_ISSUES = 50

Unit = Literal["share", "steps", "dollars"]


class NoComparisonError(Exception):
    """No comparison can be made. The message tells the user why."""


@dataclass(frozen=True, slots=True)
class Row:
    """One measurement, such as an issue's rate, for both cohorts."""

    id: str
    label: str
    unit: Unit
    before: Share | Mean
    after: Share | Mean
    change: Change

    @property
    def significant(self) -> bool:
        return self.change.direction in ("higher", "lower")

    @property
    def never_found(self) -> bool:
        return (
            isinstance(self.before, Share) and isinstance(self.after, Share) and not self.before.hits + self.after.hits
        )


@dataclass(frozen=True, slots=True)
class Comparison:
    service: str
    by: CohortKind
    before: str
    after: str
    runs_before: int
    runs_after: int
    overall: list[Row]
    issues: list[Row]
    """Those whose rate changed most come first."""
    issues_left_out: int
    modes: list[Row]
    judged: list[Row]
    """The modes and the user's own questions, as shares of the judge's random sample."""
    agents: list[AgentDifference]


def known_cohorts(connection: sa.Connection, service: str, by: CohortKind) -> list[Cohort]:
    """Return the service's releases from the oldest to the newest, or its tags from the rarest to the commonest."""
    found = {cohort.name: cohort for cohort in cohorts.listing(connection, by, service)}
    if by == "tag":
        return sorted(found.values(), key=lambda cohort: (cohort.runs, cohort.name))
    return [found[name] for name in versions.in_order(list(found))]


def choose_sides(known: Collection[Cohort], by: CohortKind, before: str, after: str) -> tuple[str, str]:
    """Fill in a side that was left empty. By default the last two of the known cohorts are compared."""
    names = [cohort.name for cohort in known if cohort.name]

    def find(name: str) -> str:
        spelling = versions.known_spelling(name, names)
        if spelling is None:
            raise NoComparisonError(f"no stored run of this service has the {by} “{name}”")
        return spelling

    before, after = before and find(before), after and find(after)
    if len(names) < 2:
        raise NoComparisonError(f"this service has {'only one' if names else 'no'} {by}, and a comparison needs two")
    after = after or next(name for name in reversed(names) if name != before)
    before = before or versions.previous(after, names) or names[1]
    if before == after:
        raise NoComparisonError(f"choose two different {by}s")
    return before, after


def compare_stored(
    connection: sa.Connection,
    detection: DetectionConfig,
    service: str,
    by: CohortKind,
    sides: tuple[str, str],
    since: float,
) -> Comparison:
    totals = {name: cohorts.totals(connection, by, service, name, since) for name in sides}
    return compare(connection, detection, service, by, totals)


def compare(
    connection: sa.Connection,
    detection: DetectionConfig,
    service: str,
    by: CohortKind,
    sides: Mapping[str, CohortTotals],
) -> Comparison:
    """`sides` has the two cohorts' totals by name, the baseline first."""
    (name_before, before), (name_after, after) = sides.items()

    def rate(key: str, label: str, prefix: str = "") -> Row:
        shares = _share(before, prefix + key, before.runs), _share(after, prefix + key, after.runs)
        return Row(key, label, "share", *shares, change(*shares))

    def judged(key: str) -> Row:
        old, new = (
            _share(side, JUDGE_FOUND + key, side.failures.get(JUDGE_DECIDED + key, 0)) for side in (before, after)
        )
        return Row(key, _mode_label(key), "share", old, new, change(old, new))

    def seen(prefix: str) -> set[str]:
        return {key.removeprefix(prefix) for key in (*before.failures, *after.failures) if key.startswith(prefix)}

    listed = (issue for issue in issues.get_many(connection, seen(ISSUE)).values() if issue.state != "ignored")
    issue_rows = sorted((rate(issue.id, issue.title, ISSUE) for issue in listed), key=_most_changed_first)
    overall = [
        rate(ANY_MODE, "Runs with a failure mode"),
        rate(ALERTED, "Runs that raised an alert"),
        _mean_row("steps", "Steps per run", before.steps, after.steps),
        _mean_row("dollars", "Dollars per run", before.dollars, after.dollars),
    ]
    return Comparison(
        service,
        by,
        name_before,
        name_after,
        before.runs,
        after.runs,
        overall=overall,
        issues=issue_rows[:MAX_ISSUES],
        issues_left_out=max(0, len(issue_rows) - MAX_ISSUES),
        modes=[rate(mode, _mode_label(mode), MODE) for mode in sorted(seen(MODE) | covered_modes(detection, service))],
        judged=[judged(key) for key in sorted(seen(JUDGE_DECIDED))],
        agents=differences(connection, before.samples, after.samples),
    )


def _share(totals: CohortTotals, key: str, runs: int) -> Share:
    # A loop across runs is counted on one of its runs, and some of the others may be in another cohort.
    return Share(min(totals.failures.get(key, 0), runs), runs)


def _mean_row(unit: Unit, label: str, before: Moments, after: Moments) -> Row:
    old, new = (Mean.of(side.count, side.total, side.squares) for side in (before, after))
    return Row(unit, label, unit, old, new, change(old, new))


def _mode_label(key: str) -> str:
    return f"{key} {MODES[key].name}" if key in MODES else f"Your question {key}"


def _most_changed_first(row: Row) -> tuple[bool, float, str]:
    difference = row.change.difference
    return not row.significant, -abs(difference.value) if difference else 0.0, row.id
