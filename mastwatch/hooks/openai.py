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
from mastwatch.hooks._frameworks.response_body import when_read
from mastwatch.hooks._recording.exchange import Exchange, is_reported, sending
from mastwatch.hooks._safety.faults import catch_faults, catches_faults
from mastwatch.providers.api import Api, Reply
from mastwatch.providers.apis import CHAT_COMPLETIONS, RESPONSES, api_for
from mastwatch.providers.history import plain

__all__ = ["watched"]

C = TypeVar("C", bound=OpenAI | AsyncOpenAI)


def watched(client: C, agent: str = "assistant") -> C:
    """Hook the client and any copies made from it, and return it. Its calls are reported under the name `agent`."""
    if not isinstance(client, OpenAI | AsyncOpenAI):
        raise TypeError(f"watched() takes an OpenAI or AsyncOpenAI client, not {type(client).__name__}")
    # `request` is wrapped because the client has no middleware. A hook in its HTTP client would not do, since an
    # exception from there is treated as a connection error.
    send: Callable[..., Any] = client.request
    copy: Callable[..., Any] = type(client).copy

    def request(cast_to: Any, options: Any, **request_options: Any) -> Any:
        if (call := _start(client, agent, options)) is None:
            return send(cast_to, options, **request_options)
        with call.sending():
            return call.receive(send(cast_to, call.options, **request_options))

    async def request_async(cast_to: Any, options: Any, **request_options: Any) -> Any:
        if (call := _start(client, agent, options)) is None:
            return await send(cast_to, options, **request_options)
        with call.sending():
            return call.receive(await send(cast_to, call.options, **request_options))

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
                catches_faults(self.on_error)(error)
            raise

    def receive(self, returned: Any) -> Any:
        """Report the client's result and return it. It may be a parsed reply, a stream or a raw response."""
        with catch_faults:
            if isinstance(returned, BaseModel):
                self.on_reply(self.api.read_reply(plain(returned)))
            elif response := getattr(returned, "http_response", None) or getattr(returned, "response", None):
                when_read(response, self.api, self.on_reply)
            else:
                self.on_reply(Reply())
        return returned


@catches_faults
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
