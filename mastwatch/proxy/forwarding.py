"""Pass a request to its upstream and the response back, as each piece of either arrives."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict
from yarl import URL

from mastwatch.proxy.callers import HEADER_PREFIX
from mastwatch.proxy.upstreams import Upstream
from mastwatch.proxy.watching import MAX_REQUEST_BYTES, Watch

MAX_HEADER_BYTES = 2**16
_CONNECT_SECONDS = 30
# These describe one connection, and not the request or response that it carries (RFC 9110, section 7.6.1).
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade", "host", "expect"}
)
_CLIENT_DEFAULTS = (hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT)
_SERVER_DEFAULTS = (hdrs.CONTENT_TYPE, hdrs.SERVER)


class UpstreamError(Exception):
    """No response came. The message has only the kind of fault, since aiohttp's own may quote a URL with a key."""


def open_session() -> aiohttp.ClientSession:
    """Return a client that adds nothing of its own: no headers, cookies, decompression, limits or deadlines."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=_CLIENT_DEFAULTS,
        auto_decompress=False,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )


def end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    dropped = _HOP_BY_HOP.union(name.strip() for name in headers.get(hdrs.CONNECTION, "").lower().split(","))
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


def headers_for(upstream: Upstream, request: web.Request) -> CIMultiDict[str]:
    given = end_to_end(request.headers).items()
    headers = CIMultiDict((name, value) for name, value in given if not name.lower().startswith(HEADER_PREFIX))
    if upstream.authorization:
        headers[hdrs.AUTHORIZATION] = upstream.authorization
    return headers


class _Relayed(web.StreamResponse):
    """A response whose headers are the upstream's."""

    def __init__(self, received: aiohttp.ClientResponse) -> None:
        super().__init__(status=received.status, reason=received.reason, headers=end_to_end(received.headers))
        self.absent = [name for name in _SERVER_DEFAULTS if name not in received.headers]


async def remove_default_headers(_: web.Request, response: web.StreamResponse) -> None:
    """aiohttp adds these as it sends the headers, so they can only be taken out by this signal's handler."""
    for name in response.absent if isinstance(response, _Relayed) else ():
        response.headers.pop(name, None)


async def forward(
    session: aiohttp.ClientSession,
    request: web.Request,
    upstream: Upstream,
    url: str,
    headers: CIMultiDict[str],
    body: bytes | AsyncIterator[bytes] | None,
    watch: Watch | None,
) -> web.StreamResponse:
    """A client that disconnects cancels this task, and leaving the block then closes the upstream's connection."""
    try:
        received = await session.request(
            request.method,
            URL(url, encoded=True),
            headers=headers,
            data=body,
            allow_redirects=False,
            proxy=upstream.http_proxy,
        )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UpstreamError(f"no answer came from {upstream.origin} ({type(error).__name__})") from None
    async with received:
        response = _Relayed(received)
        if watch:
            watch.response(received.status, received.headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            await _relay_body(request, received, response, watch)
        return response


async def _relay_body(
    request: web.Request, received: aiohttp.ClientResponse, response: web.StreamResponse, watch: Watch | None
) -> None:
    while True:
        try:
            chunk = await received.content.readany()
        except aiohttp.ClientError as error:
            if watch:
                watch.close(f"the response broke off ({type(error).__name__})")
            # The connection is closed abruptly, so that the client does not take a partial response for a whole one.
            if request.transport:
                request.transport.close()
            return
        if not chunk:
            return
        is_complete = watch is not None and watch.chunk(chunk)
        await response.write(chunk)
        # A client may send its next request as soon as it has the last event, before this response has ended.
        if watch and is_complete:
            watch.close()


async def forward_websocket(
    session: aiohttp.ClientSession, request: web.Request, upstream: Upstream, url: str, headers: CIMultiDict[str]
) -> web.StreamResponse:
    """Relay a WebSocket's messages both ways. They are not read."""
    protocols = [name.strip() for name in headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL, "").split(",") if name.strip()]
    own = CIMultiDict(pair for pair in headers.items() if not pair[0].lower().startswith("sec-websocket-"))
    try:
        far = await session.ws_connect(
            URL(url, encoded=True),
            headers=own,
            protocols=protocols,
            max_msg_size=MAX_REQUEST_BYTES,
            proxy=upstream.http_proxy,
        )
    except aiohttp.WSServerHandshakeError as refusal:
        return web.Response(status=refusal.status if refusal.status >= 300 else 502)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UpstreamError(f"no answer came from {upstream.origin} ({type(error).__name__})") from None
    async with far:
        near = web.WebSocketResponse(protocols=[far.protocol] if far.protocol else (), max_msg_size=MAX_REQUEST_BYTES)
        await near.prepare(request)
        await asyncio.gather(_relay_messages(near, far), _relay_messages(far, near))
        return near


Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def _relay_messages(source: Socket, target: Socket) -> None:
    with suppress(ConnectionError):
        while (message := await source.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
            await (target.send_str if isinstance(message.data, str) else target.send_bytes)(message.data)
        if message.type is aiohttp.WSMsgType.CLOSE and message.data:
            await target.close(code=message.data, message=(message.extra or "").encode())
        else:
            await target.close(code=aiohttp.WSCloseCode.GOING_AWAY)
