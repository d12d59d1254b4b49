"""Watch a plain Anthropic client: `Anthropic(middleware=[Hook()])`, sync or async.

A request that answers an earlier reply's tool calls, or continues a turn that the server paused, is part of
that reply's run. Inside `mastwatch.run()`, every request is part of that run.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx2
from anthropic import APIRequest, APIResponse, AsyncAPIResponse, AsyncCallNext, CallNext, Middleware

from mastwatch.events import stable_id
from mastwatch.hooks._frameworks.response_body import when_read
from mastwatch.hooks._recording.exchange import Exchange, is_reported, sending
from mastwatch.hooks._safety.faults import catch_faults, catches_faults
from mastwatch.providers.api import Reply, is_retried
from mastwatch.providers.apis import MESSAGES, api_keys

__all__ = ["Hook"]


class Hook(Middleware):
    def __init__(self, agent: str = "assistant") -> None:
        """`agent` is the name under which this client's calls are reported."""
        self._agent = agent

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        attempt = _start(self._agent, request)
        if attempt is None:
            return call_next(request)
        with attempt.sending():
            response = call_next(attempt.request)
        attempt.receive(response)
        return response

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
        attempt = _start(self._agent, request)
        if attempt is None:
            return await call_next(request)
        with attempt.sending():
            response = await call_next(attempt.request)
        attempt.receive(response)
        return response


class _Attempt(NamedTuple):
    """One HTTP request. Middleware runs inside the client's retry loop."""

    request: APIRequest
    exchange: Exchange

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            with sending():
                yield
        except BaseException as error:
            with catch_faults:
                self.exchange.fail(error, will_retry=isinstance(error, Exception))
            raise

    @catches_faults
    def receive(self, response: object) -> None:
        http = getattr(response, "http_response", None)
        if not isinstance(http, httpx2.Response):
            # Another middleware answered in the model's place.
            self.exchange.reply(Reply())
        elif http.is_success:
            when_read(http, MESSAGES, self.exchange.reply)
        else:
            error = f"HTTP {http.status_code}: {http.text if http.is_closed else http.reason_phrase}"
            self.exchange.fail(error, will_retry=is_retried(http.status_code))


@catches_faults
def _start(agent: str, sent: APIRequest) -> _Attempt | None:
    if not (sent.path.endswith("/v1/messages") and isinstance(sent.json, dict)) or is_reported():
        return None
    request = MESSAGES.read_request(sent.json)
    exchange = Exchange(request, agent, stable_id(*api_keys(sent.headers.items())))
    if advice := exchange.begin(request):
        sent = sent.copy(body={**sent.json, "messages": MESSAGES.advised(request.history, advice)})
    return _Attempt(sent, exchange)
