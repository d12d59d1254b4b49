"""The messages of a request. A client sends them all every time, so each is parsed only if it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from mastwatch.bounded import Table
from mastwatch.providers.messages import Message, read_message
from mastwatch.values import digest, parsed

_MAX_SUMMARIES = 20_000


class Summary(msgspec.Struct, frozen=True, gc=False):
    """The role and digest of a message, which are enough to recognise it in a later request."""

    role: str
    digest: str
    """A digest of its text and results. It ignores what clients change between requests, such as cache markers."""


TEXTLESS_SYSTEM_MESSAGE = Summary("system", digest(""))

_summaries: Table[int, Summary] = Table(_MAX_SUMMARIES)
"""Cached summaries, by the hash of a message's JSON."""


def plain(value: object) -> Any:
    """Return the JSON values in undecoded JSON, or in what an application gave to an SDK."""
    if isinstance(value, msgspec.Raw):
        return parsed(str(memoryview(value), "utf-8", "replace"))
    return msgspec.to_builtins(value, enc_hook=_dump)


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True, warnings=False)
    # Anything else may be a file or an iterator, which only the SDK may read.
    return None


class History:
    """`items` are undecoded JSON, JSON values or an SDK's objects."""

    __slots__ = ("_messages", "items")

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items
        self._messages: dict[int, Message] = {}

    def __len__(self) -> int:
        return len(self.items)

    def item(self, index: int) -> Any:
        return plain(self.items[index])

    def message(self, index: int) -> Message:
        if index not in self._messages:
            self._messages[index] = _read(self.item(index))
        return self._messages[index]

    def summary(self, index: int) -> Summary:
        """Summarise a message. One that an earlier request held is only hashed."""
        item = self.items[index]
        if not isinstance(item, msgspec.Raw):
            return _summarise(self.message(index))
        key = xxh3_64_intdigest(memoryview(item))
        if (summary := _summaries.get(key)) is None:
            summary = _summarise(self.message(index))
            _summaries.put(key, summary)
        return summary


def _read(item: object) -> Message:
    """Read a message. An item of an unknown type, such as a compacted history, gets the role `other`."""
    message = read_message(item)
    if isinstance(item, dict) and "role" not in item and "type" in item and message.role == "user":
        message.role = "other"
    return message


def _summarise(message: Message) -> Summary:
    results = (f"{result.call_id} {result.result}" for result in message.results)
    return Summary(message.role, digest(message.text or "", *results))
