"""Take PostgreSQL locks for tasks that only one node may run at a time, and free the locks of a frozen node."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from mastwatch.store import Store
from mastwatch.store.database import LOCK_WAIT_SECONDS

# These are the keys of the advisory locks.
BROKER_SETUP = 0x6D617375
FINISH_SINGLE_NODE = 0x6D617376

# A row's `xmax` is the transaction that has locked it.
_END_STUCK_WRITER = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN partitions ON backend_xid = partitions.xmax "
    "WHERE partitions.name = :name AND usename = session_user AND xact_start < now() - make_interval(secs => :seconds)"
)


@contextmanager
def exclusively(store: Store, key: int) -> Iterator[bool]:
    """Try for a PostgreSQL advisory lock, and yield whether it is held."""
    with store.read() as connection:
        held = bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(key))))
        # The lock belongs to the session, so it survives this commit. PostgreSQL would end a transaction left idle.
        connection.commit()
        try:
            yield held
        finally:
            if held:
                connection.execute(sa.select(sa.func.pg_advisory_unlock(key)))


def end_stuck_writer(store: Store, partition: str) -> bool:
    """End the session that has kept the partition's row locked for too long, and return whether there was one.

    PostgreSQL ends idle transactions by itself, but it counts a client that froze halfway through sending as active.
    """
    with store.read() as connection:
        return bool(connection.scalar(_END_STUCK_WRITER, {"name": partition, "seconds": LOCK_WAIT_SECONDS}))
