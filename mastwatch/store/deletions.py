"""The runs that an operator has deleted."""

from __future__ import annotations

from collections.abc import Sequence

import sqlalchemy as sa

from mastwatch.store import runs
from mastwatch.store.database import Store, upsert
from mastwatch.store.schema import deletions, deliveries


def delete_runs(connection: sa.Connection, run_ids: Sequence[str], now: float) -> None:
    if run_ids:
        rows = [{"run_id": run_id, "created": now} for run_id in run_ids]
        connection.execute(upsert(connection, deletions).on_conflict_do_nothing(), rows)
        runs.delete(connection, run_ids)


def deleted_runs(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(deletions.c.run_id)))


def any_between(connection: sa.Connection, start: float, end: float) -> bool:
    within = sa.exists().where(deletions.c.created > start, deletions.c.created <= end)
    return bool(connection.scalar(sa.select(within)))


def drop_delivered_alerts(store: Store) -> None:
    """Delete the finished deliveries of deleted runs.

    A deleted run's alert is resolved after the deletion, and that delivery quotes the run again.
    """
    finished = deliveries.c.due.is_(None), deliveries.c.firing_since.is_(None)
    left_over = sa.and_(deliveries.c.run_id.in_(sa.select(deletions.c.run_id)), *finished)
    with store.read() as connection:
        if not connection.scalar(sa.select(sa.exists().where(left_over))):
            return
    with store.write() as connection:
        connection.execute(deliveries.delete().where(left_over))
