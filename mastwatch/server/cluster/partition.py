"""Analyse one partition for as long as the broker assigns it to this worker.

A partition's clock is the arrival time of its messages. Receivers send empty messages, called ticks, to keep that clock
moving. As a result, reading a backlog, replaying after a takeover and reading live all assemble the same events, and a
run never looks idle only because the worker is behind.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import msgspec

from mastwatch.server.cluster.broker import Broker
from mastwatch.server.cluster.lock import end_stuck_writer
from mastwatch.server.cluster.metrics import ClusterMetrics
from mastwatch.server.cluster.receiver import TICK_SECONDS
from mastwatch.server.context import Context
from mastwatch.server.pipeline import WEIGHT_PER_STEP, Pipeline
from mastwatch.server.pipeline.owner import Owner

logger = logging.getLogger("mastwatch")

# A gap this long between messages means that no receiver was running. Senders may still hold spans from that time.
OUTAGE_SECONDS = 10 * TICK_SECONDS
# A worker waits this long before it takes a partition back. Otherwise two workers that both believe they own it would
# spend all their time loading its runs.
RETAKE_SECONDS = 1
POLL_SECONDS = 0.5
# A pipeline step costs several round trips to the store, so messages accumulate for this long between steps.
GATHER_SECONDS = 0.2
BYTES_PER_READ = 4 * 1024 * 1024
# This much weight (see `pipeline.backlog`) is read ahead, and services take turns within it. Each partition that is
# behind holds that much in memory.
READ_AHEAD = 4 * WEIGHT_PER_STEP


class _BatchHeader(msgspec.Struct):
    """A `Batch`, without the cost of decoding its spans."""

    arrived: float


_decode_header = msgspec.msgpack.Decoder(_BatchHeader).decode


class Partition(Owner):
    """`able` says whether this worker can take the partition. Each use of the store happens inside `slot()`."""

    def __init__(
        self,
        context: Context,
        number: int,
        broker: Broker,
        metrics: ClusterMetrics,
        able: Callable[[], bool],
        slot: Callable[[], AbstractContextManager[None]],
    ) -> None:
        config = context.settings.cluster
        # The name includes the number of partitions, because changing that number sends runs to different partitions.
        super().__init__(context, f"{config.stream}-{number}/{config.partitions}", POLL_SECONDS)
        self.leads = number == 0
        self.number = number
        self._metrics = metrics
        self._slot = slot
        self._last_message_at = 0.0
        self._read_until: float | None = None
        self._analysed_until: float | None = None
        self._subscription = broker.subscribe(number, self.thread.wake, able)

    @property
    def lag(self) -> float | None:
        """How many seconds analysis is behind, or `None` if the partition is not assigned to this worker.

        The lag keeps rising while the pipeline fails and is rebuilt.
        """
        until = self._analysed_until
        return None if until is None else max(0.0, self._context.clock() - until)

    def catch_up(self) -> None:
        behind = True
        while behind and not self.thread.stopping:
            if not self._subscription.assigned():
                self.drop()
                self._context.health.forget(self.name)
                self._analysed_until = None
                return
            with self._slot():
                behind = self._read_and_analyse()
        time.sleep(0 if self.thread.stopping else GATHER_SECONDS)

    def _superseded(self) -> None:
        # The partition may still be assigned to us, since a previous owner can unfreeze and take it over in the store.
        time.sleep(RETAKE_SECONDS)

    def _read_and_analyse(self) -> bool:
        """Read some messages and run one pipeline step. Return whether more work is waiting."""
        pipeline = self.pipeline or self.take_over()
        drained = False
        if sum(pipeline.backlog.weights().values()) < READ_AHEAD:
            batches, drained = self._subscription.read(BYTES_PER_READ)
            if batches:
                self._last_message_at = time.monotonic()
            for _, body in batches:
                self._note_arrival(pipeline, body)
            # During an outage the pipeline is given an empty read. That releases the spans held for assembly and keeps
            # alerts firing, without marking any run as idle.
            if batches or time.monotonic() - self._last_message_at >= OUTAGE_SECONDS:
                pipeline.read(batches, caught_up=False)
            elif not pipeline.backlog:
                return False
        self._step(pipeline)
        if self._read_until:
            self._analysed_until = pipeline.backlog.complete_until(self._read_until)
        return not drained or bool(pipeline.backlog)

    def _note_arrival(self, pipeline: Pipeline, body: bytes) -> None:
        try:
            arrived = _decode_header(body).arrived
        except msgspec.DecodeError:
            # The pipeline counts and logs the unreadable message.
            return
        latest = self._read_until or arrived
        if arrived - latest > OUTAGE_SECONDS:
            pipeline.listening_since = max(pipeline.listening_since, arrived)
        self._read_until = max(latest, arrived)

    def take_over(self) -> Pipeline:
        context = self._context
        self._analysed_until = self._analysed_until or context.clock()
        if end_stuck_writer(context.store, self.name):
            logger.warning("ended a transaction that the last owner of partition %s had left open", self.name)
        pipeline = super().take_over()
        self._subscription.seek(pipeline.position)
        self._last_message_at, self._read_until = time.monotonic(), None
        self._metrics.takeovers.inc()
        return pipeline
