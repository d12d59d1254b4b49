"""The proxy's HTTP server: who may use it, where each request goes, and which requests are watched."""

from __future__ import annotations

import asyncio
import hmac
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp import hdrs, web

from mastwatch.hooks._api.watch import stats
from mastwatch.hooks._recording.exchange import Exchange
from mastwatch.hooks._safety.faults import RunStopped, catch_faults, log_once
from mastwatch.hosts import is_loopback
from mastwatch.providers.api import Api
from mastwatch.providers.apis import CHAT_COMPLETIONS, RESPONSES, api_for
from mastwatch.proxy import forwarding
from mastwatch.proxy.callers import HEADER_PREFIX, identify
from mastwatch.proxy.forwarding import UpstreamError
from mastwatch.proxy.runs import Runs
from mastwatch.proxy.upstreams import OWN_PREFIX, Upstream, Upstreams
from mastwatch.proxy.watching import MAX_REQUEST_BYTES, Watch

MAX_HELD_BYTES = 512 * 2**20
"""The most bytes of request bodies held at once. Past it, requests are forwarded without being read."""
_SWEEP_SECONDS = 1.0
_BACKLOG = 1024


class Proxy:
    def __init__(self, upstreams: Upstreams, runs: Runs, token: str | None = None) -> None:
        self._upstreams, self._runs, self._token = upstreams, runs, token
        self._held_bytes = _HeldBytes()

    @asynccontextmanager
    async def serving(
        self, listener: socket.socket, *, tls: ssl.SSLContext | None = None, drain_seconds: float = 0.1
    ) -> AsyncIterator[None]:
        """Serve for the length of the block. Then give requests `drain_seconds` to finish, and end every run."""
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        app.on_response_prepare.append(forwarding.remove_default_headers)
        # aiohttp logs the headers of a request that it cannot parse, and they may hold a key.
        silent = logging.Logger("mastwatch.proxy.http", logging.CRITICAL)
        runner = web.AppRunner(
            app,
            access_log=None,
            logger=silent,
            handler_cancellation=True,
            auto_decompress=False,
            shutdown_timeout=drain_seconds,
            max_line_size=forwarding.MAX_HEADER_BYTES,
            max_field_size=forwarding.MAX_HEADER_BYTES,
        )
        async with forwarding.open_session() as self._session:
            await runner.setup()
            await web.SockSite(runner, listener, ssl_context=tls, backlog=_BACKLOG).start()
            sweeping = asyncio.create_task(self._end_quiet_runs())
            try:
                yield
            finally:
                sweeping.cancel()
                await runner.cleanup()
                self._runs.end_all()

    async def _end_quiet_runs(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with catch_faults:
                self._runs.end_quiet(time.monotonic())

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        path, _, query = request.raw_path.partition("?")
        if path == f"/{OWN_PREFIX}/healthz":
            return web.Response(text="ok")
        api = api_for(path) if request.method == hdrs.METH_POST else None
        if (admitted := self._admit(request, path)) is None:
            if self._token:
                return _error(api, 401, "proxy_token", "this proxy needs its token, in the base URL or a header")
            return _error(api, 403, "proxy_host", "this proxy has no token, so it answers only to a loopback name")
        if admitted == f"/{OWN_PREFIX}/status":
            return web.json_response({"open_runs": len(self._runs), **self._runs.counts, "events": stats()})
        if (route := self._upstreams.route(admitted, request.headers)) is None:
            names = ", ".join(f"/{name}" for name in self._upstreams)
            return _error(api, 404, "no_upstream", f"no upstream has this path; begin it with one of {names}")
        upstream, path = route
        self._runs.counts["requests"] += 1
        # `catch_faults` logs a fault's type and location, and nothing of the request.
        with catch_faults:
            try:
                return await self._forward(request, upstream, path, upstream.url(path, query), api)
            except UpstreamError as error:
                self._runs.counts["upstream_failures"] += 1
                return _error(api, 502, "upstream_unreachable", str(error))
            except RunStopped as stop:
                self._runs.counts["refused_requests"] += 1
                return _error(api, 400, "run_stopped", stop.reason)
        return _error(api, 502, "proxy_fault", "the request could not be forwarded; see the proxy's log")

    def _admit(self, request: web.Request, path: str) -> str | None:
        """Return the path without the token, or `None` if the request may not use the proxy."""
        if self._token is None:
            # A web page can reach loopback under a name of its own, by DNS rebinding.
            with suppress(ValueError):
                return path if is_loopback(urlsplit(f"//{request.host}").hostname or "") else None
            return None
        first, slash, rest = path[1:].partition("/")
        for given, remainder in ((unquote(first), slash + rest), (request.headers.get(f"{HEADER_PREFIX}token"), path)):
            if given and hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
                return remainder
        return None

    async def _forward(
        self, request: web.Request, upstream: Upstream, path: str, url: str, api: Api | None
    ) -> web.StreamResponse:
        headers = forwarding.headers_for(upstream, request)
        if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
            self._runs.counts["unwatched_websockets"] += 1
            log_once("websocket", "mastwatch forwards WebSockets, but cannot watch the model calls inside them")
            return await forwarding.forward_websocket(self._session, request, upstream, url, headers)
        peer = request.transport and request.transport.get_extra_info("peername")
        caller, keys = identify(request.headers, request.query.items(), peer)
        # The token is part of the base URL, which an agent may print and which no pattern would take for a secret.
        keys += [self._token] if self._token else []
        body: bytes | AsyncIterator[bytes] | None = request.content.iter_any() if request.body_exists else None
        watch, held = None, _HeldBody(self._held_bytes)
        try:
            if api and await held.read(request.content):
                watch, body = Watch(api, self._runs, caller, keys), held.take()
                if advised := watch.request(path, body, headers.get(hdrs.CONTENT_ENCODING, "")):
                    body, headers[hdrs.CONTENT_LENGTH] = advised, str(len(advised))
                    headers.pop(hdrs.CONTENT_ENCODING, None)
            elif api:
                self._runs.counts["oversized_requests"] += 1
                body = _rest_after(held.take(), request.content)
            elif (caller.key, RESPONSES.fetched_id(path) or "") in Exchange.in_background:
                watch = Watch(RESPONSES, self._runs, caller, keys)
                watch.await_background()
            return await forwarding.forward(self._session, request, upstream, url, headers, body, watch)
        except UpstreamError as error:
            if watch:
                watch.close(str(error))
            raise
        finally:
            held.release()
            if watch:
                watch.close()


@dataclass
class _HeldBytes:
    count: int = 0


class _HeldBody:
    """A request's body, which counts towards the proxy's total until its response has ended."""

    def __init__(self, total: _HeldBytes) -> None:
        self._total, self._size = total, 0
        self._chunks: list[bytes] = []

    async def read(self, content: aiohttp.StreamReader) -> bool:
        """Read while there is room. Return whether all of the body fitted."""
        while chunk := await content.readany():
            self._chunks.append(chunk)
            self._size += len(chunk)
            self._total.count += len(chunk)
            if self._size > MAX_REQUEST_BYTES or self._total.count > MAX_HELD_BYTES:
                return False
        return True

    def take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    def release(self) -> None:
        self._total.count -= self._size


async def _rest_after(start: bytes, content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    yield start
    async for chunk in content.iter_any():
        yield chunk


def _error(api: Api | None, status: int, code: str, message: str) -> web.Response:
    """The SDKs retry a 5xx and not a 4xx. OpenAI's and Anthropic's also obey the header."""
    body = (api or CHAT_COMPLETIONS).error_body(status, code, f"mastwatch: {message}")
    return web.json_response(body, status=status, headers={"x-should-retry": str(status >= 500).lower()})
