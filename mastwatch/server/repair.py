"""Mend the store when some use of it has met with damage."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from mastwatch.alerts.alert import Alert
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import Finding, Signal
from mastwatch.judge.records import StoredCheck
from mastwatch.review.comparison.derivation import ReleaseHistory
from mastwatch.server.context import Context
from mastwatch.store import StoreError, schema
from mastwatch.store.cohorts import CohortTotals, RunSummary
from mastwatch.store.opinions import StoredOpinion
from mastwatch.store.rebuild import rebuild
from mastwatch.store.set_aside import set_aside

logger = logging.getLogger("mastwatch")

# Both kinds of repair read the whole store, so one that did not help is not repeated at once.
RETRY_SECONDS = 60
REPAIRS_AT_START = 2
# Snapshots, checkpoints and the inbox are not here: whoever reads them skips what is damaged.
BODY_TYPES = {
    schema.cohort_days: CohortTotals,
    schema.run_summaries: RunSummary,
    schema.release_histories: ReleaseHistory,
    schema.runs: RunRecord,
    schema.findings: Finding,
    schema.pending_signals: Signal,
    schema.deliveries: Alert,
    schema.judge_checks: StoredCheck,
    schema.second_opinions: StoredOpinion,
}


class Repairs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._not_before = -math.inf

    def despite_damage(self, action: Callable[[], object]) -> None:
        """Do a step of starting up, and if it meets with damage, mend that and do it again."""
        for _ in range(REPAIRS_AT_START):
            try:
                action()
                return
            except StoreError:
                # The first error is the one that names the remedy.
                with suppress(StoreError):
                    if self.attempt():
                        continue
                raise
        action()

    def attempt(self) -> bool:
        """Return whether anything was mended."""
        store = self._store
        if not (store.file_damaged or store.suspects) or time.monotonic() < self._not_before:
            return False
        mended = False
        try:
            mended = self._rebuild() if store.file_damaged else self._set_rows_aside()
        finally:
            # Looking for rows may have met with a damaged page.
            if not mended and not (store.file_damaged and store.suspects):
                self._not_before = time.monotonic() + RETRY_SECONDS
        return mended

    def _rebuild(self) -> bool:
        logger.error("%s is damaged; spans are refused while it is rebuilt", self._store.location)
        self._store.suspects.clear()
        kept = rebuild(self._store)
        self._context.health.metrics.repairs.labels("file").inc()
        logger.error("rebuilt the store from all that could be read. The damaged file is %s; check the disk", kept)
        return True

    def _set_rows_aside(self) -> bool:
        store, now = self._store, self._context.clock()
        suspects = set(store.suspects)
        count = sum(set_aside(store, schema.events, Event, now, run_id) for run_id in suspects if run_id)
        if None in suspects:
            count += sum(set_aside(store, table, body_type, now) for table, body_type in BODY_TYPES.items())
            # Last, and only if need be, since nearly all of the store is events.
            count = count or set_aside(store, schema.events, Event, now)
        store.suspects -= suspects
        if count:
            self._context.health.metrics.repairs.labels("rows").inc(count)
            logger.error("moved %d rows that could not be read to the table set_aside", count)
        return count > 0
