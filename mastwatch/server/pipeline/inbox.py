"""Where acknowledged spans wait to be analysed: a table on a single node, a broker's stream in a cluster."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
import sqlalchemy as sa
import zstandard

from mastwatch.ingest.observation import Observation
from mastwatch.server.context import Context
from mastwatch.server.pipeline.backlog import CHARS_PER_WEIGHT
from mastwatch.store import StoreError, schema

LOCAL_PARTITION = "local"
SPANS_PER_BATCH = 512
# Reads are large, because reading is much faster than analysis, and a quiet service's spans cannot take their turn in
# the backlog until they have been read.
BATCHES_PER_READ = 2_048
BYTES_PER_READ = 16 * 1024 * 1024
# When a service has more than this weight waiting, its responses are delayed by up to `HOLD_SECONDS`. That slows its
# exporter without losing spans. It keeps the service's own alerts on time too, unless it has so many exporters that
# they fill the backlog anyway.
PACED_WEIGHT = 5_000
HOLD_SECONDS = 3
# Delayed requests may fill this share of `limits.concurrent_requests`.
HELD_SHARE = 0.25
# Between `limits.backlog_spans` and this multiple of it, only services that are under their fair share are admitted.
# Beyond it, none is.
HARD_LIMIT_FACTOR = 2
# Once analysis has been failing for this long, new spans are refused, so that senders learn that they are not being
# analysed.
STALLED_SECONDS = 10
_PART = "inbox"
_INSERT = schema.inbox.insert().returning(schema.inbox.c.seq, sort_by_parameter_order=True)


class Batch(msgspec.Struct, gc=False):
    """A stored format: add fields with defaults, and never rename one."""

    arrived: float
    observations: list[Observation]


Stored = tuple[int, bytes] | tuple[int, bytes, Batch]
"""A batch's position and bytes, and also the decoded batch if it is still in memory."""

encode_batch = msgspec.msgpack.Encoder().encode
decode_batch = msgspec.msgpack.Decoder(Batch).decode


def _packed(body: bytes) -> bytes:
    """Compress a row.

    This pays because SQLite writes each byte four times: to its log and its file, and to both again as zeros on
    deletion.
    """
    return zstandard.compress(body, level=1)


def unpacked(row: bytes) -> bytes:
    """Decompress a row, or return it unchanged if that fails.

    Earlier releases stored rows uncompressed. A damaged row is skipped later, when it is decoded.
    """
    try:
        return zstandard.ZstdDecompressor().decompressobj().decompress(row)
    except (zstandard.ZstdError, TypeError):
        return row


class OverloadedError(Exception):
    """Too many spans are waiting to be analysed. The message names the limit."""


class UnavailableError(Exception):
    """Spans cannot be stored durably right now."""


class Sink(Protocol):
    def append(self, observations: Sequence[Observation]) -> None:
        """Return once these will survive a crash, or raise `OverloadedError` or `UnavailableError`."""

    def routes(self) -> Sequence[str]:
        """Return an `Observation.route` for each partition that this sink leads to."""


@dataclass(slots=True)
class _Append:
    batches: list[tuple[bytes, Batch]] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)
    service: str = ""
    weight: int = 0
    stored: bool = False
    error: str | None = None

    def add(self, batch: Batch) -> None:
        body = encode_batch(batch)
        self.batches.append((body, batch))
        self.rows.append(_packed(body))


