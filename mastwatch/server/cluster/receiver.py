"""A receiver node, which acknowledges spans once the broker has confirmed them and stores nothing itself."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence

import xxhash

from mastwatch.background import Background
from mastwatch.ingest.observation import Observation
from mastwatch.privacy.redact import Redactor
from mastwatch.server.cluster.broker import Broker, BrokerError
from mastwatch.server.cluster.metrics import ClusterMetrics
from mastwatch.server.context import Context
from mastwatch.server.pipeline.inbox import SPANS_PER_BATCH, Batch, UnavailableError, encode_batch

# An empty batch is sent this often, so that a worker can tell a quiet partition from one that spans cannot reach.
TICK_SECONDS = 1.0
SHORTEST_TEXT = 250


def partition_of(route: str, partitions: int) -> int:
    """Return the partition for a routing key. Receivers of all releases must agree on this, or a run would be split."""
    return xxhash.xxh3_64_intdigest(route.encode()) % partitions


class ReceiverNode:
    def __init__(self, context: Context, broker: Broker, metrics: ClusterMetrics) -> None:
        self.sink = self
        self._context = context
        self._broker = broker
        self._metrics = metrics
        self._publisher = broker.publisher()
        self._confirmed_at = [float("-inf")] * context.settings.cluster.partitions
        self._confirming = False
        self._ticker = Background("ticks", self._tick, TICK_SECONDS / 2, context.metrics)

    def start(self) -> None:
        self._broker.start()
        self._ticker.start()

    def ready(self) -> bool:
        return self._confirming and self._broker.connected()

    def stop(self, deadline: float) -> None:
        self._ticker.stop(0)
        self._broker.close()

    def routes(self) -> Sequence[str]:
        count = len(self._confirmed_at)
        found: dict[int, str] = {}
        candidates = map(str, itertools.count())
        while len(found) < count:
            route = next(candidates)
            found[partition_of(route, count)] = route
        return list(found.values())

    def append(self, observations: Sequence[Observation]) -> None:
        routed: dict[int, list[Observation]] = {}
        for observation in observations:
            routed.setdefault(partition_of(observation.route, len(self._confirmed_at)), []).append(observation)
        now, limit = self._context.clock(), self._publisher.max_bytes
        messages = [
            (partition, body)
            for partition, own in routed.items()
            for at in range(0, len(own), SPANS_PER_BATCH)
            for body in self._pack(Batch(now, own[at : at + SPANS_PER_BATCH]), limit)
        ]
        if not self._publish(messages):
            raise UnavailableError("the broker is unavailable")

    def _pack(self, batch: Batch, limit: int) -> Iterator[bytes]:
        body, spans = encode_batch(batch), batch.observations
        if len(body) <= limit:
            yield body
        elif len(spans) > 1:
            for half in (spans[: len(spans) // 2], spans[len(spans) // 2 :]):
                yield from self._pack(Batch(batch.arrived, half), limit)
        else:
            self._metrics.cut.inc()
            yield self._cut_to_fit(batch, limit)

    def _cut_to_fit(self, batch: Batch, limit: int) -> bytes:
        """Make one span fit by truncating its texts further and further, and then by dropping its first events."""
        events = batch.observations[0].events
        chars = self._context.settings.limits.text_chars
        while len(body := encode_batch(batch)) > limit and events:
            if chars > SHORTEST_TEXT:
                chars //= 2
                redactor = Redactor(max_chars=chars)
                for event in events:
                    redactor.clean(event)
            else:
                del events[: (len(events) + 1) // 2]
        return body

    def _tick(self) -> None:
        stale = time.monotonic() - TICK_SECONDS
        tick = encode_batch(Batch(self._context.clock(), []))
        quiet = [(partition, tick) for partition, at in enumerate(self._confirmed_at) if at <= stale]
        if quiet:
            self._publish(quiet)

    def _publish(self, messages: Sequence[tuple[int, bytes]]) -> bool:
        began = time.monotonic()
        try:
            self._publisher.publish(messages)
        except BrokerError:
            self._confirming = False
            return False
        self._confirming = True
        for partition, _ in messages:
            self._confirmed_at[partition] = began
        return True
