"""Parse only the two ends of a model call's input: the start identifies the conversation, and the end is new."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from mastwatch.bounded import Table
from mastwatch.providers.messages import read_message
from mastwatch.values import digest, parsed

_LONG_CHARS = 4000
_MESSAGE_START = '{"role":'
"""This marks the start of a message. It cannot occur inside a JSON string, where the quotes would be escaped."""
_OPENING_WITHIN = 4
_MAX_OPENINGS, _MAX_KEPT_PROMPT_CHARS = 2048, 16_000


class History:
    """A long JSON list of messages, parsed a message at a time from either end.

    A slice that starts like a message and parses as one value is an item of the list, since nothing nested reaches
    to the item's edge. Where a slice does not parse, as when `role` is not the first key, the whole list is parsed.
    """

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __iter__(self) -> Iterator[Any]:
        text, start, done = self._text, 1, 0
        while (end := text.find(_MESSAGE_START, start + 1)) > 0 and (message := self._message(start, end)):
            yield message
            start, done = end, done + 1
        yield from islice(self._whole(), done, None)

    def __reversed__(self) -> Iterator[Any]:
        text, end, done = self._text, len(self._text) - 1, 0
        while (start := text.rfind(_MESSAGE_START, 0, end)) > 0 and (message := self._message(start, end)):
            yield message
            end, done = start, done + 1
        if end > 1:
            yield from islice(reversed(self._whole()), done, None)

    def head(self) -> str:
        """Return the text up to the third message, which every later call of the conversation repeats."""
        second = self._text.find(_MESSAGE_START, 2)
        return self._text[: max(0, self._text.find(_MESSAGE_START, second + 1))] if second > 0 else ""

    def _message(self, start: int, end: int) -> dict[str, Any] | None:
        message = parsed(self._text[start:end].rstrip(", "))
        return message if isinstance(message, dict) else None

    def _whole(self) -> list[Any]:
        messages = parsed(self._text)
        return messages if isinstance(messages, list) else []


def history(value: object) -> History | list[Any] | None:
    """Return the messages in a list or in the JSON of one."""
    if (
        isinstance(value, str)
        and len(value) > _LONG_CHARS
        and value.startswith(f"[{_MESSAGE_START}")
        and value.endswith("}]")
    ):
        return History(value)
    messages = parsed(value)
    return messages if isinstance(messages, list) else None


class Opening(NamedTuple):
    prompt: str | None
    task: str
    """A digest of the first user message, which tells this conversation from others."""


_openings: Table[str, Opening] = Table(_MAX_OPENINGS)


def opening(messages: History | list[Any]) -> Opening:
    """Read how a conversation begins. A long one's beginning is parsed once, and after that only hashed."""
    if not isinstance(messages, History):
        return _read_opening(messages)
    head = messages.head()
    if known := _openings.get(key := digest(head)):
        return known
    first_two = parsed(f"{head.rstrip(', ')}]")
    if not isinstance(first_two, list) or not (found := _read_opening(first_two)).task:
        return _read_opening(messages)
    if len(found.prompt or "") <= _MAX_KEPT_PROMPT_CHARS:
        _openings.put(key, found)
    return found


def _read_opening(messages: Iterable[Any]) -> Opening:
    prompt = None
    for message in map(read_message, islice(messages, _OPENING_WITHIN)):
        if message.role == "system":
            prompt = prompt or message.text
        elif message.role == "user" and message.text:
            return Opening(prompt, digest(message.text))
    return Opening(prompt, "")
