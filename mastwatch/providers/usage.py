"""A model call's token counts, from span attributes or from the `usage` object of any provider or framework."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from mastwatch.events import Event
from mastwatch.values import count


class Usage(msgspec.Struct, gc=False):
    """Cached tokens are part of the input, and reasoning is part of the output."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is cached for an hour."""

    def counts(self) -> dict[str, Any]:
        """Return the counts under the names that `Event` and `Recorder.model` give them."""
        return {
            "input_tokens": self.input,
            "output_tokens": self.output,
            "cache_read_tokens": self.cache_read,
            "cache_write_tokens": self.cache_write,
            "cache_write_1h_tokens": self.cache_write_1h,
            "reasoning_tokens": self.reasoning,
        }

    def event(self, **fields: Any) -> Event:
        """Return a `model` event with these counts."""
        return Event(kind="model", **self.counts(), **fields)

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(sum, zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)))


class _Reported(Usage, gc=False):
    """The counts as the sender gave them, before it is known whether cached and reasoning tokens are included."""

    cache_write_5m: int = 0
    tool_input: int = 0
    """What Gemini's own tools returned, which it leaves out of the prompt's count."""
    candidates: int = 0
    """Gemini's count of the output, which never includes the thoughts."""
    total: int = 0


_PREFIXES = ("gen_ai.usage.", "llm.token_count.", "llm.usage.", "ai.usage.")
_WORD = re.compile("[0-9]+[a-z]?|[A-Za-z][a-z]*")
# Each sender names the counts differently, but from the same few words. A name belongs to the first field here that
# shares a word with it.
_WORDS = {
    "cache_write_1h": {"1h"},
    "cache_write_5m": {"5m"},
    "cache_write": {"write", "creation"},
    "cache_read": {"cache", "cached", "read", "hit"},
    "reasoning": {"reasoning", "thoughts", "thinking"},
    "tool_input": {"use"},
    "input": {"input", "prompt"},
    "candidates": {"candidates"},
    "output": {"output", "completion"},
    "total": {"total"},
}
# LangChain puts the service tier before a name, as in `priority_cache_read`.
_NEUTRAL_WORDS = {"token", "tokens", "count", "details", "content", "ephemeral", "tool", "priority", "flex"}
_KNOWN_WORDS = _NEUTRAL_WORDS.union(*_WORDS.values())
_ANTHROPIC_CACHE = {"cache_read_input_tokens", "cache_creation_input_tokens"}
_MAX_NAME_CHARS = 100
_MAX_DEPTH = 3


def from_attributes(attributes: dict[str, Any]) -> Usage:
    counts = {key.split(".", 2)[2]: value for key, value in attributes.items() if key.startswith(_PREFIXES)}
    return _settle(_read(counts)) if counts else Usage()


def from_object(value: object) -> Usage:
    """Read a `usage` object, given as JSON values or as an SDK's own object."""
    fields = _fields(value)
    usage = _from_fields(fields)
    # Anthropic leaves the work of compacting a history out of every other count.
    iterations = fields.get("iterations")
    for iteration in map(_fields, iterations if isinstance(iterations, list) else ()):
        if iteration.get("type") == "compaction":
            usage += _from_fields(iteration)
    return usage


def token_counts(value: object) -> dict[str, Any]:
    """Read a `usage` object into the keywords of `Recorder.model`."""
    return from_object(value).counts()


def _from_fields(fields: Mapping[str, Any]) -> Usage:
    reported = _read(_flattened(fields))
    # Anthropic leaves the cache out of the input, and gives no total that would show it.
    is_anthropic = "input_tokens" in fields and not _ANTHROPIC_CACHE.isdisjoint(fields)
    return _settle(reported, cache_is_apart=is_anthropic and not reported.total)


def _fields(value: object) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    # Pydantic keeps the fields that an SDK's model does not declare in a dict of their own.
    return {**getattr(value, "__dict__", {}), **(getattr(value, "__pydantic_extra__", None) or {})}


def _flattened(fields: Mapping[str, Any], prefix: str = "", depth: int = _MAX_DEPTH) -> dict[str, Any]:
    flat = {}
    for name, value in fields.items():
        if isinstance(value, int | float | str):
            flat[f"{prefix}{name}"] = value
        elif value is not None and depth > 1:
            flat |= _flattened(_fields(value), f"{prefix}{name}.", depth - 1)
    return flat


def _read(values: dict[str, Any]) -> _Reported:
    reported = _Reported()
    for name, value in values.items():
        if field := _field(name[:_MAX_NAME_CHARS]):
            # If two names map to one field, the larger count is the total and the smaller is a part of it.
            setattr(reported, field, max(getattr(reported, field), count(value)))
    return reported


@functools.lru_cache(maxsize=512)
def _field(name: str) -> str | None:
    """Return the field for a count's name, or `None` if it has an unknown word such as `audio` or `limit`."""
    words = set(map(str.lower, _WORD.findall(name)))
    return next((field for field, own in _WORDS.items() if words & own), None) if words <= _KNOWN_WORDS else None


def _settle(reported: _Reported, *, cache_is_apart: bool = False) -> Usage:
    """Add the cache to the input and the reasoning to the output, where the sender counted them apart."""
    sent, reasoning = reported.input + reported.tool_input, reported.reasoning
    received = reported.candidates + reasoning if reported.candidates else reported.output
    written = max(reported.cache_write, reported.cache_write_5m + reported.cache_write_1h)
    cached, unexplained = reported.cache_read + written, reported.total - sent - received
    # A count was reported separately if it exceeds the count that should include it, or if the total needs it.
    if cache_is_apart or cached > sent or unexplained in (cached, cached + reasoning):
        sent += cached
    if reasoning > received or reported.total - sent - received >= reasoning:
        received += reasoning
    return Usage(sent, received, reported.cache_read, written, reasoning, reported.cache_write_1h)
