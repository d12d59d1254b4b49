"""Read a partition for as long as the broker assigns it to this worker.

Each partition has two subscriptions. The first is a RabbitMQ "single active consumer", which receives no messages and
only tells us whether the partition is assigned to this worker. The second reads the messages. They are separate because
a single active consumer can choose its offset only when it becomes active, whereas a pipeline goes back to its
checkpoint after any failure.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from rstream import OffsetSpecification, OffsetType, schema

from mastwatch.config.service import MIB
from mastwatch.server.cluster.metrics import ClusterMetrics
from mastwatch.server.cluster.rabbitmq.connection import Connection, SuperStream, explain
from mastwatch.server.cluster.rabbitmq.link import Link

logger = logging.getLogger("mastwatch")

ASSIGNMENT_ID = 0
READER_IDS = 255
# Once this many bytes are unread, the broker gets no more credit. It may still send the chunks that it has credit for.
BUFFER_BYTES = 2 * MIB
CHUNK_CREDIT = 16
CREDIT_STEP = CHUNK_CREDIT // 2
# A position is a stored format. It holds the message's offset, followed by the low bits of the time in seconds at which
# the broker wrote it. Offsets restart in a new stream, and are reused if the broker loses its latest messages, so the
# time is needed to tell two messages with the same offset apart.
STAMP_BITS = 23
STAMPS = 1 << STAMP_BITS


@dataclass(slots=True, eq=False)
class _Cursor:
    """A buffer of messages, which the event loop's thread fills and the worker's thread empties.

    Each thread writes only its own fields.
    """

    after: int | None
    messages: deque[tuple[int, bytes]] = field(default_factory=deque)
    bytes_in: int = 0
    bytes_out: int = 0
    by_time: bool = False
    """True if the message at `after` no longer exists, so that reading must resume from the time it was written."""

    @property
    def full(self) -> bool:
        return self.bytes_in - self.bytes_out >= BUFFER_BYTES

    def start(self) -> schema.OffsetSpec:
        if self.after is None:
            return schema.OffsetSpec.from_params(OffsetType.FIRST, None)
        offset, stamp = divmod(self.after, STAMPS)
        if not self.by_time:
            return schema.OffsetSpec.from_params(OffsetType.OFFSET, offset)
        now = int(time.time())
        return schema.OffsetSpec.from_params(OffsetType.TIMESTAMP, (now - (now - stamp) % STAMPS) * 1000)


class StreamSubscription(Link):
    def __init__(
        self,
        stream: SuperStream,
        partition: int,
        loop: asyncio.AbstractEventLoop,
        metrics: ClusterMetrics,
        wake: Callable[[], None],
        able: Callable[[], bool],
    ) -> None:
        super().__init__(stream, partition, to_read=True, wanted=able)
        self._loop = loop
        self._metrics = metrics
        self._wake = wake
        self._joined_on: Connection | None = None
        self._active = False
        self._cursor = _Cursor(None)
        # The broker is asked to fill a cursor only after `read` has been called on it, because a cursor left from an
        # earlier assignment may never be used.
        self._requested: _Cursor | None = None
        self._served: _Cursor | None = None
        self._reader_id = 0
        self._first_chunk = False
        self._reader_invalid = False
        self._credit_owed = 0

    @property
    def working(self) -> bool:
        return self._joined_on is not None and self._joined_on is self.connection

    async def join_group(self) -> None:
        """Join the partition's consumer group, as its last member."""
        if connection := self.connection:
            group = {"single-active-consumer": "true", "name": "mastwatch-workers", "super-stream": self._stream.name}
            start = schema.OffsetSpec.from_params(OffsetType.NEXT, None)
            try:
                await connection.subscribe(self._name, ASSIGNMENT_ID, start, 0, group)
            except Exception as error:
                connection.fail(explain(error))
            else:
                self._joined_on = connection

    def assigned(self) -> bool:
        return self._active

    def seek(self, after: int | None) -> None:
        self._cursor = _Cursor(after)

    def read(self, max_bytes: int) -> tuple[list[tuple[int, bytes]], bool]:
        cursor = self._cursor
        messages = []
        until = cursor.bytes_out + max_bytes
        while cursor.messages and cursor.bytes_out < until:
            messages.append(cursor.messages.popleft())
            cursor.bytes_out += len(messages[-1][1])
        if self._active and (self._requested is not cursor or self._credit_owed >= CREDIT_STEP):
            self._requested = cursor
            self._loop.call_soon_threadsafe(self._changed.set)
        return messages, not cursor.messages

    async def _open(self, connection: Connection) -> None:
        async def on_assignment(frame: schema.ConsumerUpdateResponse) -> None:
            self._active, self._requested = bool(frame.active), None
            self._changed.set()
            await connection.consumer_update(frame.correlation_id, OffsetSpecification(OffsetType.NEXT, 0))
            self._wake()

        async def on_chunk(frame: schema.Deliver) -> None:
            if frame.subscription_id == self._reader_id and self._served and not self._reader_invalid:
                try:
                    self._take(self._served, frame)
                except Exception as error:
                    # Otherwise rstream would continue with the next chunk, and this chunk's messages would be skipped.
                    self._reader_invalid = True
                    connection.fail(f"a chunk could not be read ({type(error).__name__})")
                await self._grant_credit(connection)

        connection.add_handler(schema.ConsumerUpdateResponse, on_assignment)
        connection.add_handler(schema.Deliver, on_chunk, name=str(ASSIGNMENT_ID))
        await connection.run_queue_listener_task(ASSIGNMENT_ID, on_chunk)

    async def _adjust(self, connection: Connection) -> None:
        if self._served and (self._reader_invalid or self._served is not self._requested):
            self._served, self._credit_owed = None, 0
            await connection.unsubscribe(self._reader_id)
        if self._active and self._requested and not self._served:
            # Each reader gets a new id, so that chunks still in flight to the old reader are not mistaken for its own.
            self._reader_id = self._reader_id % READER_IDS + 1
            self._served, self._first_chunk, self._reader_invalid = self._requested, True, False
            await connection.subscribe(self._name, self._reader_id, self._served.start(), CHUNK_CREDIT)
        # If retention deletes the segment that the broker is about to send, it sends nothing more until it gets a
        # credit frame. So one is sent at every check, even if no credit is owed.
        await self._grant_credit(connection, least=0)

    def _closed(self) -> None:
        self._active, self._requested, self._served, self._credit_owed = False, None, None, 0

    async def _grant_credit(self, connection: Connection, least: int = CREDIT_STEP) -> None:
        if self._served and self._credit_owed >= least and not self._served.full:
            credit, self._credit_owed = self._credit_owed, 0
            await connection.credit(self._reader_id, credit)

    def _take(self, cursor: _Cursor, chunk: schema.Deliver) -> None:
        stamp = chunk.timestamp // 1000 % STAMPS
        bodies = chunk.get_messages()
        positions = [(chunk.chunk_first_offset + index) * STAMPS + stamp for index in range(len(bodies))]
        self._credit_owed += 1
        skip = 0
        missing = chunk.chunk_first_offset - (0 if cursor.after is None else cursor.after // STAMPS + 1)
        if self._first_chunk and not cursor.by_time:
            if cursor.after in positions:
                skip = -missing
            elif missing < 0:
                self._metrics.resets.inc()
                logger.warning("%s was replaced or lost its latest messages; resuming by timestamp", self._name)
                cursor.by_time = True
                self._reader_invalid = True
                self._changed.set()
                return
        # Retention can also overtake a reader that is subscribed, and the broker then skips ahead with no error.
        if missing > 0 and not cursor.by_time:
            self._metrics.lost.inc(missing)
            logger.warning("the broker deleted %d messages of %s before they were read", missing, self._name)
        self._first_chunk = cursor.by_time = False
        cursor.messages.extend(zip(positions[skip:], bodies[skip:], strict=True))
        cursor.bytes_in += sum(map(len, bodies[skip:]))
        cursor.after = positions[-1]
        self._wake()
