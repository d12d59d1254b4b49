"""Holds: periods in which nothing may be sent for a group, or for a whole target. Nodes share them in the store.

A hold covers a request that is in progress, the wait between a group's notifications, or a `Retry-After` delay.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from mastwatch.store.database import upsert
from mastwatch.store.schema import delivery_holds

WHOLE_TARGET = ""
# Nodes' clocks differ a little. A hold that begins later than this was made before the clock was set back.
CLOCK_SKEW_SECONDS = 60

_row = delivery_holds.c


class Hold(NamedTuple):
    since: float
    until: float
    streak: int = 0
    """How many notifications the group has had since it was last quiet. The wait between them grows with this."""

    def lasts(self, now: float) -> bool:
        return self.since - CLOCK_SKEW_SECONDS <= now < self.until


def lock(connection: sa.Connection, target: str) -> None:
    """Lock the target's holds against other nodes until this transaction ends."""
    insert = upsert(connection, delivery_holds).values(target=target, group_id=WHOLE_TARGET, **Hold(0, 0)._asdict())
    connection.execute(insert.on_conflict_do_update(index_elements=["target", "group_id"], set_={"streak": 0}))


def of_target(connection: sa.Connection, target: str) -> dict[str, Hold]:
    query = sa.select(delivery_holds).where(_row.target == target)
    return {row.group_id: Hold(row.since, row.until, row.streak) for row in connection.execute(query)}


def put(connection: sa.Connection, target: str, group_id: str, hold: Hold) -> None:
    insert = upsert(connection, delivery_holds).values(target=target, group_id=group_id, **hold._asdict())
    connection.execute(insert.on_conflict_do_update(index_elements=["target", "group_id"], set_=hold._asdict()))


def extend(connection: sa.Connection, target: str, group_ids: Collection[str], now: float, until: float) -> None:
    shorter = _row.target == target, _row.group_id.in_(group_ids), _row.until < until
    connection.execute(delivery_holds.update().where(*shorter).values(since=now, until=until))


def forget(connection: sa.Connection, target: str, before: float) -> None:
    """Delete the groups' holds that ended before `before`, which also resets their counts of notifications."""
    over = _row.target == target, _row.group_id != WHOLE_TARGET, _row.until < before
    connection.execute(delivery_holds.delete().where(*over))