class LocalInbox:
    """The single node's `Sink`. `read` returns the batches in order, each with an increasing position."""

    def __init__(self, context: Context, on_append: Callable[[], None]) -> None:
        self._on_append = on_append
        self._context = context
        self._store = context.store
        self._to_commit: deque[_Append] = deque()
        self._commit_lock = threading.Lock()
        self._position = -1
        self._room = threading.Condition()
        self._held = 0
        self._stored: deque[tuple[list[int], str, int]] = deque()
        self._in_memory: dict[int, tuple[bytes, Batch]] = {}
        self._unread: Counter[str] = Counter()
        self._unanalysed: Mapping[str, int] = {}
        context.metrics.backlog.set_function(lambda: self._waiting().total())

    def routes(self) -> Sequence[str]:
        return [LOCAL_PARTITION]

    def append(self, observations: Sequence[Observation]) -> None:
        if failure := self._context.health.failure(LOCAL_PARTITION, STALLED_SECONDS):
            raise UnavailableError(f"spans cannot be analysed: {failure}")
        # A Collector may mix services in one request. The request is charged to the service with the most spans in it.
        services = Counter(observation.events[0].service for observation in observations if observation.events)
        service = max(services, key=services.__getitem__, default="")
        with self._room:
            self._wait_for_room(service)
            self._unread[service] += len(observations)
        request = _Append(service=service, weight=len(observations))
        try:
            self._encode(observations, request)
            self._to_commit.append(request)
            # The thread that gets the lock commits every waiting request, so many small senders share one disk flush.
            with self._commit_lock:
                if not request.stored and request.error is None:
                    self._commit([self._to_commit.popleft() for _ in range(len(self._to_commit))])
        finally:
            if not request.stored:
                with self._room:
                    self._unread -= Counter({service: request.weight})
        if not request.stored:
            raise UnavailableError(request.error or "the spans could not be stored")
        self._on_append()

    def healthy(self) -> bool:
        health = self._context.health
        # A node that is not ready gets no traffic, so it writes an empty batch to find out whether it has recovered.
        if health.failure(_PART) and self._commit_lock.acquire(blocking=False):
            try:
                empty = _Append()
                empty.add(Batch(self._context.clock(), []))
                self._commit([empty])
            finally:
                self._commit_lock.release()
        return not health.failure(_PART)

    def seek(self, after: int | None) -> None:
        self._position = -1 if after is None else after
        # A rebuilt store may reuse these positions for other batches.
        self._in_memory.clear()

    def read(self) -> tuple[list[Stored], bool]:
        """Return the next batches without waiting, and whether those were all."""
        batches: list[Stored] = []
        size = 0
        with closing(self._following()) as following:
            for stored in following:
                batches.append(stored)
                self._position, size = stored[0], size + len(stored[1])
                if size >= BYTES_PER_READ or len(batches) >= BATCHES_PER_READ:
                    return batches, False
        return batches, True

    def note_progress(self, unanalysed: Mapping[str, int]) -> None:
        """Record how much weight each service still has to be analysed, of the batches that have been read."""
        with self._room:
            read: Counter[str] = Counter()
            while self._stored and self._stored[0][0][-1] <= self._position:
                positions, service, weight = self._stored.popleft()
                read[service] += weight
                for position in positions:
                    self._in_memory.pop(position, None)
            self._unread -= read
            self._unanalysed = unanalysed
            self._room.notify_all()

    def discard(self, position: int) -> None:
        """Delete the batches up to a checkpoint."""
        with self._store.write() as connection:
            connection.execute(schema.inbox.delete().where(schema.inbox.c.seq <= position))

    def _following(self) -> Generator[Stored]:
        """Yield the batches after the current position.

        They come from memory where possible. The table is read only for batches that another process wrote, or that
        have been read once already.
        """
        while cached := self._in_memory.pop(self._position + 1, None):
            yield self._position + 1, *cached
        table = schema.inbox
        query = sa.select(table).where(table.c.seq > self._position).order_by(table.c.seq).limit(BATCHES_PER_READ)
        with self._store.read() as connection, connection.execute(query) as rows:
            yield from ((row.seq, unpacked(row.body)) for row in rows)

    def _waiting(self) -> Counter[str]:
        with self._room:
            return self._unread + Counter(self._unanalysed)

    def _has_room(self, service: str) -> bool:
        limit, waiting = self._context.settings.limits.backlog_spans, self._waiting()
        # Each service counts for at most the limit, so that one huge request cannot use up the other services' room
        # too.
        total = sum(min(weight, limit) for weight in waiting.values())
        return total < limit or (total < HARD_LIMIT_FACTOR * limit and waiting[service] < limit / len(waiting))

    def _wait_for_room(self, service: str) -> None:
        limits = self._context.settings.limits
        max_delay = HOLD_SECONDS if self._held < HELD_SHARE * limits.concurrent_requests else 0
        self._held += 1
        self._room.wait_for(lambda: self._waiting()[service] < PACED_WEIGHT and self._has_room(service), max_delay)
        self._held -= 1
        if not self._has_room(service):
            raise OverloadedError(
                f"{limits.backlog_spans} spans are waiting to be analysed (limits.backlog_spans), "
                f"and service {service!r} has used its share"
            )

    def _encode(self, observations: Sequence[Observation], request: _Append) -> None:
        now = self._context.clock()
        for at in range(0, len(observations), SPANS_PER_BATCH):
            request.add(Batch(now, list(observations[at : at + SPANS_PER_BATCH])))
        if (more := sum(len(body) for body, _ in request.batches) // CHARS_PER_WEIGHT - request.weight) > 0:
            with self._room:
                self._unread[request.service] += more
            request.weight += more

    def _commit(self, requests: list[_Append]) -> None:
        rows = [{"body": row} for request in requests for row in request.rows]
        try:
            with self._store.write() as connection:
                numbers = iter(connection.scalars(_INSERT, rows).all())
        except StoreError as error:
            self._context.health.failed(_PART, error)
            self._context.metrics.errors.labels("store").inc()
            for request in requests:
                request.error = str(error)
            return
        self._context.health.works(_PART)
        for request in requests:
            placed = {next(numbers): batch for batch in request.batches}
            self._in_memory.update(placed)
            self._stored.append((list(placed), request.service, request.weight))
            request.stored = True
