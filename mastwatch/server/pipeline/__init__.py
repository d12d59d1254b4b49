"""The pipeline of one partition, which turns acknowledged spans into stored findings and queued alerts.

The pipeline works in steps, each of which analyses a part of the backlog and stores the resulting events, runs,
findings and alerts in one transaction. After any failure, the caller discards the pipeline and builds another, which
reads the spans again from the last checkpoint. Events that were already stored are recognised by their ids, so nothing
is counted twice and no alert is sent twice.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

import sqlalchemy as sa

from mastwatch.alerts.alert import Alert
from mastwatch.alerts.targets import REMINDER_SECONDS
from mastwatch.engine import Engine
from mastwatch.engine.changes import Changes
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event, run_id
from mastwatch.findings import Finding
from mastwatch.server.context import Context
from mastwatch.server.pipeline import self_check
from mastwatch.server.pipeline.backlog import Backlog, RunSegment
from mastwatch.server.pipeline.fleet import FleetLink
from mastwatch.server.pipeline.inbox import Stored
from mastwatch.server.pipeline.opinions import OpinionLink
from mastwatch.server.pipeline.reader import Reader, skip
from mastwatch.server.pipeline.run_cache import RunCache
from mastwatch.store import deletions, detached, erasures, events, findings, partitions, pending, runs, silences

# Larger steps would delay alerts, which may wait for two steps. Smaller ones would pay a step's fixed cost more often.
WEIGHT_PER_STEP = 2_000
SWEEP_SECONDS = 1.0
CHECKPOINT_SECONDS = 5.0
# A checkpoint grows with the number of live runs. Large checkpoints are written less often, so that the cost per span
# stays the same as runs are added.
CHECKPOINT_BYTES_PER_SECOND = 400_000
LONGEST_CHECKPOINT_SECONDS = 30.0


class Pipeline:
    def __init__(self, context: Context, partition: str, *, leads: bool = False) -> None:
        """Take the partition over from its previous owner, and load its live runs.

        Exactly one partition `leads`: it also detects problems across runs, and handles runs that have no partition.
        """
        self._leads = leads
        self._context = context
        self._partition = partition
        self._fleet = FleetLink(context, lambda held: partitions.confirm(held, partition, self._epoch), leads=leads)
        self.engine = Engine(
            context.detection,
            silenced=self._silenced,
            track_changes=True,
            recorder=self._fleet.recorder,
            second_opinion=context.settings.second_opinion,
        )
        self.backlog = Backlog()
        self._cache = RunCache(context, self.engine)
        self._opinions = OpinionLink(context, partition, self.engine, self._cache, leads=leads)
        self._self_check = self_check.SelfCheck()
        self._silences: list[silences.Silence] = []
        self._deleted: set[str] = set()
        self._stored_since_poll: dict[str, RunRecord] = {}
        """These runs are checked against recent erasures, since they may have been stored just after one."""
        self._checkpoint_holds_deleted = False
        self._pending: list[pending.Pending] = []
        self._arrivals: deque[float] = deque()
        self._receiving = False
        self.listening_since = self._read_until = self._checkpointed_at = context.clock()
        self._checkpoint_seconds = CHECKPOINT_SECONDS
        self._next_checkpoint: tuple[partitions.Checkpoint, int] | None = None
        """The next checkpoint, and the backlog's mark when it was taken.

        A checkpoint does not include the events that had already moved to the backlog. It is therefore stored only once
        the backlog has passed the mark, when those events are stored too. Otherwise a crash would lose them.
        """
        self._swept_at = self._reminded_at = self._polled_at = -math.inf
        self.recovered = False
        """True once this pipeline has stored a checkpoint or has nothing to replay.

        It has then got past whatever made the previous pipeline fail.
        """

        with context.store.write() as connection:
            self._epoch, checkpoint = partitions.take_over(connection, partition)
        with context.store.read() as connection:
            live = runs.live(connection, partition)
        for record in live:
            self.engine.admit(record)
        self._reader = Reader(context, checkpoint)
        self.checkpointed = checkpoint.position

    @property
    def position(self) -> int | None:
        return self._reader.position

    def read(self, batches: Sequence[Stored], caught_up: bool) -> None:
        """Assemble these batches into the backlog. `caught_up` says that no more have arrived."""
        arrivals = []
        for stored in batches:
            if ready := self._reader.read(*stored):
                self.backlog.add(*ready)
                arrivals.append(ready[1])
        self._arrivals += arrivals
        self._receiving = caught_up or bool(arrivals)
        # When reading is behind, use the arrival time of the spans being read. On the real clock, every run would look
        # idle.
        self._read_until = self._context.clock() if caught_up or not arrivals else arrivals[-1]
        self.backlog.add(self._reader.assembler.release(self._read_until), self._read_until)
        self._context.metrics.count_blind_spots(self._reader.assembler.take_blind_spots())

    def step(self, *, checkpoint_now: bool = False) -> None:
        """Analyse some of the backlog, and store the results."""
        context, now = self._context, self._context.clock()
        self.engine.config = context.detection
        if abs(now - self._polled_at) >= SWEEP_SECONDS:
            self._poll_store(now)
            self._opinions.poll(now)

        quieter, busiest = self.backlog.take(WEIGHT_PER_STEP)
        alerts_started = self.engine.incidents.alerts_started
        duplicates = self._analyse(quieter)
        # Commit a quieter service's alert now, so that it does not wait for the busiest service's events. Skip this if
        # signals are pending, because a commit would remove them before they have been reported.
        if self.engine.incidents.alerts_started > alerts_started and not self._pending:
            self._commit(self.engine.take_changes(), now, None)
        duplicates += self._analyse(busiest)
        run_time = self.backlog.complete_until(self._read_until)
        self._report_pending(self._read_until)
        if self._receiving and abs(now - self._swept_at) >= SWEEP_SECONDS:
            self._swept_at = now
            self._sweep(run_time)
        self._cache.make_room(run_time)

        checkpoint = self._checkpoint_to_store(now, checkpoint_now)
        self._commit(self.engine.take_changes(), now, checkpoint)
        self.recovered |= checkpoint is not None or (self.position == self.checkpointed and not self.backlog)
        context.metrics.duplicates.inc(duplicates)
        finished = context.clock()
        while self._arrivals and (self._arrivals[0] < run_time or not self.backlog):
            context.metrics.latency.observe(max(0.0, finished - self._arrivals.popleft()))

    def drain(self) -> None:
        """Analyse everything that is still being assembled, because this partition will get no more spans."""
        self.backlog.add(self._reader.assembler.drain(), self._context.clock())
        while self.backlog:
            self.step()

    def _silenced(self, finding: Finding) -> bool:
        return any(silence.matches(finding) for silence in self._silences)

    def _poll_store(self, now: float) -> None:
        """Load the silences, deletions, erasures and signals that other threads and nodes have stored."""
        self._polled_at = now
        self._fleet.poll(now)
        self._apply_erasures(now)
        with self._context.store.read() as connection:
            self._silences = silences.active_silences(connection, now)
            deleted = deletions.deleted_runs(connection)
        if newly_deleted := list(deleted - self._deleted):
            self._delete(newly_deleted)
        self._deleted = deleted
        with self._context.store.read() as connection:
            # Signals are read first, so that a run which is deleted in between has its incidents known here.
            self._pending = pending.waiting(connection, self._partition, unowned=self._leads)
            self.engine.incidents.set_detached(detached.load(connection) if self._leads else (), now)

    def _apply_erasures(self, now: float) -> None:
        store = self._context.store
        if self._stored_since_poll:
            with store.read() as connection:
                erased = erasures.erased_among(connection, self._stored_since_poll.values())
            if erased:
                with store.write() as connection:
                    deletions.delete_runs(connection, erased, now)
            self._stored_since_poll.clear()

    def _delete(self, run_ids: Sequence[str]) -> None:
        """Forget runs that the API has deleted, and delete whatever this pipeline has stored of them since."""
        with self._context.store.write() as connection:
            partitions.confirm(connection, self._partition, self._epoch)
            runs.delete(connection, run_ids)
        for key in run_ids:
            self._cache.forget(key)
        self._fleet.forget(run_ids)
        self._checkpoint_holds_deleted = self.position is not None

    def _analyse(self, segments: Sequence[RunSegment]) -> int:
        """Feed the new events to the engine, and return the number of duplicates."""
        waiting: list[tuple[Event, float, str, int]] = []
        for segment in segments:
            first = segment.events[0][0]
            key = run_id(first.service, first.run, first.execution)
            if first.service == self_check.SERVICE:
                self._finish_self_check([event for event, _, _ in segment.events])
            elif key in self._deleted:
                self._context.metrics.dropped.labels("deleted_run").inc(len(segment.events))
            else:
                waiting += [(event, arrived, key, events.uid(key, event.id)) for event, arrived, _ in segment.events]
        if not waiting:
            return 0
        fresh = []
        with self._context.store.read() as connection:
            seen = events.known(connection, [uid for _, _, _, uid in waiting])
            for event, arrived, key, uid in waiting:
                if uid not in seen or not event.id:
                    seen.add(uid)
                    fresh.append((event, arrived, key))
            self._cache.prepare(connection, {key for _, _, key in fresh})
            self._fleet.recall_conversations(connection, (event for event, _, _ in fresh))
        for event, arrived, _ in fresh:
            try:
                self.engine.feed(event, arrived)
            except Exception:
                skip(self._context, "an event")
        return len(waiting) - len(fresh)

    def _finish_self_check(self, sent: Sequence[Event]) -> None:
        """Write the test loop's run, events, finding and alert like any others, and then roll the transaction back."""
        context, now = self._context, self._context.clock()
        if changes := self._self_check.feed(sent, now):
            with context.store.write() as connection:
                self._save(connection, changes, context.alerts_for(changes.transitions), now)
                connection.rollback()
            context.health.self_check_passed(self._partition)

    def _report_pending(self, now: float) -> None:
        if self._pending:
            with self._context.store.read() as connection:
                self._cache.load(connection, {one.run_id for one in self._pending} - self._deleted)
            for _, key, signal in self._pending:
                self.engine.report(key, signal, now)

    def _sweep(self, now: float) -> None:
        overdue = self.engine.sweep(now, self._context.settings.runs, self.listening_since)
        if overdue:
            with self._context.store.read() as connection:
                self._cache.prepare(connection, [run.record.id for run in overdue])
            for run in overdue:
                self.engine.check_open_calls(run, now)

    def _checkpoint_to_store(self, now: float, wanted: bool) -> partitions.Checkpoint | None:
        """Take a checkpoint if one is due, and return it once the events that precede it have all been analysed."""
        due = wanted or abs(now - self._checkpointed_at) >= self._checkpoint_seconds
        outdated = self.position != self.checkpointed or self._checkpoint_holds_deleted
        if due and outdated and not (self._next_checkpoint and self.backlog):
            self._next_checkpoint = self._reader.checkpoint(self._deleted), self.backlog.mark
            self._checkpoint_holds_deleted = False
        if self._next_checkpoint and self.backlog.has_passed(self._next_checkpoint[1]):
            return self._next_checkpoint[0]
        return None

    def _reminders(self, now: float) -> list[Alert]:
        if abs(now - self._reminded_at) < REMINDER_SECONDS:
            return []
        self._reminded_at = now
        return self._context.alerts_for(self.engine.incidents.reminders(now), reminder=True)

    def _save(self, connection: sa.Connection, changes: Changes, alerts: list[Alert], now: float) -> list[Finding]:
        """Return the findings that were not stored before."""
        runs.save(connection, changes.records.values(), self._partition, self._cache.with_same_indexed_fields(changes))
        events.save(connection, changes.events)
        self._context.notifier.enqueue(connection, alerts, now)
        return findings.save(connection, changes.findings, now)

    def _commit(self, changes: Changes, now: float, checkpoint: partitions.Checkpoint | None) -> None:
        context = self._context
        alerts = context.alerts_for(changes.transitions) + self._reminders(now)
        if not (
            changes.records or changes.detached or alerts or checkpoint or self._pending or self._opinions.has_unsaved
        ):
            return
        with context.store.write() as connection:
            partitions.confirm(connection, self._partition, self._epoch)
            new_findings = self._save(connection, changes, alerts, now)
            self._cache.save_snapshots(connection, changes)
            self._fleet.save(connection, now)
            self._opinions.save(connection)
            pending.remove(connection, self._pending)
            detached.save(connection, changes.detached.values())
            # A restart before the next poll would lose `_stored_since_poll`, so known erasures are applied here too.
            deletions.delete_runs(connection, erasures.erased_among(connection, changes.records.values()), now)
            if checkpoint:
                partitions.save(connection, self._partition, checkpoint)
        self._pending = []
        self._stored_since_poll.update(changes.records)
        if checkpoint:
            self.checkpointed, self._checkpointed_at, self._next_checkpoint = checkpoint.position, now, None
            affordable = len(checkpoint.assembler or b"") / CHECKPOINT_BYTES_PER_SECOND
            self._checkpoint_seconds = min(max(CHECKPOINT_SECONDS, affordable), LONGEST_CHECKPOINT_SECONDS)

        context.metrics.count_changes(changes)
        context.usage.count(changes)
        context.metrics.count_findings(new_findings)
        if alerts:
            context.notifier.wake()
        self._cache.release(changes)
        context.request_opinions(self.engine.take_requests())
        for listener in context.listeners:
            listener(list(changes.records.values()), new_findings)
