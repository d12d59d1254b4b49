"""Expire orphans: live runs whose partition no longer exists, as after moving from a single node to a cluster.

If an orphan sends again, the partition that it now belongs to takes it over, with its incident. Until then no partition
may load it, because two partitions would overwrite each other's record of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from mastwatch.background import Background
from mastwatch.engine import Engine
from mastwatch.server.context import Context
from mastwatch.store import detached, runs, schema

ORPHAN_SECONDS = 30
ORPHANS_PER_STEP = 500


class Orphans:
    """Expires the idle runs that belong to none of the partitions in `owners`, and resolves their alerts."""

    def __init__(self, context: Context, owners: Sequence[str], listening: Callable[[], bool]) -> None:
        self._context = context
        self._owners = owners
        self._listening = listening
        self._listening_since = context.clock()
        pause = min(ORPHAN_SECONDS, context.settings.runs.idle_seconds)
        self.thread = Background("orphans", self._expire, pause, context.metrics)

    def _expire(self) -> None:
        now = self._context.clock()
        if not self._listening():
            self._listening_since = now
        elif now - self._listening_since >= self._context.settings.runs.idle_seconds:
            while self._expire_some(now):
                pass

    def _expire_some(self, now: float) -> bool:
        context, table = self._context, schema.runs.c
        quiet = table.last_arrival < now - context.settings.runs.idle_seconds
        query = sa.select(table.id).where(table.owner.is_not(None), table.owner.not_in(self._owners), quiet)
        with context.store.read() as connection:
            if connection.scalar(query.limit(1)) is None:
                return False
        engine = Engine(context.detection, track_changes=True)
        with context.store.write() as connection:
            found = connection.scalars(query.limit(ORPHANS_PER_STEP).with_for_update(skip_locked=True)).all()
            records = list(runs.get_many(connection, found))
            for record in records:
                # An incident that covers many runs stays open, and the leading partition takes it over.
                shared = [incident for incident in record.open_incidents if incident.scope != "run"]
                detached.save(connection, shared)
                record.incidents_kept = [incident for incident in record.incidents_kept if incident not in shared]
                engine.expire(engine.admit(record).record, now)
            runs.save(connection, records, partition="")
            alerts = context.alerts_for(engine.take_changes().transitions)
            context.notifier.enqueue(connection, alerts, now)
        for listener in context.listeners:
            listener(records, [])
        return bool(records)
