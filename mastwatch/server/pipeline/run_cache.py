"""Decide which runs stay in memory, and load the others from the store when they are needed."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from mastwatch.bounded import keep_latest
from mastwatch.engine import Engine
from mastwatch.engine.changes import Changes
from mastwatch.engine.live_run import LiveRun
from mastwatch.server.context import Context
from mastwatch.server.pipeline import snapshots
from mastwatch.store import events, runs

logger = logging.getLogger("mastwatch")

SNAPSHOT_EVERY = 1_000
# Without a usable snapshot, as after an upgrade, a run resumes from this many of its latest events.
REPLAY_LIMIT = 3_000
# This many finished runs stay in memory, because spans often arrive just after their run's end.
RECENTLY_FINISHED = 200
# Eviction takes a pass over all runs, so each pass evicts this share of the limit more than it needs to.
EVICTION_SLACK = 0.01


class RunCache:
    def __init__(self, context: Context, engine: Engine) -> None:
        self._context = context
        self._engine = engine
        self._finished: dict[str, LiveRun] = {}
        self._index_hashes: dict[str, int] = {}
        self._warned_of_limit = False

    def load(self, connection: sa.Connection, run_ids: Iterable[str]) -> None:
        """Give the engine the record of each of these runs that has one."""
        engine = self._engine
        absent = [run_id for run_id in run_ids if run_id not in engine.runs]
        engine.runs.update({run_id: self._finished.pop(run_id) for run_id in absent if run_id in self._finished})
        for record in runs.get_many(connection, [run_id for run_id in absent if run_id not in engine.runs]):
            engine.admit(record)

    def prepare(self, connection: sa.Connection, run_ids: Collection[str]) -> None:
        """Make each of these runs ready for its next event, if it has had any before."""
        self.load(connection, run_ids)
        for run_id in run_ids:
            if (run := self._engine.runs.get(run_id)) and run.suite is None:
                self._resume(connection, run)

    def forget(self, run_id: str) -> None:
        self._finished.pop(run_id, None)
        self._index_hashes.pop(run_id, None)
        self._engine.forget(run_id)

    def make_room(self, now: float) -> None:
        """Expire the longest-idle runs if there are too many. An expired run is resumed if it sends again."""
        limit = self._context.settings.limits.live_runs
        if len(self._engine.runs) <= limit:
            return
        records = [run.record for run in self._engine.runs.values() if run.record.state in ("running", "idle")]
        if len(records) <= limit:
            return
        excess = len(records) - limit + int(limit * EVICTION_SLACK)
        for record in heapq.nsmallest(excess, records, key=lambda record: (record.looping, record.last_arrival)):
            self._engine.expire(record, now)
        self._context.metrics.dropped.labels("live_runs").inc(excess)
        if not self._warned_of_limit:
            self._warned_of_limit = True
            logger.warning("more than %d runs are live (limits.live_runs); expiring the quietest", limit)

    def with_same_indexed_fields(self, changes: Changes) -> set[str]:
        """Return the runs whose indexed fields are unchanged since their last save, and remember the new values."""
        kept = set()
        for run_id, record in changes.records.items():
            index_hash = runs.hash_of_indexed_fields(record)
            if index_hash is None:
                self._index_hashes.pop(run_id, None)
            elif self._index_hashes.get(run_id) == index_hash:
                kept.add(run_id)
            else:
                self._index_hashes[run_id] = index_hash
        return kept

    def save_snapshots(self, connection: sa.Connection, changes: Changes) -> None:
        for run_id in {record.id for record, index, _ in changes.events if (index + 1) % SNAPSHOT_EVERY == 0}:
            run = self._engine.runs[run_id]
            if run.suite:
                events.save_snapshot(connection, run_id, run.record.events, snapshots.dump(run.suite))

    def release(self, changes: Changes) -> None:
        """Free the memory of runs that have gone quiet or finished. Their changes must be stored by now."""
        for record in changes.records.values():
            if record.state == "idle":
                self._engine.runs[record.id].suite = None
            elif not record.live:
                keep_latest(self._finished, record.id, self._engine.runs.pop(record.id), RECENTLY_FINISHED)

    def _resume(self, connection: sa.Connection, run: LiveRun) -> None:
        record = run.record
        suite, start = None, max(0, record.events - REPLAY_LIMIT)
        saved = events.snapshot(connection, record.id) if record.events >= SNAPSHOT_EVERY else None
        if saved and saved[0] >= start and (suite := snapshots.load(saved[1], self._engine.config)):
            start = saved[0]
        self._engine.resume(run, suite, events.of_run(connection, record.id, start, limit=REPLAY_LIMIT))
