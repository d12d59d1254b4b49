import socket
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from mastwatch.proxy import forwarding
from mastwatch.proxy.runs import Runs
from mastwatch.proxy.server import Proxy
from mastwatch.proxy.upstreams import Upstreams
from tests.hooks.conftest import _no_hidden_faults, sink  # noqa: F401


class Harness:
    """A proxy in this process, before an upstream whose `handler` the test sets. All three providers are that one."""

    def __init__(self, stack):
        self._stack = stack
        self.handler = None
        self.received = []
        """Each request that reached the upstream, with its body."""
        self.runs = Runs("assistant")

    async def start(self, token=None):
        async def handle(request):
            self.received.append((request, await request.content.read()))
            return await self.handler(request)

        runner = web.ServerRunner(
            web.Server(handle, handler_cancellation=True, auto_decompress=False), shutdown_timeout=0.01
        )
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        listener, self.upstream = self._listen()
        await web.SockSite(runner, listener).start()
        given = [f"openai={self.upstream}/v1", f"anthropic={self.upstream}/a", f"gemini={self.upstream}/g"]
        self.upstreams = Upstreams.configured(given, {})
        listener, self.url = self._listen()
        await self._stack.enter_async_context(Proxy(self.upstreams, self.runs, token).serving(listener))
        self.client: aiohttp.ClientSession = await self._stack.enter_async_context(forwarding.open_session())
        return self

    def _listen(self):
        listener = socket.create_server(("127.0.0.1", 0))
        return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
async def unstarted(sink):  # noqa: F811
    async with AsyncExitStack() as stack:
        yield Harness(stack)


@pytest.fixture
async def proxy(unstarted):
    return await unstarted.start()
