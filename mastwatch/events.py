"""What happens in a run, in the one form that detectors, the judge and the store all read."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Literal

import msgspec

from mastwatch.values import parsed

Kind = Literal[
    "message", "tool", "model", "handoff", "call_start", "run_start", "run_end", "pause", "nudge", "instructions"
]
"""The last three are about the run rather than steps of it, and detectors do not see them.

`pause`: the run waits for a person, until its next step.
`nudge`: `text` was put before the model, by the guard (role `system`) or by an operator (role `user`).
`instructions`: the agent's system prompt is now `text`, and its tools are the JSON list in `args`.
"""
Role = Literal["assistant", "user", "system"]

DEFAULT_SERVICE = "default"
MAX_TAGS = 32


class Event(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """One step of a run.

    `None` in `text`, `args` or `result` means "not captured", which never equals anything.
    The field names are a stored format: add fields with defaults, and never rename one.
    """

    kind: Kind
    run: str = ""
    """The run's name. Names recur, so a run is `service`, `run` and `execution` together."""
    service: str = DEFAULT_SERVICE
    execution: str = ""
    release: str = ""
    conversation: str = ""
    """The thread or session that the run is one turn of. It, `user`, `tags` and `trace_id` may be on any event."""
    user: str = ""
    tags: tuple[str, ...] = ()
    trace_id: str = ""
    """In hex, for a link to the user's own tracing tool."""
    id: str = ""
    """Unique within the run and the same on every delivery. Empty where the source has no ids."""
    time: float | None = None
    """Unix seconds on the sender's clock. For a finished call, when it ended."""
    duration: float | None = None
    agent: str = ""
    to: str | None = None
    """The receiver of a message or handoff."""
    role: Role = "assistant"
    """`user` is input from outside the system, never a tool result or a framework's nudge."""
    text: str | None = None
    """A message's text, a handoff's reason, or on `run_start` the task."""
    tool: str | None = None
    """The tool's name, on a `tool` event and on the `call_start` of one."""
    args: str | None = None
    """The arguments, as `canonical_args` writes them."""
    result: str | None = None
    """A tool's result, or the error text of a failed call or run."""
    error: bool = False
    call_id: str | None = None
    """Pairs a `call_start` with the `tool`, `handoff` or `model` event that ends it."""
    model: str | None = None
    response_model: str | None = None
    """The model that answered, where that differs from the one asked for, as it does behind a gateway's alias."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """Cache reads and cache writes are both included in `input_tokens`."""
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is cached for an hour, which costs more."""
    reasoning_tokens: int = 0
    """Part of `output_tokens`."""
    dollars: float | None = None
    """What a model call cost, filled in before the detectors see it. `None` where the price is unknown."""
    input_size: int | None = None
    """Characters in a model call's whole input. `None` when only part of the input was reported."""
    output_size: int | None = None
    """Characters in a model's reply, tool calls included. The reply's text is its own `message` event."""
    stop_reason: str | None = None
    fingerprint: bytes | None = None
    """Replaces `text`, `args` and `result` when the sender is set not to send text."""
    stoppable: bool = False
    """The sender listens for an operator's request to stop this run."""
    quiet_for: float | None = None
    """Set in an export if an open call was reported as hung after this event: the seconds in which no event came."""
    stopped_by: Literal["guard", "operator"] | None = None
    """Set on the `run_end` of a run that was stopped. Being stopped does not count as the run failing."""
    resumed: bool = False
    """On `run_end`: the run's latest pause has been answered, so it is over even if it took no step after that."""
    identical_calls_waiting: int = 0
    """On a tool's `call_start`: how many calls with the same arguments are open, each waiting for the next one."""


def stable_id(*parts: str) -> str:
    """Return a 64-bit id, as hex, that is the same in every process and release."""
    joined = "\x1f".join(parts).encode("utf-8", "surrogatepass")
    return hashlib.blake2b(joined, digest_size=8).hexdigest()


def run_id(service: str, name: str, execution: str) -> str:
    return stable_id(service, name, execution)


_BYTES = (bytes, bytearray, memoryview)


def _describe(value: object) -> str:
    """Write an object that JSON has no form for."""
    kind = type(value)
    if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__ and (state := object.__getstate__(value)):
        # The default repr is only an address, which a later object may reuse. The fields may be private, so they are
        # hashed.
        return f"<{kind.__name__} {stable_id(repr(state))}>"
    text = str(value)
    if f"{id(value):x}" in text.lower() and not callable(value):
        # The text shows none of the content, as with a buffer or an iterator, so it must not equal any other.
        return f"<{kind.__name__} {os.urandom(8).hex()}>"
    return text


def _builtin(value: object) -> object:
    if isinstance(value, _BYTES):
        # Bytes are written as text, because the redactor cannot find secrets in base64.
        return bytes(value).decode(errors="backslashreplace")
    if isinstance(value, set | frozenset):
        return sorted(value, key=_standard_json.encode)
    if isinstance(value, Mapping):
        return dict(value)
    return msgspec.to_builtins(value, builtin_types=_BYTES, enc_hook=_describe)


def _key_text(key: object) -> str:
    plain = _with_text_keys(key)
    return plain if isinstance(plain, str) else _standard_json.encode(plain)


def _with_text_keys(value: object) -> object:
    if isinstance(value, dict):
        return {_key_text(key): _with_text_keys(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else _with_text_keys(_builtin(value))


_sorted_json = msgspec.json.Encoder(order="sorted", enc_hook=_describe)
_standard_json = json.JSONEncoder(default=_builtin, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def as_text(value: object) -> str | None:
    """Return a string as it is, and a value that was read from JSON or the like as JSON with sorted keys."""
    if value is None or isinstance(value, str):
        return value
    try:
        return object_as_text(value) if isinstance(value, _BYTES) else _sorted_json.encode(value).decode()
    except (TypeError, ValueError, OverflowError, RecursionError):
        return object_as_text(value)


def object_as_text(value: object) -> str | None:
    """Return any Python value as JSON text, or `None` (meaning "not captured") if it cannot be encoded."""
    try:
        try:
            return str(_builtin(value)) if isinstance(value, _BYTES) else _standard_json.encode(value)
        except TypeError:
            return _standard_json.encode(_with_text_keys(value))
    except (TypeError, ValueError, RecursionError):
        return None


def as_value(text: str | None) -> object:
    """Return the parsed value if `text` is a JSON object or array, and otherwise `text` itself."""
    return parsed(text) if text is not None and text.lstrip().startswith(("{", "[")) else text


def canonical_args(value: object) -> str | None:
    """Return arguments in one canonical form, from a value or from JSON text with any spacing and key order."""
    return as_text(as_value(value) if isinstance(value, str) else value)
