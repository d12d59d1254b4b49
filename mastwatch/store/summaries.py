"""The queries behind the web pages and the report, most of which count over many runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.store.database import Store
from mastwatch.store.runs import active_ids
from mastwatch.store.schema import deliveries, events, findings, runs
from mastwatch.store.schema import judge_samples as samples
from mastwatch.taxonomy import MODES

JUDGE = "judge"
RUNS_PER_READ = 500
_FAILURE = findings.c.severity != "info", findings.c.detector != JUDGE
_WRONG = findings.c.feedback == "wrong"
_MARKED_WRONG = sa.select(findings.c.run_id).where(_WRONG).correlate(None)

# A run's modes are encoded as one bit mask, so that the database can group runs by them.
_BITS = {mode: 1 << place for place, mode in enumerate(MODES)}
_decode_event = msgspec.msgpack.Decoder(Event).decode
_decode_run = msgspec.msgpack.Decoder(RunRecord).decode

Modes = frozenset[str]


@dataclass(frozen=True, slots=True)
class Scope:
    """The runs whose first event arrived in a period. A field that is `None` matches anything."""

    since: float
    until: float | None = None
    service: str | None = None
    release: str | None = None
    active: bool = False
    """Whether to include the runs that began earlier and continued into the period."""


class Marks(NamedTuple):
    detector: str
    findings: int
    right: int
    wrong: int


class Undelivered(NamedTuple):
    target: str
    alerts: int
    error: str


def records(store: Store, scope: Scope) -> Iterator[RunRecord]:
    """Yield the runs that began in the scope, oldest first, holding no connection while the caller works."""
    order = runs.c.first_arrival, runs.c.id
    query = first = sa.select(runs.c.body).where(*_runs_in(scope)).order_by(*order).limit(RUNS_PER_READ)
    while True:
        with store.read() as connection:
            found = [_decode_run(body) for body in connection.scalars(query)]
        if not found:
            return
        query = first.where(sa.tuple_(*order) > (found[-1].first_arrival, found[-1].id))
        # Runs with the same arrival time are ordered by the time of their first event.
        yield from sorted(found, key=lambda run: (run.first_arrival, run.first_time or 0.0))


def run_count(connection: sa.Connection, scope: Scope) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(*_runs_in(scope))) or 0


def looping_count(connection: sa.Connection, service: str | None, release: str | None) -> int:
    query = sa.select(sa.func.count()).where(*_within(Scope(0, None, service, release), runs, runs.c.looping_since))
    return connection.scalar(query) or 0


def releases(connection: sa.Connection, since: float, limit: int) -> list[tuple[str, str]]:
    """Return the (service, release) pairs of the runs that were active since then."""
    query = sa.select(runs.c.service, runs.c.release).where(runs.c.id.in_(active_ids(since))).distinct().limit(limit)
    return [(row.service, row.release) for row in connection.execute(query)]


def modes_found_by_rules(found: Iterable[Finding]) -> Modes:
    return frozenset(
        one.mode for one in found if one.mode in MODES and one.severity != "info" and one.detector != JUDGE
    )


def rule_modes(connection: sa.Connection, scope: Scope) -> Counter[Modes]:
    """Count the runs by the set of modes for which rules raised a finding of severity `warning` or `page`.

    Runs with none are left out, and so are those of `runs_marked_wrong`.
    """
    with_mode = *_FAILURE, findings.c.mode.is_not(None), findings.c.run_id.not_in(_MARKED_WRONG)
    per_run = _findings_of(scope, _mask(findings.c.mode).label("modes")).where(*with_mode).group_by(findings.c.run_id)
    modes = per_run.subquery().c.modes
    rows = connection.execute(sa.select(modes, sa.func.count()).group_by(modes))
    return Counter({_modes(mask): count for mask, count in rows})


def runs_marked_wrong(connection: sa.Connection, scope: Scope) -> Sequence[str]:
    """Return the ids of the runs with a finding that someone marked wrong."""
    return connection.scalars(_findings_of(scope, findings.c.run_id).where(_WRONG).distinct()).all()


def judge_answers(connection: sa.Connection, run_ids: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return the answers for those of the runs that are in the judge's random sample, by mode or question."""
    query = sa.select(samples.c.run_id, samples.c.mode, samples.c.answer).where(samples.c.run_id.in_(run_ids))
    answers: dict[str, dict[str, str]] = {}
    for run_id, mode, answer in connection.execute(query):
        answers.setdefault(run_id, {})[mode] = answer
    return answers


