"""Loops across runs. Each is stored with the run at which it was found, and has a web page that lists all its runs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from mastwatch.engine.incidents.incident import Incident
from mastwatch.store import detached, findings, loop_runs, runs


@dataclass(frozen=True, slots=True)
class LoopAcrossRuns:
    incident: Incident
    found_at: str | None
    """The id of the run that has its finding, unless that run has been deleted."""


def loops_by_id(connection: sa.Connection, finding_ids: Collection[str]) -> dict[str, LoopAcrossRuns]:
    if not finding_ids:
        return {}
    found = [row.finding for row in findings.get_many(connection, list(finding_ids)).values() if row.finding.runs]
    records = {run.id: run for run in runs.get_many(connection, [finding.run_id for finding in found])}
    loops = {
        one.id: LoopAcrossRuns(records[one.run_id].incident_of(one), one.run_id)
        for one in found
        if one.run_id in records
    }
    if missing := set(finding_ids) - loops.keys():
        loops |= {one.finding: LoopAcrossRuns(one, None) for one in detached.load(connection) if one.finding in missing}
    return loops


def loops_by_run(connection: sa.Connection, run_ids: Collection[str]) -> dict[str, LoopAcrossRuns]:
    """Return the loop of each of these runs that is part of one."""
    membership = loop_runs.loops_of(connection, run_ids)
    loops = loops_by_id(connection, set(membership.values()))
    return {run_id: loops[finding_id] for run_id, finding_id in membership.items() if finding_id in loops}
