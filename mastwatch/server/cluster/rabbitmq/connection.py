"""Connect to a node that serves a partition, and create the super stream if it is missing.

This uses rstream's low-level protocol client, not its consumer or producer. The consumer grants credit before a message
is handled, so its buffer can grow without limit, and neither of them times out when the broker stops responding.
"""

from __future__ import annotations

import asyncio
import logging
import ssl
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from urllib.parse import unquote

import rstream.connection
from pydantic_core import MultiHostUrl
from rstream import exceptions, schema
from rstream.client import Client

from mastwatch.config import ConfigError
from mastwatch.config.cluster import TLS_SCHEME, ClusterConfig
from mastwatch.config.service import MIB
from mastwatch.server.cluster.broker import BrokerError
from mastwatch.store import StoreError

# The broker takes a frozen worker's partitions away after two or three missed heartbeats.
HEARTBEAT_SECONDS = 5
SILENT_SECONDS = 3 * HEARTBEAT_SECONDS
# Logging in has a time limit, so that a node that accepts connections but never responds does not stop us trying the
# next.
LOGIN_SECONDS = 5
LARGEST_FRAME = 16 * MIB
# RabbitMQ's retention deletes whole segments, so a partition needs several.
SEGMENTS_PER_PARTITION = 16

# rstream's log is switched off because it shows whole frames, including passwords and agents' text. This package
# reports the failures instead.
logging.getLogger("rstream").setLevel(logging.CRITICAL)
# By default rstream reads its socket 256 bytes at a time.
rstream.connection.CHUNK_SIZE = MIB

Exclusively = Callable[[], AbstractContextManager[bool]]
"""Tries for a lock that all nodes share, and yields whether it is held."""

_EXPLANATIONS: dict[type[BaseException], str] = {
    exceptions.AuthenticationFailure: "it refused the user name or password in cluster.broker_url",
    exceptions.SASLAuthenticationFailureLoopback: "the user in cluster.broker_url may connect only from localhost",
    exceptions.VirtualHostAccessFailure: "it refused the virtual host in cluster.broker_url",
    exceptions.AccessRefused: "the user in cluster.broker_url lacks a permission on cluster.stream",
    TimeoutError: "it did not respond in time",
}


def explain(error: BaseException) -> str:
    if type(error) in _EXPLANATIONS:
        return _EXPLANATIONS[type(error)]
    # Only these errors' messages are safe to show. Others may quote a frame.
    return (str(error) if isinstance(error, BrokerError | StoreError | OSError) else "") or type(error).__name__


class Connection(Client):
    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None, changed: asyncio.Event) -> None:
        super().__init__(
            host,
            port,
            ssl_context=tls,
            frame_max=LARGEST_FRAME,
            heartbeat=HEARTBEAT_SECONDS,
            connection_name="mastwatch",
            connection_closed_handler=lambda _: self.fail("it closed the connection"),
        )
        self._changed = changed
        self._failure: str | None = None
        # The handler above is called only for a connection that has a stream.
        self.add_stream("")
        self.add_handler(schema.MetadataUpdate, lambda _: self.fail("a partition has moved or is gone"))

    def fail(self, reason: str) -> None:
        self._failure = self._failure or reason
        self._changed.set()
        # Fail the pending requests now, so that they do not wait for their timeouts.
        for response in list(self._waiters.values()):
            if not response.done():
                response.set_exception(BrokerError(self._failure))
                # Mark the exception as retrieved, or asyncio would log it if nothing awaits the response any more.
                response.exception()

    def check(self) -> None:
        if self._failure or not self.is_connection_alive():
            raise BrokerError(self._failure or "it closed the connection")
        if time.monotonic() - self._last_heartbeat > SILENT_SECONDS:
            raise TimeoutError

    def abort(self) -> None:
        """Close the socket at once. Unlike `close`, this does not wait, and it also works on a broken connection."""
        self._is_not_closed = False
        for task in self._tasks.values():
            task.cancel()
        if self._conn and self._conn._writer:
            self._conn._writer.transport.abort()

    def _on_close(self, close: schema.Close) -> None:
        self.fail(f"it closed the connection: {close.reason}")


class SuperStream:
    def __init__(self, config: ClusterConfig, exclusively: Exclusively) -> None:
        assert config.broker_url is not None
        url = MultiHostUrl(config.broker_url.get_secret_value())
        hosts, secure = url.hosts(), url.scheme == TLS_SCHEME
        self.name = config.stream
        self.partitions = [f"{config.stream}-{number}" for number in range(config.partitions)]
        self._config = config
        self._exclusively = exclusively
        self._creating = asyncio.Lock()
        self._nodes = [((h["host"] or "").strip("[]"), h["port"] or (5551 if secure else 5552)) for h in hosts]
        self._login = {
            "vhost": unquote((url.path or "")[1:]) or "/",
            "username": unquote(hosts[0]["username"] or ""),
            "password": unquote(hosts[0]["password"] or ""),
        }
        try:
            self._tls = ssl.create_default_context(cafile=config.broker_ca) if secure else None
        except OSError as error:
            raise ConfigError(f"cluster.broker_ca is not usable PEM: {error}") from None

    async def connect(self, partition: int, attempt: int, changed: asyncio.Event, *, to_read: bool) -> Connection:
        """Connect to a broker node that can serve the partition.

        Any node forwards a published message to the partition's leader, but reading needs a node that has a replica.
        """
        connection = await self._log_in(*self._nodes[(partition + attempt) % len(self._nodes)], changed)
        try:
            await self._ensure(connection)
            leader, replicas = await connection.query_leader_and_replicas(self.partitions[partition])
        except BaseException:
            connection.abort()
            raise
        properties = connection.server_properties or {}
        holders = [(node.host, str(node.port)) for node in (leader, *replicas)]
        if not to_read or (properties.get("advertised_host"), properties.get("advertised_port")) in holders:
            return connection
        connection.abort()
        return await self._log_in(leader.host, leader.port, changed)

    async def _log_in(self, host: str, port: int, changed: asyncio.Event) -> Connection:
        connection = Connection(host, port, self._tls, changed)
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                await connection.start()
                await connection.authenticate(**self._login)
        except BaseException:
            connection.abort()
            raise
        return connection

    async def _ensure(self, connection: Connection) -> None:
        if await connection.partitions(self.name) == self.partitions:
            return
        # RabbitMQ creates a super stream in several steps, so two creators can undo each other's.
        async with self._creating:
            with self._exclusively() as allowed:
                found = await connection.partitions(self.name)
                if found == self.partitions:
                    return
                if not allowed:
                    raise BrokerError("another node may be creating the stream")
                if found:
                    raise BrokerError(
                        f"its stream {self.name} has {len(found)} partitions, "
                        f"but cluster.partitions is {len(self.partitions)}"
                    )
                await self._create(connection)

    async def _create(self, connection: Connection) -> None:
        size = max(SEGMENTS_PER_PARTITION, int(self._config.partition_megabytes * MIB))
        arguments = {
            "max-age": f"{max(1, int(self._config.retention_hours * 3600))}s",
            "max-length-bytes": size,
            "stream-max-segment-size-bytes": min(size // SEGMENTS_PER_PARTITION, 512 * MIB),
            "queue-leader-locator": "balanced",
        }
        keys = [str(number) for number in range(len(self.partitions))]
        await connection.create_super_stream(self.name, self.partitions, keys, arguments)
