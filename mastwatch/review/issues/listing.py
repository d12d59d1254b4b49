"""Issues as the API, the web pages and the command show them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding
from mastwatch.judge.cause import Cause
from mastwatch.review.cause import cause_of
from mastwatch.review.comparison.leads import Lead, lead_for, rates_by_release
from mastwatch.review.statistics import Share
from mastwatch.store import Store, findings, issues, runs
from mastwatch.store.issues import DAY, UNRESOLVED, Issue, IssueState, Occurrence

TREND_DAYS = 14
EXAMPLES = 8
RELEASES = 12

StateFilter = IssueState | Literal["unresolved", "all"]


@dataclass(frozen=True, slots=True)
class Example:
    occurrence: Occurrence
    run: RunRecord
    finding: Finding


@dataclass(frozen=True, slots=True)
class Details:
    releases: dict[str, Share]
    """The share of runs affected in the service's latest releases, the newest first."""
    examples: list[Example]
    """The costliest run, then the latest."""
    lead: Lead | None


def states_of(chosen: StateFilter) -> Sequence[IssueState]:
    return () if chosen == "all" else UNRESOLVED if chosen == "unresolved" else (chosen,)


def trends(connection: sa.Connection, listed: Sequence[Issue], now: float) -> dict[str, list[int]]:
    """Return each issue's new runs for each of the last days in UTC, ending today."""
    today = int(now // DAY)
    days = range(today - TREND_DAYS + 1, today + 1)
    counts = issues.runs_by_day(connection, [issue.id for issue in listed], days[0])
    return {issue.id: [counts[issue.id].get(day, 0) for day in days] for issue in listed}


def details(connection: sa.Connection, issue: Issue) -> Details:
    rates = rates_by_release(connection, issue)
    releases = dict(islice(reversed(rates.items()), RELEASES))
    chosen = issues.examples(connection, issue.id, EXAMPLES)
    records = {run.id: run for run in runs.get_many(connection, [one.run_id for one in chosen])}
    found = findings.get_many(connection, [one.finding_id for one in chosen])
    kept = (one for one in chosen if one.run_id in records and one.finding_id in found)
    examples = [Example(one, records[one.run_id], found[one.finding_id].finding) for one in kept]
    involved = {agent for example in examples for agent in example.finding.agents}
    return Details(releases, examples, lead_for(connection, issue, rates, involved))


def judged_cause(store: Store, examples: Sequence[Example]) -> tuple[Cause, str] | None:
    """Return the cause that the judge named for the first example that has one, and that run's id."""
    named = ((cause_of(store, example.run), example.run.id) for example in examples)
    return next(((cause, run_id) for cause, run_id in named if cause and cause.source == "judge"), None)
