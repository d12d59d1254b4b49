"""The proxy never harms traffic, and serves only whom and what it should."""

import asyncio
import gzip
import json
import logging
import socket
import zlib

import aiohttp
import brotli
import pytest
import zstandard
from aiohttp import web
from yarl import URL

from mastwatch.hooks._safety import faults
from mastwatch.providers import history
from mastwatch.proxy import server, watching
from mastwatch.proxy.compression import Decompressor, UnreadableError
from mastwatch.proxy.upstreams import Upstream, Upstreams
from tests.support.agents import KEY

CHAT = "/v1/chat/completions"
ASKING = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
ANSWER = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 7}}
COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstandard.compress}
TOKEN = "a-token-for-this-test"


def answering(body=ANSWER, **options):
    async def handler(_):
        return web.Response(body=body if isinstance(body, bytes) else json.dumps(body).encode(), **options)

    return handler


def chunk(text, finish_reason=None):
    return (
        f"data: {json.dumps({'choices': [{'delta': {'content': text}, 'finish_reason': finish_reason}]})}\n\n".encode()
    )


async def begin_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(chunk("Hel"))
    return response


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        (
            "POST",
            f"{CHAT}?api-version=2025-01&a=%2F%20+b",
            b'{ "messages" : [{"role":"user","content":"caf\\u00e9"}] }',
        ),
        ("POST", "/v1/files", bytes(range(256)) * 4000),
        ("GET", "/v1/models/org%2Fmodel", b""),
        ("DELETE", "/v1/files/1", b""),
        ("HEAD", "/v1/models", b""),
    ],
    ids=["watched", "upload", "get", "delete", "head"],
)
async def test_a_request_and_its_response_are_the_same_as_without_the_proxy(proxy, method, path, body):
    given = [("X-Request-Id", "r1"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Date", "then"), ("Location", "/x")]
    proxy.handler = answering(status=307, reason="Go Elsewhere", headers=given)
    sent = [("Authorization", f"Bearer {KEY}"), ("X-Twice", "1"), ("X-Twice", "Zoë"), ("Accept-Encoding", "br")]
    seen = []
    for base in (proxy.upstream, proxy.url, f"{proxy.url}/openai"):
        url = URL(base + path, encoded=True)
        async with proxy.client.request(method, url, data=body or None, headers=sent, allow_redirects=False) as reply:
            request, received = proxy.received[-1]
            assert request.host == proxy.upstream.removeprefix("http://")
            headers = sorted(pair for pair in request.headers.items() if pair[0] != "Host")
            response = reply.status, reply.reason, sorted(reply.headers.items()), await reply.read()
            seen.append((request.method, request.raw_path, headers, received, response))
    assert seen[0] == seen[1] == seen[2]
    assert len(proxy.received) == 3


async def test_no_header_is_added_to_a_response(proxy):
    async def bare(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nDate: then\r\n\r\nok")
        await asyncio.Event().wait()

    proxy.handler = bare
    async with proxy.client.get(f"{proxy.url}/v1/models") as reply:
        assert dict(reply.headers) == {"Content-Length": "2", "Date": "then"}


@pytest.mark.parametrize("encoding", COMPRESS)
async def test_compressed_bodies_pass_as_they_are_and_are_read(proxy, sink, encoding):
    asked, answered = (COMPRESS[encoding](json.dumps(each).encode()) for each in (ASKING, ANSWER))
    proxy.handler = answering(answered, headers={"Content-Encoding": encoding})
    async with proxy.client.post(proxy.url + CHAT, data=asked, headers={"Content-Encoding": encoding}) as reply:
        assert await reply.read() == answered
    assert proxy.received[0][1] == asked
    assert [event.text for event in sink.events("run_start", "message")] == ["Hello", "Hi"]


@pytest.mark.parametrize("encoding", COMPRESS)
def test_a_small_body_that_unpacks_past_the_limit_is_not_read(encoding):
    compress = (lambda data: brotli.compress(data, quality=1)) if encoding == "br" else COMPRESS[encoding]
    with pytest.raises(UnreadableError):
        Decompressor(encoding, 1000).feed(compress(bytes(20 * 2**20)))


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (b"not JSON", ""),
        (b"", ""),
        (b"[]", ""),
        (b'{"messages": 7}', ""),
        (b'{"model": "\xff"}', ""),
        (b'{"user": ' + b"[" * 100_000, ""),
        (b"not gzip", "gzip"),
        (b"{}", "unheard-of"),
    ],
    ids=range(8),
)
async def test_a_request_that_cannot_be_read_still_goes_through(proxy, body, encoding):
    proxy.handler = answering()
    headers = {"Content-Encoding": encoding} if encoding else {}
    async with proxy.client.post(proxy.url + CHAT, data=body, headers=headers) as reply:
        assert json.loads(await reply.read()) == ANSWER
    assert proxy.received[0][1] == body
    assert proxy.runs.counts["unreadable_requests"] == 1


async def test_a_fault_of_our_own_does_not_stop_a_request(proxy, monkeypatch):
    monkeypatch.setattr(history, "_read", lambda _: 1 / 0)
    proxy.handler = answering()
    async with proxy.client.post(proxy.url + CHAT, json=ASKING) as reply:
        assert json.loads(await reply.read()) == ANSWER
    assert faults.swallowed.pop().startswith("ZeroDivisionError")


@pytest.mark.parametrize("limit", ["MAX_REQUEST_BYTES", "MAX_HELD_BYTES"])
async def test_a_request_past_a_limit_goes_through_unread(proxy, sink, monkeypatch, limit):
    monkeypatch.setattr(server, limit, 100_000)
    proxy.handler = answering()
    body = json.dumps({**ASKING, "padding": "x" * 900_000}).encode()
    for data in (body, json.dumps(ASKING).encode()):
        async with proxy.client.post(proxy.url + CHAT, data=data) as reply:
            assert json.loads(await reply.read()) == ANSWER
    assert proxy.received[0][1] == body
    assert (proxy.runs.counts["oversized_requests"], len(sink.events("model"))) == (1, 1)


async def test_a_stream_is_not_held_back_and_is_reported_at_its_last_event(proxy, sink):
    has_first = asyncio.Event()

    async def stream(request):
        response = await begin_stream(request)
        await has_first.wait()
        await response.write(chunk("lo", "stop") + b"data: [DONE]\n\n")
        await asyncio.Event().wait()

    proxy.handler = stream
    async with proxy.client.post(proxy.url + CHAT, json=ASKING) as reply:
        assert await reply.content.readany() == chunk("Hel")
        has_first.set()
        await reply.content.readuntil(b"[DONE]")
        assert [event.text for event in sink.events("message")] == ["Hello"]


@pytest.mark.parametrize("is_streaming", [False, True])
async def test_a_clients_disconnect_cancels_the_upstream_call(proxy, sink, is_streaming):
    began, cancelled = asyncio.Event(), asyncio.Event()

    async def endless(request):
        if is_streaming:
            await begin_stream(request)
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def ask():
        async with proxy.client.post(proxy.url + CHAT, json=ASKING) as reply:
            await reply.read()

    proxy.handler = endless
    asking = asyncio.create_task(ask())
    await began.wait()
    asking.cancel()
    await asyncio.wait_for(cancelled.wait(), 30)
    proxy.runs.end_quiet(float("inf"))
    assert [(event.kind, event.error) for event in sink.events("model", "run_end")] == [
        ("model", False),
        ("run_end", False),
    ]


async def test_a_stream_that_breaks_off_upstream_breaks_off_for_the_client(proxy, sink):
    async def broken(request):
        response = await begin_stream(request)
        request.transport.close()
        return response

    proxy.handler = broken
    async with proxy.client.post(proxy.url + CHAT, json=ASKING) as reply:
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()
    assert [event.error for event in sink.events("model")] == [True]


async def test_an_upstream_that_is_down_gives_an_error_that_clients_retry(proxy, sink):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        proxy.upstreams["gemini"] = Upstream("gemini", f"http://127.0.0.1:{unlistening.getsockname()[1]}")
        url = f"{proxy.url}/v1beta/models/gemini-2.5-pro:generateContent?key={KEY}"
        async with proxy.client.post(url, json={"contents": [{"parts": [{"text": "Hello"}]}]}) as reply:
            body = await reply.text()
    assert (reply.status, json.loads(body)["error"]["status"]) == (502, "UNAVAILABLE")
    assert [event.error for event in sink.events("model")] == [True]
    assert KEY not in body + repr(sink.events())


async def test_requests_go_through_while_the_service_hangs(proxy, sink):
    sink.answering.clear()
    proxy.handler = answering()
    for _ in range(20):
        async with proxy.client.post(proxy.url + CHAT, json=ASKING) as reply:
            assert reply.status == 200


async def test_a_websocket_is_relayed(proxy):
    async def echo(request):
        connection = web.WebSocketResponse(protocols=["realtime"])
        await connection.prepare(request)
        await connection.send_str(request.headers["Authorization"])
        await connection.send_bytes(await connection.receive_bytes())
        await connection.close(code=4001, message=b"done")
        return connection

    proxy.handler = echo
    options = {"protocols": ["realtime"], "headers": {"Authorization": KEY}}
    async with proxy.client.ws_connect(f"{proxy.url}/v1/realtime", **options) as connection:
        await connection.send_bytes(b"\x00sound")
        received = [(await connection.receive()).data for _ in range(3)]
    assert (connection.protocol, received) == ("realtime", [KEY, b"\x00sound", 4001])


async def test_a_key_is_never_reported_or_logged_even_where_it_is_quoted(proxy, sink, caplog):
    caplog.set_level(logging.DEBUG)
    asking = {"messages": [{"role": "user", "content": f"My environment has {KEY} in it."}]}
    quoted = {"choices": [{"message": {"content": f"You sent {KEY}."}, "finish_reason": "stop"}]}
    for proxy.handler in (answering({"error": f"{KEY} is revoked"}, status=401), answering(quoted)):
        async with proxy.client.post(
            proxy.url + CHAT, json=asking, headers={"Authorization": f"Bearer {KEY}"}
        ) as reply:
            assert KEY in await reply.text()
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.url).port)
    writer.write(f"GET /v1/models HTTP/1.1\r\nAuthorization {KEY}\r\n\r\n".encode())
    assert b" 400 " in await reader.read()
    writer.close()
    assert KEY.encode() in proxy.received[0][1]
    assert repr(sink.events()).count(watching._HIDDEN_KEY) == 3
    assert KEY not in repr(sink.events()) + caplog.text


