"""A worker node, which subscribes to every partition and analyses those that the broker assigns to it."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from mastwatch.background import Background
from mastwatch.ingest.observation import Observation
from mastwatch.server.cluster.broker import Broker
from mastwatch.server.cluster.lock import FINISH_SINGLE_NODE, exclusively
from mastwatch.server.cluster.metrics import ClusterMetrics
from mastwatch.server.cluster.partition import OUTAGE_SECONDS, Partition
from mastwatch.server.cluster.single_node import finish_single_node
from mastwatch.server.context import Context
from mastwatch.server.pipeline.inbox import UnavailableError
from mastwatch.server.pipeline.orphans import Orphans

PROBE_SECONDS = 1
# A worker that cannot reach the store for this long gives up its partitions to the other workers.
RESIGN_SECONDS = 10
# This many partitions let one compute while another waits for the store. More would only wait for the GIL inside their
# transactions, and use up the store's connections.
PARTITIONS_AT_ONCE = 3


class _NoSink:
    def append(self, observations: Sequence[Observation]) -> None:
        raise UnavailableError("this node is a worker (cluster.role); send spans to a receiver")

    def routes(self) -> Sequence[str]:
        return []


class WorkerNode:
    def __init__(self, context: Context, broker: Broker, metrics: ClusterMetrics) -> None:
        self.sink = _NoSink()
        self._context = context
        self._broker = broker
        self._store_seen_at = float("-inf")
        self._single_node_finished = False
        self._slots = threading.Semaphore(PARTITIONS_AT_ONCE)
        self._queue = threading.Lock()
        self._partitions = [
            Partition(context, number, broker, metrics, self._able, self._slot)
            for number in range(context.settings.cluster.partitions)
        ]
        self._probe = Background("store-probe", self._probe_store, PROBE_SECONDS, context.metrics)
        orphans = Orphans(context, [partition.name for partition in self._partitions], self._listening)
        self._threads = [*(partition.thread for partition in self._partitions), self._probe, orphans.thread]
        metrics.lags = self._lags
        metrics.owned.set_function(lambda: sum(partition.pipeline is not None for partition in self._partitions))

    def start(self) -> None:
        for thread in self._threads:
            thread.start()
        self._broker.start()

    def ready(self) -> bool:
        return self._broker.connected() and not self._probe.failing

    def stop(self, deadline: float) -> None:
        # The first pass signals every thread, and the second waits for them. Unfinished work is not lost, because the
        # next owner reads again from the last checkpoint.
        for until in (0, deadline):
            for thread in self._threads:
                thread.stop(until)
        self._broker.close()

    @contextmanager
    def _slot(self) -> Iterator[None]:
        # The lock makes the partitions take turns. With the semaphore alone, a partition that is behind would take its
        # slot straight back.
        with self._queue:
            self._slots.acquire()
        try:
            yield
        finally:
            self._slots.release()

    def _lags(self) -> dict[int, float]:
        return {partition.number: lag for partition in self._partitions if (lag := partition.lag) is not None}

    def _listening(self) -> bool:
        return max(self._lags().values(), default=OUTAGE_SECONDS) < OUTAGE_SECONDS

    def _able(self) -> bool:
        return time.monotonic() - self._store_seen_at < RESIGN_SECONDS

    def _probe_store(self) -> None:
        store = self._context.store
        if not self._single_node_finished:
            # This must finish before any partition is read, because the single node may have left a run's earlier
            # spans.
            with exclusively(store, FINISH_SINGLE_NODE) as held:
                if not held:
                    return
                finish_single_node(self._context)
            self._single_node_finished = True
        with store.read() as connection:
            connection.execute(sa.select(1))
        self._store_seen_at = time.monotonic()
