"""The messages of a request. A client sends them all every time, so each is parsed only if it is asked for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from mastwatch.bounded import Table
from mastwatch.events import as_text
from mastwatch.providers.messages import Message, read_message
from mastwatch.values import digest, parsed

_MAX_SUMMARIES = 20_000
_SHORTEST_FILE = 1024
# A file is sent in Base64, as a whole string or after the comma of a data URL.
_FILE = re.compile(rb'[",][A-Za-z0-9+/_-]{%d,}' % _SHORTEST_FILE)


class Summary(msgspec.Struct, frozen=True, gc=False):
    """The role and digest of a message, which are enough to recognise it in a later request."""

    role: str
    digest: str
    """A digest of its text and results. It ignores what clients change between requests, such as cache markers."""


TEXTLESS_SYSTEM_MESSAGE = Summary("system", digest(""))

_summaries: Table[int, Summary] = Table(_MAX_SUMMARIES)
"""Cached summaries, by the hash of a message's JSON."""
_sizes: Table[int, int] = Table(_MAX_SUMMARIES)
"""Cached sizes of long messages, by the same hash."""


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


def json_size(value: object) -> int:
    """Return the size of a value's JSON without its images and files, whose bytes say little about their tokens."""
    json = value if isinstance(value, msgspec.Raw) else (as_text(value) or "").encode(errors="replace")
    if len(json) < _SHORTEST_FILE:
        return len(json)
    view = memoryview(json)
    key = xxh3_64_intdigest(view)
    if (size := _sizes.get(key)) is None:
        size = len(view) - sum(found.end() - found.start() for found in _FILE.finditer(view))
        _sizes.put(key, size)
    return size


def _read(item: object) -> Message:
    """Read a message. An item of an unknown type, such as a compacted history, gets the role `other`."""
    message = read_message(item)
    if isinstance(item, dict) and "role" not in item and "type" in item and message.role == "user":
        message.role = "other"
    return message


def _summarise(message: Message) -> Summary:
    results = (f"{result.call_id} {result.result}" for result in message.results)
    return Summary(message.role, digest(message.text or "", *results))
