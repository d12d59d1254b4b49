"""The broker interface on a RabbitMQ super stream."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable

from mastwatch.config.cluster import ClusterConfig
from mastwatch.server.cluster.metrics import ClusterMetrics
from mastwatch.server.cluster.rabbitmq.balancing import keep_balanced
from mastwatch.server.cluster.rabbitmq.connection import Exclusively, SuperStream
from mastwatch.server.cluster.rabbitmq.link import Link
from mastwatch.server.cluster.rabbitmq.publishing import StreamPublisher
from mastwatch.server.cluster.rabbitmq.reading import StreamSubscription

logger = logging.getLogger("mastwatch")

CLOSE_SECONDS = 1


class RabbitMq:
    """A `Broker` that runs its connections on its own thread and event loop."""

    def __init__(self, config: ClusterConfig, metrics: ClusterMetrics, exclusively: Exclusively) -> None:
        self._stream = SuperStream(config, exclusively)
        self._exclusively = exclusively
        self._metrics = metrics
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="broker", daemon=True)
        self._links: list[Link] = []
        self._logged_failures: set[str] = set()

    def publisher(self) -> StreamPublisher:
        publisher = StreamPublisher(self._stream, self._loop)
        self._links += publisher.links
        return publisher

    def subscribe(self, partition: int, wake: Callable[[], None], able: Callable[[], bool]) -> StreamSubscription:
        subscription = StreamSubscription(self._stream, partition, self._loop, self._metrics, wake, able)
        self._links.append(subscription)
        return subscription

    def start(self) -> None:
        self._thread.start()

    def connected(self) -> bool:
        return all(link.working for link in self._links)

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        self._loop.run_until_complete(self._keep_links())

    async def _keep_links(self) -> None:
        tasks = [asyncio.create_task(link.keep(self._report)) for link in self._links]
        if subscriptions := [link for link in self._links if isinstance(link, StreamSubscription)]:
            balancing = keep_balanced(subscriptions, self._exclusively, lambda: self._report(None))
            tasks.append(asyncio.create_task(balancing))
        await self._closing.wait()
        # Before Python 3.12, `wait_for` swallows a cancellation that comes together with its result.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=CLOSE_SECONDS / 10)

    def _report(self, failure: str | None) -> None:
        """Log each cause once per outage, not once per partition and attempt."""
        if failure is None:
            if self.connected():
                self._logged_failures.clear()
                logger.info("connected to the broker")
        elif failure not in self._logged_failures:
            self._logged_failures.add(failure)
            logger.warning("the broker is unavailable, and will be retried: %s", failure)
