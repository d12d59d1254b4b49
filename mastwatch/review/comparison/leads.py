"""For one issue: its rate in each release, and what changed in the release in which it appeared, rose or came back."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import sqlalchemy as sa

from mastwatch.review.comparison import versions
from mastwatch.review.comparison.compare import known_cohorts
from mastwatch.review.comparison.differences import AgentDifference, differences
from mastwatch.review.statistics import Change, Share, change
from mastwatch.store import cohorts, issues
from mastwatch.store.issues import Issue

Reason = Literal["appeared", "rose", "regressed"]


@dataclass(frozen=True, slots=True)
class Lead:
    """What changed in the release in which an issue appeared, rose or came back.

    This suggests a cause and does not prove one, because the code, the traffic and the tools' data may have changed
    too.
    """

    reason: Reason
    before: str
    after: str
    rate_before: Share
    rate_after: Share
    change: Change
    agents: list[AgentDifference]


def rates_by_release(connection: sa.Connection, issue: Issue) -> dict[str, Share]:
    """Return the share of each release's runs that have the issue, from the oldest release to the newest."""
    affected = issues.runs_by_release(connection, issue.id)
    return {
        # A loop across runs is counted on one of its runs, and some of the others may be of another release.
        release.name: Share(min(affected.get(release.name, 0), release.runs), release.runs)
        for release in known_cohorts(connection, issue.service, "release")
    }


def lead_for(connection: sa.Connection, issue: Issue, rates: Mapping[str, Share], involved: Set[str]) -> Lead | None:
    """Return the release to suspect, or `None` if the issue's rate has been steady since the oldest stored release.

    The agents that are `involved` in the issue come first.
    """
    names = [name for name in rates if name]
    chosen = _turning_point(issue, names, rates)
    if chosen is None or (before := versions.previous(chosen[1], names)) is None:
        return None
    reason, after = chosen
    old, new = (cohorts.totals(connection, "release", issue.service, name).samples for name in (before, after))
    shares = rates[before], rates[after]
    agents = sorted(differences(connection, old, new), key=lambda difference: involved.isdisjoint(difference.agents))
    return Lead(reason, before, after, *shares, change(*shares), agents)


def _turning_point(issue: Issue, names: list[str], rates: Mapping[str, Share]) -> tuple[Reason, str] | None:
    if issue.state == "regressed" and issue.release in names:
        return "regressed", issue.release
    # If the issue first appeared in runs with no release, there is no earlier release to compare with.
    first = next((name for name, rate in rates.items() if rate.hits), None)
    rises = [after for before, after in pairwise(names) if change(rates[before], rates[after]).direction == "higher"]
    if rises and rises[-1] != first:
        return "rose", rises[-1]
    return ("appeared", first) if first else None
