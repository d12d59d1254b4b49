"""Whether a resolved issue has come back."""

from __future__ import annotations

from difflib import get_close_matches
from typing import NamedTuple

import sqlalchemy as sa

from mastwatch.review.comparison import derivation, versions
from mastwatch.store import cohorts, issues
from mastwatch.store.issues import Issue, Occurrence


class FixedIn(NamedTuple):
    release: str | None
    """`None` means that the issue is fixed as of now, in every release."""
    unfixed: list[str]
    """The releases that were seen before it."""
    hint: str | None = None


def fixed_in(connection: sa.Connection, service: str, typed: str | None) -> FixedIn:
    """Work out which release a person meant, and warn if the issue might otherwise never regress."""
    if not typed:
        return FixedIn(None, [])
    seen = [cohort.name for cohort in cohorts.listing(connection, "release", service)]
    if known := versions.known_spelling(typed, seen):
        return FixedIn(known, seen[: seen.index(known)])
    named = [name for name in seen if name and not name.startswith(derivation.PREFIX)]
    if seen and not named:
        hint = f"This service's runs name no release, so “{typed}” would never come. The issue is resolved as of now."
        return FixedIn(None, [], hint)
    hint = (
        f"No run has had the release “{typed}” yet. Until it comes, runs of earlier releases do not reopen the issue."
    )
    if versions.version_of(typed) is None and (close := get_close_matches(typed, named, n=1)):
        hint += f" Did you mean “{close[0]}”?"
    return FixedIn(typed, seen, hint)


def is_regression(issue: Issue, occurrence: Occurrence) -> bool:
    """Whether the issue has come back. A loop that began before the fix, or runs an older release, does not count."""
    if issue.resolved_at is None or occurrence.began <= issue.resolved_at:
        return False
    if issue.resolved_in is None:
        return True
    older = versions.is_older(occurrence.release, issue.resolved_in)
    return occurrence.release not in issue.unfixed_releases if older is None else not older


def regress(issue: Issue, occurrence: Occurrence) -> None:
    issue.state, issue.state_changed = "regressed", occurrence.began
    issue.example_run, issue.release = occurrence.run_id, occurrence.release


def reconsider(connection: sa.Connection, issue: Issue) -> None:
    """Check a regressed issue after it has lost an occurrence, and resolve it again if no regression remains."""
    assert issue.resolved_at is not None
    candidates = issues.first_in_each_release(connection, issue.id, issue.resolved_at)
    if first := next((one for one in candidates if is_regression(issue, one)), None):
        regress(issue, first)
    else:
        issue.state, issue.state_changed = "resolved", issue.resolved_at
