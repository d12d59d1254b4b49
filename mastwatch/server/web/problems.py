"""List each loop once, although it first gets a warning and then an alert, often from several detectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.review.issues.grouping import findings_by_issue, overlap
from mastwatch.store import findings
from mastwatch.store.findings import StoredFinding


def leading_up(run: RunRecord, stored: Sequence[StoredFinding]) -> dict[str, str]:
    """Map the id of each warning to the id of the alert that superseded it.

    `stored` has the run's findings in order.
    """
    superseded = {}
    alerts = {row.finding.id for row in stored if row.finding.severity == "page"}
    for rows in findings_by_issue(run, stored).values():
        incidents = [run.incident_of(row.finding) for row in rows if row.finding.id in alerts]
        for warning in (row.finding for row in rows if row.finding.id not in alerts):
            own = run.incident_of(warning)
            if alert := next(
                (one.finding for one in (own, *incidents) if one.finding in alerts and overlap(one, own)), None
            ):
                superseded[warning.id] = alert
    return superseded


def one_for_each_problem(
    connection: sa.Connection, rows: Sequence[StoredFinding], records: Mapping[str, RunRecord]
) -> list[StoredFinding]:
    """Leave out the warnings that an alert superseded."""
    alerted = list({row.finding.run_id for row in rows if row.finding.severity == "warning"} & records.keys())
    failures = findings.failures(connection, [run_id for run_id in alerted if records[run_id].incidents])
    hidden = {warning for run_id, stored in failures.items() for warning in leading_up(records[run_id], stored)}
    return [row for row in rows if row.finding.id not in hidden]