def judged_modes(connection: sa.Connection, scope: Scope) -> Counter[tuple[Modes, Modes]]:
    """Count the judge's random sample by (modes found, modes decided). The period is when the runs were judged."""
    found = _mask(samples.c.mode, samples.c.answer == "yes").label("found")
    decided = _mask(samples.c.mode, samples.c.answer != "unknown").label("decided")
    per_run = sa.select(found, decided).where(*_within(scope, samples, samples.c.time)).group_by(samples.c.run_id)
    columns = per_run.subquery().c
    rows = connection.execute(sa.select(columns.found, columns.decided, sa.func.count()).group_by(*columns))
    return Counter({(_modes(found), _modes(decided)): count for found, decided, count in rows})


def paged_count(connection: sa.Connection, scope: Scope) -> int:
    """Count the runs that raised an alert, sent or muted. An alert that was marked wrong does not count."""
    query = _findings_of(scope, sa.func.count(findings.c.run_id.distinct())).where(findings.c.severity == "page")
    return connection.scalar(query.where(findings.c.feedback.is_distinct_from("wrong"))) or 0


def marks(connection: sa.Connection, scope: Scope) -> list[Marks]:
    """Count each detector's findings, and those marked right and wrong."""
    marked = (sa.func.count().filter(findings.c.feedback == verdict) for verdict in ("right", "wrong"))
    query = _findings_of(scope, findings.c.detector, sa.func.count(), *marked).group_by(findings.c.detector)
    return sorted(Marks._make(row) for row in connection.execute(query))


def failing_runs(connection: sa.Connection, scope: Scope) -> Sequence[str]:
    """Return the ids of the runs with a finding of severity `warning` or `page`."""
    query = _findings_of(scope, findings.c.run_id).where(findings.c.severity != "info")
    return connection.scalars(query.distinct().order_by(findings.c.run_id)).all()


def undelivered(connection: sa.Connection) -> list[Undelivered]:
    """Return the targets that are refusing alerts now."""
    error = sa.func.max(deliveries.c.error)
    query = sa.select(deliveries.c.target, sa.func.count(), error).where(deliveries.c.due.is_not(None))
    query = query.group_by(deliveries.c.target).having(error.is_not(None))
    return sorted(Undelivered(*row) for row in connection.execute(query))


def events_at(connection: sa.Connection, run_id: str, positions: Sequence[int]) -> dict[int, Event]:
    query = sa.select(events.c.position, events.c.body).where(events.c.run_id == run_id)
    rows = connection.execute(query.where(events.c.position.in_(positions)))
    return {position: _decode_event(body) for position, body in rows}


def arrivals(connection: sa.Connection, run_id: str, positions: Sequence[int]) -> dict[int, float]:
    query = sa.select(events.c.position, events.c.arrived).where(events.c.run_id == run_id)
    return {row.position: row.arrived for row in connection.execute(query.where(events.c.position.in_(positions)))}


def _within(scope: Scope, table: sa.Table, time: sa.ColumnElement[float]) -> list[sa.ColumnElement[bool]]:
    conditions = [time >= scope.since]
    if scope.until is not None:
        conditions.append(time < scope.until)
    for name, value in (("service", scope.service), ("release", scope.release)):
        if value is not None:
            conditions.append(table.c[name] == value)
    return conditions


def _runs_in(scope: Scope) -> list[sa.ColumnElement[bool]]:
    began, *others = _within(scope, runs, runs.c.first_arrival)
    return [runs.c.id.in_(active_ids(scope.since)) if scope.active else began, *others]


def _findings_of(scope: Scope, *columns: Any) -> sa.Select[Any]:
    query = sa.select(*columns).select_from(findings)
    if scope.active:
        return query.where(findings.c.run_id.in_(sa.select(runs.c.id).where(*_runs_in(scope))))
    # With EXISTS and not a join, SQLite starts from the findings, which are far fewer than the runs.
    in_scope = sa.exists().where(runs.c.id == findings.c.run_id, *_runs_in(scope))
    return query.where(*_within(replace(scope, until=None), findings, findings.c.arrived), in_scope)


def _mask(mode: sa.ColumnElement[str], *only: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    total = sa.func.sum(sa.case(_BITS, value=mode, else_=0).distinct())
    return sa.func.coalesce(total.filter(*only) if only else total, 0)


def _modes(mask: int) -> Modes:
    return frozenset(mode for mode, bit in _BITS.items() if mask & bit)
