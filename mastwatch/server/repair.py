"""Repair the store after a read or a write has found damage."""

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
# These tables are searched for rows that cannot be decoded. Snapshots, checkpoints and the inbox are left out, because
# the code that reads them skips damaged rows.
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
        """Run a start-up step. If it fails on a damaged store, repair the store and run the step again."""
        for _ in range(REPAIRS_AT_START):
            try:
                action()
                return
            except StoreError:
                # If the repair fails too, raise the original error, because its message says what to do.
                with suppress(StoreError):
                    if self.attempt():
                        continue
                raise
        action()

    def attempt(self) -> bool:
        """Repair any damage that has been reported, and return whether anything was repaired."""
        store = self._store
        if not (store.file_damaged or store.suspects) or time.monotonic() < self._not_before:
            return False
        repaired = False
        try:
            repaired = self._rebuild() if store.file_damaged else self._set_rows_aside()
        finally:
            # Do not delay the next attempt if the search for bad rows found a damaged file, which must be rebuilt at
            # once.
            if not repaired and not (store.file_damaged and store.suspects):
                self._not_before = time.monotonic() + RETRY_SECONDS
        return repaired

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
            # Events are searched last, and only if nothing else was found, because they make up nearly all of the
            # store.
            count = count or set_aside(store, schema.events, Event, now)
        store.suspects -= suspects
        if count:
            self._context.health.metrics.repairs.labels("rows").inc(count)
            logger.error("moved %d rows that could not be read to the table set_aside", count)
        return count > 0
