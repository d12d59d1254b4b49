"""Read a copy of an HTTP response, without changing when or how the application reads it.

A model's client may be built on `httpx` or on `httpx2`. They have one interface, so neither is imported.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import wrapt

from mastwatch.hooks._safety.faults import catches_faults
from mastwatch.providers.api import Api, Reply
from mastwatch.providers.replies import MAX_REPLY_BYTES, ReplyReader


def when_read(response: Any, api: Api, report: Callable[[Reply], object]) -> None:
    """Once the response is closed, call `report` with the reply, or with as much of it as the application read."""
    reader = ReplyReader(api)

    @catches_faults
    def read(body: bytes) -> None:
        try:
            reader.feed(body)
        finally:
            report(reader.reply())

    if response.is_closed:
        read(response.content)
    else:
        response.stream = _Tap(response, read)


class _Tap(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    """Wraps a response's stream, keeps a copy of the bytes that pass, and reports them when the stream is closed."""

    def __init__(self, response: Any, report: Callable[[bytes], object]) -> None:
        super().__init__(response.stream)
        self._self_response_type, self._self_headers = type(response), response.headers
        self._self_report: Callable[[bytes], object] | None = report
        self._self_body = bytearray()

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.__wrapped__:
            self._keep(chunk)
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self.__wrapped__:
            self._keep(chunk)
            yield chunk

    def close(self) -> None:
        self._finish()
        self.__wrapped__.close()

    async def aclose(self) -> None:
        self._finish()
        await self.__wrapped__.aclose()

    def _keep(self, chunk: bytes) -> None:
        if len(self._self_body) <= MAX_REPLY_BYTES:
            self._self_body += chunk

    def _finish(self) -> None:
        report, body = self._self_report, bytes(self._self_body)
        self._self_report, self._self_body = None, bytearray()
        if report is None:
            return
        try:
            # These bytes may still be compressed. Building a second response from them decompresses them.
            body = self._self_response_type(200, headers=self._self_headers, content=body).content
        except Exception:
            body = b""
        report(body)
