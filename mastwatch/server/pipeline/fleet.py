"""Detect problems across runs, although the runs of one loop may be analysed in different partitions.

Every pipeline writes `FleetRecord`s about its runs to the store. The leading partition reads them all, feeds them to
the `Fleet`, and stores the findings as pending signals. A process that takes that partition over loads the `Fleet`'s
saved state, and then replays the records that were read since, in the same batches (called turns).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import msgspec
import sqlalchemy as sa

from mastwatch.engine.fleet.baselines import Usual
from mastwatch.engine.fleet.core import Fleet
from mastwatch.engine.fleet.recorder import FleetRecorder, conversation_key
from mastwatch.engine.fleet.records import FleetRecord
from mastwatch.engine.opinions.messages import Opinion, Request
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.server.context import Context
from mastwatch.server.pipeline.reader import skip
from mastwatch.store import fleet, loop_runs, pending

SAVE_SECONDS = 30
# In a cluster, records wait this long, so that other workers have time to store the records of earlier runs.
GATHER_SECONDS = 2

_decode_records = msgspec.msgpack.Decoder(list[FleetRecord]).decode


class FleetLink:
    def __init__(self, context: Context, confirm: Callable[[sa.Connection], None], *, leads: bool) -> None:
        """`confirm` raises unless the pipeline still has its partition."""
        self.recorder = FleetRecorder()
        self._context = context
        self._confirm = confirm
        self._leads = leads
        self._dropped = context.metrics.dropped.labels("fleet_memory")
        self._fleet: Fleet | None = None
        self._turn = 0
        self._unsaved = False
        self._deleted_since_save: set[str] = set()
        self._shared_at = float("-inf")

    def recall_conversations(self, connection: sa.Connection, events: Iterable[Event]) -> None:
        """Load what is known of the conversations that these events may be joining."""
        joining = {(each.service, each.conversation) for each in events if each.conversation and each.kind != "run_end"}
        self.recorder.recall(fleet.handovers(connection, [conversation_key(*pair) for pair in joining]))

    def save(self, connection: sa.Connection, now: float) -> None:
        """Store the engine's fleet records, in the transaction that stores its runs."""
        records, handovers = self.recorder.take()
        if records:
            fleet.add_records(connection, msgspec.msgpack.encode(records), now)
        fleet.save_handovers(connection, handovers)

    def forget(self, run_ids: Iterable[str]) -> None:
        """Remove the text of these deleted runs from the fleet's state when it is next saved."""
        if self._leads:
            self._deleted_since_save.update(run_ids)
            self._unsaved = True

    def poll(self, now: float) -> None:
        due = abs(now - self._shared_at) >= SAVE_SECONDS
        if self._leads:
            self._lead(now, save=due)
        elif due:
            with self._context.store.read() as connection:
                body = fleet.state(connection, "usual")
            self._shared_at = now
            try:
                self.recorder.usual = msgspec.msgpack.decode(body, type=dict[str, Usual]) if body else {}
            except msgspec.DecodeError:
                skip(self._context, "baselines")

    def _lead(self, now: float, *, save: bool) -> None:
        context = self._context
        with context.store.read() as connection:
            reader = self._fleet = self._fleet or self._load(connection)
            rows = fleet.unread(connection)
        if rows and context.settings.cluster.role != "single" and abs(now - rows[0].created) < GATHER_SECONDS:
            rows = []
        if not (rows or (save and self._unsaved)):
            return
        dropped = reader.dropped
        requests: list[Request] = []
        found = self._read(reader, [row.body for row in rows], requests)
        self.recorder.usual = reader.baselines.usual()
        if save and self._deleted_since_save:
            reader.forget_text(self._deleted_since_save)
            self._deleted_since_save.clear()
        state = (reader.memory(), msgspec.msgpack.encode(self.recorder.usual)) if save else None
        self._turn += 1
        with context.store.write() as connection:
            self._confirm(connection)
            fleet.mark_read(connection, rows, self._turn)
            for finding in found:
                pending.add(connection, finding.run_id, [finding])
            loop_runs.add(connection, reader.loop_runs)
            if state:
                fleet.save_state(connection, *state)
        self._unsaved, self._shared_at = not save, now if save else self._shared_at
        context.request_opinions(requests)
        self._dropped.inc(reader.dropped - dropped)

    def _load(self, connection: sa.Connection) -> Fleet:
        quiet_seconds = self._context.settings.runs.idle_seconds
        try:
            reader = Fleet(quiet_seconds, fleet.state(connection, "memory"))
        except ValueError:
            skip(self._context, "the saved state of earlier runs")
            reader = Fleet(quiet_seconds)
        for self._turn, bodies in fleet.turns(connection).items():
            # The previous leader has already requested the second opinions for these records, so the requests are
            # discarded.
            self._read(reader, bodies, [])
            self._unsaved = True
        self.recorder.usual = reader.baselines.usual()
        return reader

    def _read(self, reader: Fleet, bodies: list[bytes], requests: list[Request]) -> list[Finding]:
        """Return the findings, and add any requests for a second opinion to `requests`."""

        def ask_later(new: Sequence[Request]) -> list[Opinion]:
            requests.extend(new)
            return []

        records: list[FleetRecord] = []
        for body in bodies:
            try:
                records += _decode_records(body)
            except msgspec.DecodeError:
                skip(self._context, "a batch of fleet records")
        context = self._context
        consult = ask_later if context.settings.second_opinion else None
        return reader.read(records, context.detection, lambda _: skip(context, "a fleet record"), consult)