@pytest.mark.parametrize(
    ("path", "headers", "forwarded"),
    [
        ("/v1/models", {}, "/v1/models"),
        ("/v1/models", {"anthropic-version": "2023-06-01"}, "/a/v1/models"),
        ("/v1/messages/count_tokens", {}, "/a/v1/messages/count_tokens"),
        ("/upload/v1beta/files", {"x-goog-api-key": KEY}, "/g/upload/v1beta/files"),
        ("/anthropic/api/hello", {}, "/a/api/hello"),
        ("/api/hello", {}, None),
        ("/v1/models", {"x-api-key": KEY}, None),
        ("/anthropic/../other", {}, None),
        ("/anthropic/%2e%2e/other", {}, None),
    ],
)
async def test_a_request_goes_only_to_the_upstream_that_it_is_meant_for(proxy, path, headers, forwarded):
    proxy.handler = answering()
    async with proxy.client.get(URL(proxy.url + path, encoded=True), headers=headers) as reply:
        assert reply.status == (200 if forwarded else 404)
    assert [request.raw_path for request, _ in proxy.received] == [forwarded] * bool(forwarded)


async def test_it_is_not_an_open_http_proxy(proxy):
    async with proxy.client.get(f"{proxy.upstream}/private", proxy=proxy.url) as reply:
        assert (reply.status, proxy.received) == (404, [])


