"""The event file: one JSON object a line. What `to_line` writes, `from_record` reads back unchanged."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from typing import Any, get_args

import msgspec

from mastwatch.events import Event, Kind, as_text, as_value, canonical_args
from mastwatch.handoffs import mark_handoff
from mastwatch.ingest.files.reading import Reading, Record
from mastwatch.ingest.files.times import read_time
from mastwatch.providers.messages import standard_role
from mastwatch.values import MAX_TIME, count, label, tags

NAME = "mastwatch events"

_VERBATIM_ARGS = "args_text"
"""The key for arguments that must be read verbatim: those that redaction left non-canonical, or nested too deeply."""
_MAX_DEPTH = 32
"""Many JSON libraries stop at 64 levels, and the event may be nested inside an API response."""
_NAMES = ("run", "service", "execution", "release", "conversation", "user", "id", "agent", "to", "tool", "call_id")
_KINDS = get_args(Kind)


class _Executions:
    """A run that starts again after its end, with no `execution` to say so, is given the next number."""

    def __init__(self) -> None:
        self._ended: set[tuple[str, str]] = set()
        self._restarts: Counter[tuple[str, str]] = Counter()

    def number(self, event: Event) -> str:
        key = (event.service, event.run)
        if event.kind == "run_end":
            self._ended.add(key)
        elif event.kind == "run_start" and key in self._ended:
            self._ended.remove(key)
            self._restarts[key] += 1
        return str(self._restarts[key] + 1) if key in self._restarts else ""


def recognises(record: Record) -> bool:
    return _kind(record) in _KINDS


def why_not(record: Record) -> str:
    if "kind" in record:
        return f"kind {_kind(record)[:40]!r} is not one of {', '.join(_KINDS)}"
    return "has no `kind`, and is not a record of another known format"


def _kind(record: Record) -> str:
    return label(record.get("kind")).strip().lower()


def read(record: Record, reading: Reading) -> None:
    event = from_record(record, reading.complain)
    event.run = event.run or reading.run
    event.execution = event.execution or reading.state(_Executions).number(event)
    mark_handoff(event)
    reading.events.append(event)


def to_line(event: Event) -> bytes:
    """Return the event as one line of JSON, with its newline."""
    record = msgspec.to_builtins(event)
    if event.args is None:
        return _line(record)
    value = as_value(event.args)
    if _is_shallow(value) and canonical_args(value) == event.args:
        return _line(record | {"args": value})
    record[_VERBATIM_ARGS] = record.pop("args")
    return _line(record)


def _is_shallow(value: object, levels: int = _MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_shallow(item, levels - 1) for item in items)


def _line(record: dict[str, Any]) -> bytes:
    # A lone surrogate comes out as the escape that JSON has for it.
    return json.dumps(record, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n"


def from_record(record: dict[str, Any], complain: Callable[[str], None]) -> Event:
    """Return the event in a record, or raise ValueError naming the bad field.

    A time or a count that cannot be read is reported to `complain`, and the event is kept without it.
    """
    fields = {key: value for key, value in record.items() if value is not None}
    for key in _NAMES:
        if name := label(fields.get(key)):
            fields[key] = name
    if "tags" in fields:
        fields["tags"] = tags(fields["tags"])
    for key in ("text", "result"):
        if key in fields:
            fields[key] = as_text(fields[key])
    for key, read in _MEASURES.items():
        if key in fields:
            value = fields.pop(key)
            try:
                fields[key] = read(value)
            except ValueError as error:
                complain(f"the event is kept without its {key}: {str(value)[:40]!r} {error}")
    fields["kind"] = _kind(record)
    if "role" in fields:
        fields["role"] = standard_role(fields["role"])
    if isinstance(error_text := fields.get("error"), str) and error_text.lower() not in ("true", "false", "0", "1"):
        fields["error"] = bool(error_text)
        fields.setdefault("result", error_text or None)
    fields["args"] = fields.get(_VERBATIM_ARGS, canonical_args(fields.get("args")))
    return msgspec.convert(fields, Event, strict=False)


def _read_amount(value: Any) -> float:
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("is not a number") from None
    if not 0 <= amount <= MAX_TIME:
        raise ValueError("is out of range")
    return amount


def _read_count(value: object) -> int:
    return count(_read_amount(value))


_MEASURES: dict[str, Callable[[Any], float | None]] = {
    "time": read_time,
    "duration": _read_amount,
    "input_tokens": _read_count,
    "output_tokens": _read_count,
    "cache_read_tokens": _read_count,
    "cache_write_tokens": _read_count,
    "cache_write_1h_tokens": _read_count,
    "reasoning_tokens": _read_count,
    "dollars": _read_amount,
    "input_size": _read_count,
    "output_size": _read_count,
}
