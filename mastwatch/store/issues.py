"""Stored issues, and their occurrences in runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import sqlalchemy as sa

from mastwatch.findings import Severity
from mastwatch.store.database import chunks, upsert
from mastwatch.store.schema import issue_days, issues, occurrences

IssueState = Literal["open", "regressed", "resolved", "ignored"]
UNRESOLVED: tuple[IssueState, ...] = ("open", "regressed")

DAY = 86_400
ISSUES_LOCK = 0x69737375
# The price assumed for wasted tokens whose real price is unknown. It is used to rank issues and to estimate their cost.
TYPICAL_DOLLARS_PER_TOKEN = 3e-6
_TOTALS = ("runs", "tokens_wasted", "dollars", "unpriced_tokens")


def estimate_dollars(known: float | None, unpriced_tokens: int) -> float | None:
    """Return the estimated total of wasted dollars, or `None` if every token has a price and no estimate is needed."""
    return (known or 0.0) + unpriced_tokens * TYPICAL_DOLLARS_PER_TOKEN if unpriced_tokens else None


@dataclass(slots=True, kw_only=True)
class Issue:
    id: str
    service: str
    title: str
    severity: Severity
    detector: str
    pattern: str
    mode: str | None
    tool: str | None
    fix: str
    example_run: str
    """The run in which it was first seen, or came back."""
    release: str
    """That run's release."""
    state: IssueState = "open"
    state_changed: float
    resolved_at: float | None = None
    """When a person resolved it. A regressed issue keeps this, in case the regression turns out to be wrong."""
    resolved_in: str | None = None
    unfixed_releases: list[str] = field(default_factory=list)
    """The releases seen before `resolved_in`. Each may still have the issue, unless its version number is higher."""
    first_seen: float
    last_seen: float
    runs: int = 0
    users: int = 0
    tokens_wasted: int = 0
    dollars: float | None = None
    unpriced_tokens: int = 0
    """The part of `tokens_wasted` that `dollars` leaves out."""

    @property
    def dollars_estimate(self) -> float | None:
        return estimate_dollars(self.dollars, self.unpriced_tokens)


@dataclass(frozen=True, slots=True, kw_only=True)
class Occurrence:
    run_id: str
    issue_id: str
    finding_id: str
    release: str
    user_id: str | None
    first_seen: float
    began: float
    """When the issue last began in this run. A loop that only continues does not count as beginning again."""
    last_seen: float
    runs: int
    """This is more than 1 for a loop across runs, whose occurrence is stored on just one of its runs."""
    tokens_wasted: int
    dollars: float | None
    unpriced_tokens: int = 0


def lock(connection: sa.Connection) -> None:
    """Wait for any other node that is changing issues. SQLite needs no lock, since it has only one writer."""
    if connection.dialect.name != "sqlite":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(ISSUES_LOCK)))


def get_many(connection: sa.Connection, issue_ids: Collection[str]) -> dict[str, Issue]:
    return {
        row.id: Issue(**row._asdict())
        for chunk in chunks(list(issue_ids))
        for row in connection.execute(issues.select().where(issues.c.id.in_(chunk)))
    }


def get(connection: sa.Connection, issue_id: str) -> Issue | None:
    return get_many(connection, [issue_id]).get(issue_id)


def save(connection: sa.Connection, changed: Iterable[Issue]) -> None:
    """Store the issues. An issue with no runs left is kept only if a person has resolved or ignored it."""
    rows = [_row(issues, issue) for issue in changed]
    if rows:
        insert = upsert(connection, issues)
        connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=dict(insert.excluded)), rows)
        connection.execute(issues.delete().where(issues.c.runs == 0, issues.c.state.in_(UNRESOLVED)))


def search(
    connection: sa.Connection,
    *,
    limit: int,
    offset: int = 0,
    states: Sequence[IssueState] = (),
    service: str | None = None,
    release: str | None = None,
    since: float | None = None,
) -> list[Issue]:
    """Return the issues that match the filters, costliest first. `since` applies to when an issue was last seen."""
    cost = sa.func.coalesce(issues.c.dollars, 0) + issues.c.unpriced_tokens * sa.literal(TYPICAL_DOLLARS_PER_TOKEN)
    query = issues.select().order_by(cost.desc(), issues.c.tokens_wasted.desc(), issues.c.runs.desc(), issues.c.id)
    query = query.limit(limit).offset(offset)
    if states:
        query = query.where(issues.c.state.in_(states))
    if service is not None:
        query = query.where(issues.c.service == service)
    if release is not None:
        query = query.where(sa.exists().where(issue_days.c.issue_id == issues.c.id, issue_days.c.release == release))
    if since is not None:
        query = query.where(issues.c.last_seen >= since)
    return [Issue(**row._asdict()) for row in connection.execute(query)]


def occurrences_in(connection: sa.Connection, run_ids: Sequence[str]) -> list[Occurrence]:
    return _occurrences(connection, occurrences.select().where(occurrences.c.run_id.in_(run_ids)))