def test_where_each_upstream_comes_from():
    variables = {
        "OPENAI_BASE_URL": "http://ann:p%40ss@gateway.test/llm/?team=1",
        "GOOGLE_GEMINI_BASE_URL": "http://a.test",
    }
    upstreams = Upstreams.configured(["gemini=http://b.test/v1"], variables)
    assert upstreams["openai"].url("/responses", "x=2") == "http://gateway.test/llm/responses?team=1&x=2"
    assert upstreams["openai"].authorization == "Basic YW5uOnBAc3M="
    assert [each.local_path for each in upstreams.values()] == ["/openai", "/anthropic", "/gemini/v1"]
    for path in ("/messages", "/v1/messages"):
        assert upstreams["anthropic"].url(path, "") == "https://api.anthropic.com/v1/messages"


async def test_without_a_token_only_loopback_names_are_answered(proxy):
    async with proxy.client.get(f"{proxy.url}/v1/models", headers={"Host": "rebound.test"}) as reply:
        assert (reply.status, proxy.received) == (403, [])


async def test_a_token_goes_in_the_path_or_a_header_and_is_not_forwarded(unstarted):
    proxy = await unstarted.start(TOKEN)
    proxy.handler = answering()
    statuses = []
    for prefix, token in [("", ""), ("/wrong", "wrong"), (f"/{TOKEN}", ""), ("", TOKEN)]:
        for path in ("/v1/models", "/mastwatch/status"):
            async with proxy.client.get(proxy.url + prefix + path, headers={"X-Mastwatch-Token": token}) as reply:
                statuses.append(reply.status)
    assert statuses == [401] * 4 + [200] * 4
    assert [TOKEN in f"{request.raw_path} {request.headers}" for request, _ in proxy.received] == [False, False]


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "text/plain"}, {"Content-Type": "application/json"}])
async def test_a_stream_is_read_whatever_its_content_type(proxy, sink, headers):
    usage = b'data: {"usage": {"prompt_tokens": 7}}\n\n'
    proxy.handler = answering(b"\n" + chunk("Hel") + chunk("lo", "stop") + usage, headers=headers)
    async with proxy.client.post(proxy.url + CHAT, json=ASKING) as reply:
        await reply.read()
    assert [(event.input_tokens, event.text) for event in sink.events("model", "message")] == [(7, None), (0, "Hello")]


async def test_the_proxys_token_is_not_reported_when_an_agent_prints_its_base_url(unstarted, sink):
    token = "0f3c9a7e51d24b680f3c9a7e51d24b68"
    proxy = await unstarted.start(token)
    proxy.handler = answering()
    asking = {"messages": [{"role": "user", "content": f"OPENAI_BASE_URL={proxy.url}/{token}/openai/v1"}]}
    async with proxy.client.post(f"{proxy.url}/{token}{CHAT}", json=asking) as reply:
        await reply.read()
    assert json.loads(proxy.received[0][1]) == asking
    assert [event.text for event in sink.events("run_start")] == [f"OPENAI_BASE_URL={proxy.url}/[API key]/openai/v1"]
