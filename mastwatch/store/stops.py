"""The runs that an operator has asked to stop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from mastwatch.store.database import chunks, upsert
from mastwatch.store.schema import stops


class Stop(NamedTuple):
    reason: str
    actor: str | None


def request_stop(connection: sa.Connection, run_id: str, reason: str, now: float, actor: str | None = None) -> None:
    """Store a request to stop the run. If there already is one, it is kept and this one is ignored."""
    insert = upsert(connection, stops).values(run_id=run_id, reason=reason, created=now, actor=actor)
    connection.execute(insert.on_conflict_do_nothing())


def of_run(connection: sa.Connection, run_id: str) -> Stop | None:
    row = connection.execute(sa.select(stops.c.reason, stops.c.actor).where(stops.c.run_id == run_id)).first()
    return Stop(*row) if row else None


def stop_reasons(connection: sa.Connection, run_ids: Sequence[str]) -> dict[str, str]:
    return {
        row.run_id: row.reason
        for chunk in chunks(run_ids)
        for row in connection.execute(sa.select(stops).where(stops.c.run_id.in_(chunk)))
    }
