"""Stored findings, and people's feedback on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import sqlalchemy as sa

from mastwatch.findings import Finding, Severity
from mastwatch.store import runs, ungrouped
from mastwatch.store.database import upsert
from mastwatch.store.schema import findings

Feedback = Literal["right", "wrong"]

_FILTER_COLUMNS = ("id", "run_id", "service", "release", "detector", "mode", "severity")
_decode = msgspec.msgpack.Decoder(Finding).decode


@dataclass(frozen=True, slots=True)
class StoredFinding:
    finding: Finding
    seq: int
    arrived: float
    feedback: Feedback | None


def save(connection: sa.Connection, raised: Sequence[Finding], now: float) -> list[Finding]:
    """Store the findings, and return those that were not stored before."""
    if not raised:
        return []
    by_id = {finding.id: finding for finding in raised}
    rows = [
        {name: getattr(finding, name) for name in _FILTER_COLUMNS}
        | {"arrived": now, "body": msgspec.msgpack.encode(finding)}
        for finding in by_id.values()
    ]
    insert = upsert(connection, findings).on_conflict_do_nothing(index_elements=["id"]).returning(findings.c.id)
    new = set(connection.scalars(insert, rows))
    stored = [finding for finding in by_id.values() if finding.id in new]
    ungrouped.add(connection, (finding.run_id for finding in stored if finding.severity != "info"))
    return stored


def search(
    connection: sa.Connection,
    *,
    limit: int,
    before: int | None = None,
    run_id: str | None = None,
    service: str | None = None,
    release: str | None = None,
    detector: str | None = None,
    mode: str | None = None,
    severity: Severity | None = None,
    since: float | None = None,
    until: float | None = None,
    or_looping: bool = False,
) -> list[StoredFinding]:
    """Return findings, newest first. `before` is the `seq` of the last one already seen.

    With `or_looping`, the findings of a run that is looping now are included even if they are older than `since`.
    """
    query = sa.select(findings).order_by(findings.c.seq.desc()).limit(limit)
    for column, value in zip(_FILTER_COLUMNS[1:], (run_id, service, release, detector, mode, severity), strict=True):
        if value is not None:
            query = query.where(findings.c[column] == value)
    if run_id is not None and severity is not None:
        # Without this subquery, SQLite would scan all findings of that severity to find the run's.
        of_run = sa.select(findings.c.seq).where(findings.c.run_id == run_id).correlate(None)
        query = query.where(findings.c.seq.in_(of_run))
    if before is not None:
        query = query.where(findings.c.seq < before)
    if since is not None:
        recent = findings.c.arrived >= since
        query = query.where(recent | findings.c.run_id.in_(runs.looping_ids()) if or_looping else recent)
    if until is not None:
        query = query.where(findings.c.arrived < until)
    return _select(connection, query)


def get_many(connection: sa.Connection, finding_ids: Sequence[str]) -> dict[str, StoredFinding]:
    return {row.finding.id: row for row in _select(connection, findings.select().where(findings.c.id.in_(finding_ids)))}


def failures(connection: sa.Connection, run_ids: Sequence[str]) -> dict[str, list[StoredFinding]]:
    """Return each run's findings of severity `warning` or `page`, in order."""
    query = findings.select().where(findings.c.run_id.in_(run_ids), findings.c.severity != "info")
    by_run = defaultdict(list)
    for row in _select(connection, query.order_by(findings.c.run_id, findings.c.seq)):
        by_run[row.finding.run_id].append(row)
    return by_run


def with_feedback(connection: sa.Connection, service: str, limit: int) -> list[StoredFinding]:
    """Return the service's findings that a person has marked, newest first."""
    query = findings.select().where(findings.c.service == service, findings.c.feedback.is_not(None))
    return _select(connection, query.order_by(findings.c.seq.desc()).limit(limit))


def get(connection: sa.Connection, finding_id: str) -> StoredFinding | None:
    return get_many(connection, [finding_id]).get(finding_id)


def set_feedback(connection: sa.Connection, finding_id: str, feedback: Feedback | None) -> bool:
    """Return whether there is such a finding."""
    update = findings.update().where(findings.c.id == finding_id).values(feedback=feedback)
    run_ids = connection.scalars(update.returning(findings.c.run_id)).all()
    ungrouped.add(connection, run_ids)
    return bool(run_ids)


def _select(connection: sa.Connection, query: sa.Executable) -> list[StoredFinding]:
    return [StoredFinding(_decode(row.body), row.seq, row.arrived, row.feedback) for row in connection.execute(query)]
