"""After a deletion, remove the copies of its text that are left in the store."""

from __future__ import annotations

import math

from mastwatch.alerts import outbox
from mastwatch.config.service import MIB
from mastwatch.server.context import Context
from mastwatch.server.pipeline import LONGEST_CHECKPOINT_SECONDS
from mastwatch.store import deletions, retention, scrubbing

SCRUB_SECONDS = 5
# This long after a deletion, the run's spans have also left the inbox and the checkpoint, so one rewrite removes
# everything.
SETTLE_SECONDS = LONGEST_CHECKPOINT_SECONDS + SCRUB_SECONDS
# A rewrite blocks ingest, so deletions within this interval share one rewrite.
LEAST_REWRITE_INTERVAL_SECONDS = 60
# Retention deletes continuously and nobody waits for it, so it causes a rewrite only this often.
RETENTION_REWRITE_INTERVAL_SECONDS = 3_600


class Scrubber:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._started = context.clock()
        self._rewritten_at = -math.inf
        self._trimmed = 0

    def scrub(self) -> None:
        store, now = self._context.store, self._context.clock()
        deletions.drop_delivered_alerts(store)
        outbox.forget_deleted_names(store)
        if not store.is_sqlite:
            return
        trimmed = sum(self._context.metrics.totals("mastwatch_retention_deleted_total").values())
        waited = now - max(self._rewritten_at, self._started)
        if self._someone_deleted(now) or (trimmed > self._trimmed and waited >= RETENTION_REWRITE_INTERVAL_SECONDS):
            # This is recorded first, so that a rewrite that fails, as on a full disk, is not retried every few seconds.
            self._rewritten_at, self._trimmed = now, trimmed
            self._rewrite()
        scrubbing.empty_log(store)

    def _someone_deleted(self, now: float) -> bool:
        if now - self._rewritten_at < LEAST_REWRITE_INTERVAL_SECONDS:
            return False
        with self._context.store.read() as connection:
            return deletions.any_between(connection, self._rewritten_at - SETTLE_SECONDS, now - SETTLE_SECONDS)

    def _rewrite(self) -> None:
        store = self._context.store
        scrubbing.merge_search_index(store)
        with store.read() as connection:
            used = retention.used_bytes(connection)
        if used <= self._context.settings.retention.rewrite_megabytes * MIB:
            scrubbing.rewrite(store, in_memory=True)
