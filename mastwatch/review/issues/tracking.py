"""Keep issues up to date with their runs, and with what people decide about them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import Literal

import sqlalchemy as sa

from mastwatch.alerts.notifier import Notifier
from mastwatch.review.issues.grouping import Found, issues_in
from mastwatch.review.issues.titles import title
from mastwatch.store import Store, events, findings, issues, runs, ungrouped, words
from mastwatch.store.issues import Issue

# Each transaction is this small so that ingest never waits long behind it.
RUNS_PER_STEP = 100
YIELD_SECONDS = 0.02
GROUPING_SECONDS = 2.0
# Of a run from before the upgrade, this many events are read for the names of its tools.
BACKLOG_EVENTS = 5_000

Decision = Literal["open", "resolved", "ignored"]
Announce = Callable[[sa.Connection, Sequence[Issue], float], None]


def group_waiting(store: Store, notifier: Notifier, clock: Callable[[], float]) -> None:
    """The service's chore."""
    while group_some(store, clock(), notifier.announce_issues):
        time.sleep(YIELD_SECONDS)


def group_some(store: Store, now: float, announce: Announce) -> bool:
    """Group the runs that have waited longest, and return whether more may be waiting.

    `announce` gets the issues that are new or have come back, in the same transaction, and so gets each once.
    """
    with store.read() as connection:
        waiting = ungrouped.oldest(connection, RUNS_PER_STEP)
    if not waiting:
        return False
    old_tools = {entry.run_id: _tools_of(store, entry.run_id) for entry in waiting if entry.backlog}
    with store.write() as connection:
        issues.lock(connection)
        run_ids = list(dict.fromkeys(entry.run_id for entry in ungrouped.take(connection, waiting)))
        records = list(runs.get_many(connection, run_ids))
        words.add(connection, {r.id: [*words.of_run(r), *old_tools[r.id]] for r in records if r.id in old_tools})
        failures = findings.failures(connection, run_ids)
        found = [one for record in records for one in issues_in(record, failures[record.id])]
        news = _update(connection, run_ids, found, now)
        if news := [issue for issue in news if issue.example_run not in old_tools]:
            announce(connection, news, now)
    return len(waiting) == RUNS_PER_STEP


def _tools_of(store: Store, run_id: str) -> set[str]:
    return {event.tool for _, event in islice(events.stream(store, run_id), BACKLOG_EVENTS) if event.tool}


def _update(connection: sa.Connection, run_ids: Sequence[str], found: Sequence[Found], now: float) -> list[Issue]:
    before, after = set(issues.occurrences_in(connection, run_ids)), {one.occurrence for one in found}
    issues.replace_occurrences(connection, before - after, after - before)
    touched = issues.get_many(connection, {occurrence.issue_id for occurrence in before ^ after})
    news = {}
    for one in sorted(found, key=lambda one: one.began):
        occurrence = one.occurrence
        if occurrence in before:
            continue
        key = occurrence.issue_id
        if key not in touched or _comes_back(touched[key], one):
            news[key] = True
        touched[key] = _with(touched.get(key), one, now)
    users_before, users_after = ({(o.issue_id, o.run_id, o.user_id) for o in side} for side in (before, after))
    recount = {key for key, _, user in users_before ^ users_after if user}
    issues.add_up(connection, touched, recount)
    issues.save(connection, touched.values())
    return [touched[key] for key in news]


def _comes_back(issue: Issue, found: Found) -> bool:
    expected = found.began <= issue.state_changed or found.occurrence.release in issue.unfixed_releases
    return issue.state == "resolved" and not expected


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
    # An issue keeps its title, which people know it by, until a warning has grown into a page.
    if finding.severity == "page" and issue.severity != "page":
        face = ("title", "severity", "detector", "pattern", "mode", "tool", "fix")
        issue = replace(issue, **{name: getattr(described, name) for name in face})
    if _comes_back(issue, found):
        issue.state, issue.state_changed = "regressed", found.began
        issue.example_run, issue.release = occurrence.run_id, occurrence.release
    issue.first_seen = min(issue.first_seen, occurrence.first_seen)
    issue.last_seen = max(issue.last_seen, occurrence.last_seen)
    return issue


def decide(connection: sa.Connection, issue_id: str, state: Decision, release: str | None, now: float) -> Issue | None:
    """Resolve, ignore or reopen an issue. Resolved in a `release`, it is still expected in the ones seen before."""
    issues.lock(connection)
    issue = issues.get(connection, issue_id)
    if issue and (issue.state, issue.resolved_in) != (state, release):
        known = [one.name for one in issues.releases_of(connection, issue.service)] if release else []
        issue.unfixed_releases = list(takewhile(lambda name: name != release, known))
        issue.state, issue.resolved_in, issue.state_changed = state, release, now
        issues.save(connection, [issue])
    return issue
