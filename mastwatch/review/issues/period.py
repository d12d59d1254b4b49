"""What each issue cost in one period or release. A stored issue's own totals cover all of its runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from mastwatch.review.issues.grouping import Found, issues_in
from mastwatch.review.issues.titles import title
from mastwatch.review.totals import plus
from mastwatch.store import Store, findings, issues, overrides, runs, summaries
from mastwatch.store.database import chunks
from mastwatch.store.issues import IssueState, estimate_dollars
from mastwatch.store.summaries import Scope


@dataclass(slots=True)
class IssueCost:
    worst: Found
    """The occurrence that wasted the most tokens, which is shown as the example."""
    title: str
    state: IssueState = "open"
    runs: int = 0
    users: set[str] = field(default_factory=set)
    tokens: int = 0
    dollars: float | None = None
    unpriced_tokens: int = 0

    @property
    def dollars_estimate(self) -> float | None:
        return estimate_dollars(self.dollars, self.unpriced_tokens)

    @property
    def rank(self) -> tuple[float, int, int]:
        return self.dollars_estimate or self.dollars or 0.0, self.tokens, self.runs

    def add(self, found: Found) -> None:
        occurrence = found.occurrence
        self.runs += occurrence.runs
        self.tokens += occurrence.tokens_wasted
        self.unpriced_tokens += occurrence.unpriced_tokens
        if occurrence.user_id:
            self.users.add(occurrence.user_id)
        self.dollars = plus(self.dollars, occurrence.dollars)
        if occurrence.tokens_wasted > self.worst.occurrence.tokens_wasted:
            self.worst = found


def costliest(store: Store, scope: Scope) -> dict[str, IssueCost]:
    """Return the issues of the runs in scope by id, the costliest first."""
    costs: dict[str, IssueCost] = {}
    with store.read() as connection:
        run_ids = summaries.failing_runs(connection, scope)
        dismissed = overrides.dismissed_issues(connection)
    for chunk in chunks(run_ids):
        # No connection is held during the work: PostgreSQL would end a transaction that sat idle.
        with store.read() as connection:
            records, failures = list(runs.get_many(connection, chunk)), findings.failures(connection, chunk)
        in_chunk = (found for record in records for found in issues_in(record, failures[record.id], dismissed))
        for found in (found for found in in_chunk if not found.excused):
            costs.setdefault(found.occurrence.issue_id, IssueCost(found, title(found.finding))).add(found)
    with store.read() as connection:
        for issue in issues.get_many(connection, costs).values():
            costs[issue.id].title, costs[issue.id].state = issue.title, issue.state
    return dict(sorted(costs.items(), key=lambda item: item[1].rank, reverse=True))