def examples(connection: sa.Connection, issue_id: str, limit: int) -> list[Occurrence]:
    """Return the costliest occurrence, and then the latest."""
    of_issue = occurrences.select().where(occurrences.c.issue_id == issue_id)
    latest = occurrences.c.first_seen.desc(), occurrences.c.run_id
    found = _occurrences(connection, of_issue.order_by(occurrences.c.tokens_wasted.desc(), *latest).limit(1))
    return list(dict.fromkeys(found + _occurrences(connection, of_issue.order_by(*latest).limit(limit))))[:limit]


def replace_occurrences(connection: sa.Connection, old: Collection[Occurrence], new: Collection[Occurrence]) -> None:
    """Replace the old occurrences with the new ones, and recompute the totals of each day that they affect."""
    days = {(one.issue_id, int(one.first_seen // DAY)) for one in (*old, *new)}
    if not days:
        return
    one = occurrences.c
    if old:
        same = one.run_id == sa.bindparam("run"), one.issue_id == sa.bindparam("issue")
        connection.execute(occurrences.delete().where(*same), [{"run": o.run_id, "issue": o.issue_id} for o in old])
    if new:
        connection.execute(occurrences.insert(), [_row(occurrences, occurrence) for occurrence in new])
    touched = [{"issue": issue, "on": day, "start": day * DAY, "end": (day + 1) * DAY} for issue, day in days]
    issue, day = sa.bindparam("issue", type_=sa.Text), sa.bindparam("on", type_=sa.Integer)
    connection.execute(issue_days.delete().where(issue_days.c.issue_id == issue, issue_days.c.day == day), touched)
    sums = (sa.func.sum(one[name]) for name in _TOTALS)
    within = one.issue_id == issue, one.first_seen >= sa.bindparam("start"), one.first_seen < sa.bindparam("end")
    added_up = sa.select(one.issue_id, day, one.release, *sums).where(*within).group_by(one.issue_id, one.release)
    connection.execute(issue_days.insert().from_select(issue_days.c.keys(), added_up), touched)


def add_up(connection: sa.Connection, changed: Mapping[str, Issue], new_users: Collection[str]) -> None:
    """Set the issues' totals.

    Counting users reads every occurrence, so it is done only for the issues in `new_users`.
    """
    days, one = issue_days.c, occurrences.c
    for issue in changed.values():
        issue.runs, issue.tokens_wasted, issue.dollars, issue.unpriced_tokens = 0, 0, None, 0
        issue.users = 0 if issue.id in new_users else issue.users
    sums = sa.select(days.issue_id, *(sa.func.sum(days[name]).label(name) for name in _TOTALS)).group_by(days.issue_id)
    for row in connection.execute(sums.where(days.issue_id.in_(changed))):
        issue = changed[row.issue_id]
        issue.runs, issue.tokens_wasted, issue.dollars = int(row.runs), int(row.tokens_wasted), row.dollars
        issue.unpriced_tokens = int(row.unpriced_tokens)
    users = sa.select(one.issue_id, sa.func.count(one.user_id.distinct())).group_by(one.issue_id)
    for issue_id, count in connection.execute(users.where(one.issue_id.in_(new_users))):
        changed[issue_id].users = count


def runs_by_day(connection: sa.Connection, issue_ids: Sequence[str], first_day: int) -> dict[str, dict[int, int]]:
    key = issue_days.c.issue_id, issue_days.c.day
    query = sa.select(*key, sa.func.sum(issue_days.c.runs)).where(key[0].in_(issue_ids), key[1] >= first_day)
    found: dict[str, dict[int, int]] = defaultdict(dict)
    for issue_id, day, count in connection.execute(query.group_by(*key)):
        found[issue_id][day] = int(count)
    return found


def runs_by_release(connection: sa.Connection, issue_id: str) -> dict[str, int]:
    query = sa.select(issue_days.c.release, sa.func.sum(issue_days.c.runs)).where(issue_days.c.issue_id == issue_id)
    return {release: int(count) for release, count in connection.execute(query.group_by(issue_days.c.release))}


def first_in_each_release(connection: sa.Connection, issue_id: str, after: float) -> list[Occurrence]:
    """Return each release's first occurrence that began after that time, the earliest first."""
    one = occurrences.c
    later = one.issue_id == issue_id, one.began > after
    firsts = sa.select(one.release, sa.func.min(one.began)).where(*later).group_by(one.release).correlate(None)
    query = occurrences.select().where(*later, sa.tuple_(one.release, one.began).in_(firsts))
    return _occurrences(connection, query.order_by(one.began, one.run_id))


def _row(table: sa.Table, source: object) -> dict[str, object]:
    return {column.name: getattr(source, column.name) for column in table.c}


def _occurrences(connection: sa.Connection, query: sa.Executable) -> list[Occurrence]:
    return [Occurrence(**row._asdict()) for row in connection.execute(query)]
