"""A loop is first warned of and then alerted for, often by several detectors. The web pages list it once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.review.issues.grouping import findings_by_issue, overlap
from mastwatch.store import findings
from mastwatch.store.findings import StoredFinding


def leading_up(run: RunRecord, stored: Sequence[StoredFinding]) -> dict[str, str]:
    """Take a run's warnings and alerts in order. For each warning that an alert took over, return that alert's id."""
    taken_over = {}
    alerts = {row.finding.id for row in stored if row.finding.severity == "page"}
    for rows in findings_by_issue(run, stored).values():
        incidents = [run.incident_of(row.finding) for row in rows if row.finding.id in alerts]
        for warning in (row.finding for row in rows if row.finding.id not in alerts):
            own = run.incident_of(warning)
            if alert := next(
                (one.finding for one in (own, *incidents) if one.finding in alerts and overlap(one, own)), None
            ):
                taken_over[warning.id] = alert
    return taken_over


def one_for_each_problem(
    connection: sa.Connection, rows: Sequence[StoredFinding], records: Mapping[str, RunRecord]
) -> list[StoredFinding]:
    """Leave out the warnings that an alert took over."""
    alerted = list({row.finding.run_id for row in rows if row.finding.severity == "warning"} & records.keys())
    failures = findings.failures(connection, [run_id for run_id in alerted if records[run_id].incidents])
    hidden = {warning for run_id, stored in failures.items() for warning in leading_up(records[run_id], stored)}
    return [row for row in rows if row.finding.id not in hidden]
