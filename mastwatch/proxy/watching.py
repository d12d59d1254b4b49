"""Watch one HTTP request and its response. A fault in this module never keeps either from being forwarded."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from contextlib import suppress

from mastwatch.hooks._recording.exchange import Exchange
from mastwatch.hooks._safety.faults import RunStopped, catch_faults
from mastwatch.providers.api import Api, Reply
from mastwatch.providers.replies import MAX_REPLY_BYTES, ReplyReader
from mastwatch.proxy.callers import Caller
from mastwatch.proxy.compression import Decompressor, UnreadableError
from mastwatch.proxy.exchange import ProxiedExchange
from mastwatch.proxy.runs import Runs

MAX_REQUEST_BYTES = 64 * 2**20
"""A larger request is forwarded without being read. The providers' own limits are lower."""
_ERROR_BYTES = 2_000
_SHORTEST_KEY = 12
"""A shorter key is not hidden, since it is a placeholder such as `ollama` and may also be an ordinary word."""
_HIDDEN_KEY = "[API key]"


class Watch:
    """Follows one request to a model. `close` must be called, whatever becomes of the request."""

    def __init__(self, api: Api, runs: Runs, caller: Caller, keys: list[str]) -> None:
        self.api, self._runs, self._caller = api, runs, caller
        # An agent may print its environment, and a gateway may quote the key in an error.
        self._keys = [key for key in keys if len(key) >= _SHORTEST_KEY]
        self._exchange: ProxiedExchange | None = None
        self._on_reply: Callable[[Reply], None] | None = None
        self._status = 0
        self._decompressor: Decompressor | None = None
        self._reader: ReplyReader | None = None
        self._error = b""

    def request(self, path: str, body: bytes, encoding: str) -> bytes | None:
        """Report a request. Return the uncompressed body to send in its place, if any, or raise `RunStopped`."""
        with catch_faults:
            try:
                whole = Decompressor(encoding, MAX_REQUEST_BYTES).feed(body)
                request = self.api.decode_request(self._without_keys_in(whole), path)
            except (ValueError, RecursionError):
                self._runs.counts["unreadable_requests"] += 1
                return None
            exchange = self._exchange = ProxiedExchange(request, self._caller, self._runs)
            advice = exchange.begin(request)
            self._on_reply = exchange.reply
            return self.api.advised_request(whole, advice) if advice else None
        self._runs.counts["unreadable_requests"] += 1
        return None

    def await_background(self) -> None:
        """The request fetches the reply to an earlier one."""
        self._on_reply = functools.partial(Exchange.fetched, self._caller.key)

    def response(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        if self._exchange:
            self._exchange.status = status
        if self._on_reply is None:
            return
        try:
            self._decompressor = Decompressor(headers.get("content-encoding", ""), MAX_REPLY_BYTES)
        except UnreadableError:
            self._runs.counts["unreadable_responses"] += 1
        if status < 300:
            self._reader = ReplyReader(self.api)

    def chunk(self, data: bytes) -> bool:
        """Read the next piece of the response. Return whether the reply is now complete."""
        if self._decompressor is None:
            return False
        with catch_faults, suppress(UnreadableError):
            unpacked = self._decompressor.feed(data)
            if self._reader is None:
                self._error = (self._error + unpacked)[:_ERROR_BYTES]
                return False
            self._reader.feed(unpacked)
            return self._reader.is_complete
        self._decompressor = None
        self._runs.counts["unreadable_responses"] += 1
        return False

    def close(self, failure: str | None = None) -> None:
        """Report the outcome. `failure` says why the upstream gave no whole response. Later calls do nothing."""
        on_reply, exchange = self._on_reply, self._exchange
        self._on_reply = self._exchange = self._decompressor = None
        with catch_faults, suppress(RunStopped):
            if on_reply and self._reader:
                reply = self._reader.reply()
                reply.error = reply.error or failure
                on_reply(self._without_keys_in_reply(reply))
            elif on_reply and exchange and (failure or self._status):
                exchange.fail(failure or self._hide(f"HTTP {self._status}: {self._error.decode(errors='replace')}"))
            elif on_reply and exchange:
                exchange.fail(GeneratorExit())
        if exchange:
            exchange.leave()

    def _without_keys_in(self, body: bytes) -> bytes:
        for key in self._keys:
            body = body.replace(json.dumps(key)[1:-1].encode(), _HIDDEN_KEY.encode())
        return body

    def _without_keys_in_reply(self, reply: Reply) -> Reply:
        reply.error = reply.error and self._hide(reply.error)
        for message in reply.messages:
            message.text = message.text and self._hide(message.text)
            for event in (*message.calls, *message.served, *message.results):
                event.args = event.args and self._hide(event.args)
                event.result = event.result and self._hide(event.result)
        return reply

    def _hide(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, _HIDDEN_KEY)
        return text
