"""Each mode's rate. Rules see every run and the judge a sample, so the two are never added up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from mastwatch.config.detection import DetectionConfig
from mastwatch.judge.records import JudgeRecords
from mastwatch.review.coverage import covered_modes
from mastwatch.review.issues.grouping import issues_in
from mastwatch.review.questions import question_rates
from mastwatch.review.statistics import Share
from mastwatch.store import Store, findings, runs, summaries
from mastwatch.store.database import chunks
from mastwatch.store.summaries import Modes, Scope


@dataclass(frozen=True, slots=True)
class Rates:
    runs: int
    paged: int
    mode_sets: Counter[Modes]
    rules: dict[str, Share]
    """Each mode's share of all runs. A mode that no rule looks for is absent."""
    judge: dict[str, Share]
    """Each mode's share of the sampled runs that the judge decided on. A mode with no such run is absent."""
    questions: dict[str, Share]
    """The same for the user's own questions, by name."""

    @property
    def failing(self) -> Share:
        """The runs in which a rule found any mode."""
        return Share(self.mode_sets.total(), self.runs)


def measure(store: Store, scope: Scope, detection: DetectionConfig) -> Rates:
    with store.read() as connection:
        mode_sets = summaries.rule_modes(connection, scope)
        mode_sets.update(
            filter(None, _modes_not_marked_wrong(connection, summaries.runs_marked_wrong(connection, scope)))
        )
        paged = summaries.paged_count(connection, scope)
        # Runs can be added or deleted between the queries, and a share must never exceed 100%.
        total = max(summaries.run_count(connection, scope), mode_sets.total(), paged)
    affected = Counter(dict.fromkeys(covered_modes(detection, scope.service), 0))
    for modes, count in mode_sets.items():
        affected.update(dict.fromkeys(modes, count))

    found: Counter[str] = Counter()
    decided: Counter[str] = Counter()
    for rate in JudgeRecords(store).rates(scope.since, scope.until, scope.service, scope.release):
        found[rate.mode] += rate.affected
        decided[rate.mode] += rate.decided
    return Rates(
        total,
        paged,
        mode_sets,
        rules={mode: Share(count, total) for mode, count in affected.items()},
        judge={mode: Share(found[mode], count) for mode, count in decided.items() if count},
        questions=question_rates(store, scope),
    )


def _modes_not_marked_wrong(connection: sa.Connection, run_ids: Sequence[str]) -> Iterator[Modes]:
    """Yield each run's modes without the findings that were marked wrong, by the same rule as its issues follow."""
    for chunk in chunks(run_ids):
        failures = findings.failures(connection, chunk)
        for run in runs.get_many(connection, chunk):
            standing = (finding for issue in issues_in(run, failures[run.id]) for finding in issue.findings)
            yield summaries.modes_found_by_rules(standing)
