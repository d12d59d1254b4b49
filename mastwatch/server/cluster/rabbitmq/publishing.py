"""Publish, and wait for the broker to confirm."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Sequence

from rstream import schema

from mastwatch.config.service import MIB
from mastwatch.server.cluster.broker import BrokerError
from mastwatch.server.cluster.rabbitmq.connection import LARGEST_FRAME, Connection, SuperStream
from mastwatch.server.cluster.rabbitmq.link import Link

# A sender times out after about 10 s, and should receive a 503 before then.
CONFIRM_SECONDS = 5
DEFAULT_FRAME = MIB
FRAME_OVERHEAD = 64
PUBLISHER_ID = 0


class _PartitionPublisher(Link):
    def __init__(self, stream: SuperStream, partition: int) -> None:
        super().__init__(stream, partition, to_read=False)
        self.frame_bytes = DEFAULT_FRAME
        self._numbers = itertools.count()
        self._unconfirmed: dict[int, asyncio.Future[bool]] = {}

    async def send(self, bodies: Sequence[bytes]) -> bool:
        """Return whether the broker has confirmed them all."""
        connection = self.connection
        if connection is None:
            return False
        confirmations = []
        try:
            async with asyncio.timeout(CONFIRM_SECONDS):
                for body in bodies:
                    if self.connection is not connection:
                        return False
                    number = next(self._numbers)
                    confirmation = self._unconfirmed[number] = asyncio.Future()
                    confirmations.append(confirmation)
                    await connection.send_publish_frame(
                        schema.Publish(PUBLISHER_ID, [schema.Message(number, None, body)])
                    )
                return all([await confirmation for confirmation in confirmations])
        except TimeoutError:
            # Dropping the connection also frees what is waiting to be written to it.
            connection.fail(f"it confirmed nothing for {CONFIRM_SECONDS} s; it may be short of disk or memory")
            return False

    async def _open(self, connection: Connection) -> None:
        connection.add_handler(schema.PublishConfirm, self._confirmed)
        connection.add_handler(schema.PublishError, lambda _: connection.fail("it refused a message"))
        await connection.declare_publisher(self._name, None, PUBLISHER_ID)
        # To the broker, 0 means no limit.
        self.frame_bytes = connection.frame_max or LARGEST_FRAME

    def _confirmed(self, frame: schema.PublishConfirm) -> None:
        for number in frame.publishing_ids:
            self._settle(number, confirmed=True)

    def _closed(self) -> None:
        for number in list(self._unconfirmed):
            self._settle(number, confirmed=False)

    def _settle(self, number: int, *, confirmed: bool) -> None:
        confirmation = self._unconfirmed.pop(number, None)
        if confirmation and not confirmation.done():
            confirmation.set_result(confirmed)


class StreamPublisher:
    def __init__(self, stream: SuperStream, loop: asyncio.AbstractEventLoop) -> None:
        self.links = [_PartitionPublisher(stream, partition) for partition in range(len(stream.partitions))]
        self._loop = loop

    @property
    def max_bytes(self) -> int:
        return min(link.frame_bytes for link in self.links) - FRAME_OVERHEAD

    def publish(self, messages: Sequence[tuple[int, bytes]]) -> None:
        by_partition: dict[int, list[bytes]] = {}
        for partition, body in messages:
            by_partition.setdefault(partition, []).append(body)
        try:
            sending = asyncio.run_coroutine_threadsafe(self._send(by_partition), self._loop)
            # `send` has a shorter timeout, so this one is reached only if the event loop has stopped.
            confirmed = sending.result(CONFIRM_SECONDS + 1)
        except TimeoutError:
            confirmed = False
        if not confirmed:
            raise BrokerError("the broker is unavailable")

    async def _send(self, by_partition: dict[int, list[bytes]]) -> bool:
        return all(await asyncio.gather(*(self.links[number].send(bodies) for number, bodies in by_partition.items())))
