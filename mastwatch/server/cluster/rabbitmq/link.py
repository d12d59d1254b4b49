"""One partition's connection to the broker. After any failure it is closed and opened again."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from mastwatch.server.cluster.rabbitmq.connection import SILENT_SECONDS, Connection, SuperStream, explain

RETRY_SECONDS = 0.5
CHECK_SECONDS = 1


class Link(ABC):
    def __init__(
        self, stream: SuperStream, partition: int, *, to_read: bool, wanted: Callable[[], bool] = lambda: True
    ) -> None:
        self.connection: Connection | None = None
        """The open connection, or `None` while connecting and after a failure."""
        self._stream = stream
        self._partition = partition
        self._name = stream.partitions[partition]
        self._to_read = to_read
        self._wanted = wanted
        self._changed = asyncio.Event()

    @property
    def working(self) -> bool:
        return self.connection is not None

    def reconnect(self) -> None:
        self.connection = None
        self._changed.set()

    async def keep(self, report: Callable[[str | None], None]) -> None:
        """Stay connected until cancelled. `report` is given each failure, and `None` on connecting."""
        failures = 0
        while True:
            try:
                if self._wanted():
                    await self._serve(failures, report)
            except Exception as error:
                failures += 1
                report(explain(error))
            await asyncio.sleep(RETRY_SECONDS)

    async def _serve(self, attempt: int, report: Callable[[str | None], None]) -> None:
        connection = await self._stream.connect(self._partition, attempt, self._changed, to_read=self._to_read)
        try:
            await self._open(connection)
            self.connection = connection
            report(None)
            while self.connection and self._wanted():
                self._changed.clear()
                connection.check()
                async with asyncio.timeout(SILENT_SECONDS):
                    await self._adjust(connection)
                with suppress(TimeoutError):
                    async with asyncio.timeout(CHECK_SECONDS):
                        await self._changed.wait()
        finally:
            self.connection = None
            connection.abort()
            self._closed()

    @abstractmethod
    async def _open(self, connection: Connection) -> None: ...

    async def _adjust(self, connection: Connection) -> None:  # noqa: B027
        """Update the connection's subscriptions. This is called after `_changed` is set, and every `CHECK_SECONDS`."""

    @abstractmethod
    def _closed(self) -> None: ...
