"""Keep issues up to date with their runs, and with what people decide about them."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Literal

import sqlalchemy as sa

from mastwatch.alerts.notifier import Notifier
from mastwatch.review.comparison.summarising import read_setups, summarise
from mastwatch.review.issues import regression
from mastwatch.review.issues.grouping import Found, issues_in
from mastwatch.review.issues.titles import title
from mastwatch.store import Store, findings, issues, overrides, runs, ungrouped, words
from mastwatch.store.issues import Issue

# Each transaction is this small so that ingest never waits long behind it.
RUNS_PER_STEP = 100
YIELD_SECONDS = 0.02
GROUPING_SECONDS = 2.0

Decision = Literal["open", "resolved", "ignored"]
Announce = Callable[[sa.Connection, Sequence[Issue], float], None]


def group_waiting(store: Store, notifier: Notifier, clock: Callable[[], float]) -> None:
    """Group all the runs that are waiting. The service calls this periodically."""
    while group_some(store, clock(), notifier.announce_issues):
        time.sleep(YIELD_SECONDS)


def group_some(store: Store, now: float, announce: Announce) -> bool:
    """Group and summarise the runs that have waited longest, and return whether more may be waiting.

    `announce` is called with the issues that are new or have come back. That happens in the same transaction, so each
    issue is announced exactly once.
    """
    with store.read() as connection:
        waiting = ungrouped.oldest(connection, RUNS_PER_STEP)
    if not waiting:
        return False
    # These runs were queued by an upgrade. They are indexed again, and their issues are not announced as new.
    backlog = {entry.run_id for entry in waiting if entry.backlog}
    setups = read_setups(store, list({entry.run_id for entry in waiting}))
    with store.write() as connection:
        issues.lock(connection)
        run_ids = list(dict.fromkeys(entry.run_id for entry in ungrouped.take(connection, waiting)))
        records = list(runs.get_many(connection, run_ids))
        words.add(connection, {r.id: words.to_index(r) for r in records if r.id in backlog})
        failures = findings.failures(connection, run_ids)
        dismissed = overrides.dismissed_issues(connection) if failures else {}
        by_run = {
            run.id: list(issues_in(run, failures[run.id], dismissed)) if run.id in failures else [] for run in records
        }
        releases = summarise(connection, run_ids, records, setups, by_run)
        found = [
            one._replace(occurrence=replace(one.occurrence, release=releases[run_id]))
            for run_id, in_run in by_run.items()
            for one in in_run
            if not one.excused
        ]
        news = _update(connection, run_ids, by_run.keys(), found, now)
        if news := [issue for issue in news if issue.example_run not in backlog]:
            announce(connection, news, now)
    return len(waiting) == RUNS_PER_STEP


def _update(
    connection: sa.Connection, run_ids: Sequence[str], still_stored: Collection[str], found: Sequence[Found], now: float
) -> list[Issue]:
    before, after = set(issues.occurrences_in(connection, run_ids)), {one.occurrence for one in found}
    if before == after:
        return []
    issues.replace_occurrences(connection, before - after, after - before)
    touched = issues.get_many(connection, {occurrence.issue_id for occurrence in before ^ after})
    was_listed = {key for key, issue in touched.items() if issue.state != "resolved"}
    for one in sorted(found, key=lambda one: one.occurrence.began):
        if one.occurrence not in before:
            key = one.occurrence.issue_id
            touched[key] = _with(touched.get(key), one, now)
    # An issue stays regressed when the run that showed it is deleted. It is reconsidered only if that run is still
    # stored and turns out not to be a regression, as when its alert is marked wrong.
    beginnings = {(one.run_id, one.issue_id, one.began, one.release) for one in after}
    for old in before - after:
        issue = touched.get(old.issue_id)
        withdrawn = old.run_id in still_stored and (old.run_id, old.issue_id, old.began, old.release) not in beginnings
        if withdrawn and issue and issue.state == "regressed" and issue.example_run == old.run_id:
            regression.reconsider(connection, issue)
    users_before, users_after = ({(o.issue_id, o.run_id, o.user_id) for o in side} for side in (before, after))
    recount = {key for key, _, user in users_before ^ users_after if user}
    issues.add_up(connection, touched, recount)
    issues.save(connection, touched.values())
    return [issue for key, issue in touched.items() if key not in was_listed and issue.state != "resolved"]


def _with(issue: Issue | None, found: Found, now: float) -> Issue:
    """Return the issue as it is with this occurrence, apart from its totals."""
    occurrence, finding = found.occurrence, found.finding
    described = Issue(
        id=occurrence.issue_id,
        service=finding.service,
        title=title(finding),
        severity=finding.severity,
        detector=finding.detector,
        pattern=finding.pattern,
        mode=finding.mode,
        tool=finding.tool,
        fix=finding.fix,
        example_run=occurrence.run_id,
        release=occurrence.release,
        state_changed=now,
        first_seen=occurrence.first_seen,
        last_seen=occurrence.last_seen,
    )
    if issue is None:
        return described
    # An issue keeps its title, which people know it by, until a warning has grown into an alert.
    if finding.severity == "page" and issue.severity != "page":
        described_by = ("title", "severity", "detector", "pattern", "mode", "tool", "fix")
        issue = replace(issue, **{name: getattr(described, name) for name in described_by})
    if issue.state == "resolved" and regression.is_regression(issue, occurrence):
        regression.regress(issue, occurrence)
    elif occurrence.run_id == issue.example_run:
        # A derived release is recognised only after its first few runs.
        issue.release = occurrence.release
    issue.first_seen = min(issue.first_seen, occurrence.first_seen)
    issue.last_seen = max(issue.last_seen, occurrence.last_seen)
    return issue


def decide(
    connection: sa.Connection, issue_id: str, state: Decision, release: str | None, now: float
) -> tuple[Issue | None, str | None]:
    """Resolve, ignore or reopen an issue. Return it, with a warning if `release` is not one that runs have had."""
    issues.lock(connection)
    issue = issues.get(connection, issue_id)
    if issue is None:
        return None, None
    fixed = regression.fixed_in(connection, issue.service, release)
    if (issue.state, issue.resolved_in) != (state, fixed.release):
        issue.state, issue.state_changed, issue.resolved_at = state, now, now if state == "resolved" else None
        issue.resolved_in, issue.unfixed_releases = fixed.release, fixed.unfixed
        issues.save(connection, [issue])
    return issue, fixed.hint
