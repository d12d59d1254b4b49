"""Watch a plain OpenAI client: `watched(OpenAI())`, sync or async, for Chat Completions and Responses.

A request that answers an earlier reply's tool calls is part of that reply's run. Inside `mastwatch.run()`,
every request is part of that run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from openai import AsyncOpenAI, BaseModel, OpenAI

from mastwatch.events import stable_id
from mastwatch.hooks._exchange import Exchange, is_reported, sending
from mastwatch.hooks._response_body import when_read
from mastwatch.hooks._shield import shield, shielded
from mastwatch.providers.api import Api, Reply
from mastwatch.providers.apis import CHAT_COMPLETIONS, RESPONSES, api_for
from mastwatch.providers.history import plain

__all__ = ["watched"]

C = TypeVar("C", bound=OpenAI | AsyncOpenAI)


def watched(client: C, agent: str = "assistant") -> C:
    """Hook the client and its later copies, and return it. `agent` names whoever speaks through it."""
    if not isinstance(client, OpenAI | AsyncOpenAI):
        raise TypeError(f"watched() takes an OpenAI or AsyncOpenAI client, not {type(client).__name__}")
    # The client has no middleware, and takes an exception from its HTTP client for a fault of the connection.
    send: Callable[..., Any] = client.request
    copy: Callable[..., Any] = type(client).copy

    def request(cast_to: Any, options: Any, **how: Any) -> Any:
        if (call := _start(client, agent, options)) is None:
            return send(cast_to, options, **how)
        with call.sending():
            return call.receive(send(cast_to, call.options, **how))

    async def request_async(cast_to: Any, options: Any, **how: Any) -> Any:
        if (call := _start(client, agent, options)) is None:
            return await send(cast_to, options, **how)
        with call.sending():
            return call.receive(await send(cast_to, call.options, **how))

    def watched_copy(**options: Any) -> Any:
        return watched(copy(client, **options), agent)

    hooked = request_async if isinstance(client, AsyncOpenAI) else request
    vars(client).update(request=hooked, copy=watched_copy, with_options=watched_copy)
    return client


class _ClientCall(NamedTuple):
    """One call of the client, with all its retries."""

    api: Api
    options: Any
    on_reply: Callable[[Reply], object]
    on_error: Callable[[BaseException], object] | None = None

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            with sending():
                yield
        except BaseException as error:
            if self.on_error:
                shielded(self.on_error)(error)
            raise

    def receive(self, answer: Any) -> Any:
        """`answer` is a parsed reply, a stream, or what `with_raw_response` or `with_streaming_response` gives."""
        with shield:
            if isinstance(answer, BaseModel):
                self.on_reply(self.api.read_reply(plain(answer)))
            elif response := getattr(answer, "http_response", None) or getattr(answer, "response", None):
                when_read(response, self.api, self.on_reply)
            else:
                self.on_reply(Reply())
        return answer


@shielded
def _start(client: OpenAI | AsyncOpenAI, agent: str, options: Any) -> _ClientCall | None:
    if is_reported():
        return None
    body, path, key = options.json_data, options.url.partition("?")[0], stable_id(str(client.api_key))
    api = api_for(path)
    if api in (CHAT_COMPLETIONS, RESPONSES) and api and isinstance(body, dict):
        request = api.read_request(body)
        exchange = Exchange(request, agent, key)
        if advice := exchange.begin(request):
            history = api.advised(request.history, advice)
            options = options.model_copy(update={"json_data": {**body, api.history_field: history}})
        return _ClientCall(api, options, exchange.reply, exchange.fail)
    if (key, RESPONSES.fetched_id(path) or "") in Exchange.in_background:
        return _ClientCall(RESPONSES, options, functools.partial(Exchange.fetched, key))
    return None
