"""Which runs are part of each loop across runs. The loop's incident itself names only the latest few."""

from __future__ import annotations

from collections.abc import Collection

import sqlalchemy as sa

from mastwatch.store.database import insert_rows
from mastwatch.store.schema import loop_runs, runs


def add(connection: sa.Connection, members: Collection[tuple[str, str]]) -> None:
    """Store pairs of a run's id and the id of its loop's finding. Runs that have been deleted are skipped."""
    if members:
        stored = set(connection.scalars(sa.select(runs.c.id).where(runs.c.id.in_({run_id for run_id, _ in members}))))
        rows = [member for member in sorted(members) if member[0] in stored]
        insert_rows(connection, loop_runs, ("run_id", "finding_id"), rows)


def loops_of(connection: sa.Connection, run_ids: Collection[str]) -> dict[str, str]:
    """Return the id of the loop's finding for each of these runs that is in one."""
    query = sa.select(loop_runs.c.run_id, loop_runs.c.finding_id).where(loop_runs.c.run_id.in_(run_ids))
    return dict(connection.execute(query).all())
