"""Read OTLP's JSON encoding. It differs from protobuf's own, which is also accepted, in that ids are hex."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from mastwatch.ingest.records import Attributes, BadRecord, DecodeError, Log, Record, Source, Span, event_name
from mastwatch.values import label

_Shape = TypeVar("_Shape")
_Nanoseconds = Annotated[float, msgspec.Meta(ge=0, le=2.0**64)]
_STATUS_ERROR = (2, "2", "STATUS_CODE_ERROR")


class _Message(msgspec.Struct, rename="camel"):
    """Unknown keys are ignored, and `null` stands for a field's default."""


class _Pair(_Message):
    key: str | None = None
    value: dict[str, Any] | None = None


class _Named(_Message):
    name: str | None = None
    version: Any = None
    attributes: list[_Pair] | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Span(_Message):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    trace_state: str | None = None
    start_time_unix_nano: _Nanoseconds | None = None
    end_time_unix_nano: _Nanoseconds | None = None
    attributes: list[_Pair] | None = None
    events: list[_Named] | None = None
    status: _Status | None = None
    dropped_attributes_count: int | None = None
    dropped_events_count: int | None = None


class _Log(_Message):
    trace_id: str | None = None
    span_id: str | None = None
    time_unix_nano: _Nanoseconds | None = None
    observed_time_unix_nano: _Nanoseconds | None = None
    event_name: str | None = None
    body: dict[str, Any] | None = None
    attributes: list[_Pair] | None = None


class _Scope(_Message, Generic[_Shape]):
    scope: _Named | None = None
    # Records are validated one by one, so that a bad one does not fail its whole batch.
    spans: list[_Shape] | None = None
    log_records: list[_Shape] | None = None


class _Resource(_Message, Generic[_Shape]):
    resource: _Named | None = None
    scope_spans: list[_Scope[_Shape]] | None = None
    scope_logs: list[_Scope[_Shape]] | None = None


class _Request(_Message, Generic[_Shape]):
    resource_spans: list[_Resource[_Shape]] | None = None
    resource_logs: list[_Resource[_Shape]] | None = None


def _shaped(value: object, shape: type[_Shape]) -> _Shape:
    # Not strict, since 64-bit numbers may be strings.
    return msgspec.convert(value, shape, strict=False)


def _record(item: object, shape: type[_Shape]) -> _Shape:
    if isinstance(item, msgspec.Raw):
        return msgspec.json.decode(bytes(item).decode(errors="replace"), type=shape, strict=False)
    return _shaped(item, shape)


def _parse(body: bytes) -> _Request[Any]:
    # Each record stays as bytes until it is read, because parsing all at once takes six times the body's size.
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body, type=_Request[msgspec.Raw])
    try:
        # Unlike msgspec, this parser accepts the unpaired surrogates that JavaScript leaves when it cuts a string.
        return _shaped(json.loads(body.decode("utf-8-sig", "replace") or "{}"), _Request[Any])
    except RecursionError:
        raise DecodeError("the JSON is nested too deeply") from None
    except msgspec.ValidationError as error:
        raise DecodeError(f"the JSON is not an OTLP request: {error}") from None
    except ValueError as error:
        raise DecodeError(f"the body is not JSON: {error}") from None


def _value(value: dict[str, Any] | None) -> Any:
    for kind, content in (value or {}).items():
        if content is None:
            continue
        if kind in ("stringValue", "boolValue"):
            return content
        if kind == "intValue":
            return _shaped(content, int)
        if kind == "doubleValue":
            return _shaped(content, float)
        if kind == "bytesValue":
            return base64.urlsafe_b64decode(_shaped(content, str) + "==").decode(errors="replace")
        if kind in ("arrayValue", "kvlistValue"):
            items = _shaped(content, dict[str, Any]).get("values") or []
            if kind == "kvlistValue":
                return _attributes(_shaped(items, list[_Pair]))
            return [_value(item) for item in _shaped(items, list[dict[str, Any] | None])]
    return None


def _attributes(pairs: list[_Pair] | None) -> Attributes:
    return {pair.key or "": _value(pair.value) for pair in pairs or ()}


def _hex(text: str | None) -> str:
    try:
        # An id of 8 or 16 bytes always ends in padding when protobuf's own JSON writes it, in base64.
        return (base64.urlsafe_b64decode(text) if text and text[-1] == "=" else bytes.fromhex(text or "")).hex()
    except ValueError:
        raise BadRecord("a trace or span id is not hex") from None


def _source(group: _Resource[Any], scope: _Scope[Any]) -> Source:
    try:
        resource = _attributes(group.resource.attributes if group.resource else None)
    except (ValueError, RecursionError):
        raise DecodeError("a resource attribute is not an OTLP value") from None
    library = scope.scope or _Named()
    return Source.of(resource, library.name or "", label(library.version))


def _rejection(error: Exception) -> BadRecord:
    if isinstance(error, BadRecord | msgspec.ValidationError):
        return BadRecord(str(error))
    return BadRecord("an attribute is nested too deeply, or is not an OTLP value")


def read_spans(body: bytes, markers: frozenset[str]) -> Iterator[Record]:
    """Yield the spans that have an attribute in `markers`, and only the ids and end time of other root spans."""
    for group in _parse(body).resource_spans or ():
        for scope in group.scope_spans or ():
            source = _source(group, scope)
            for item in scope.spans or ():
                try:
                    yield _span(_record(item, _Span), source, markers)
                except (ValueError, RecursionError) as error:
                    yield _rejection(error)


def _span(raw: _Span, source: Source, markers: frozenset[str]) -> Span | Source:
    marked = any(pair.key in markers for pair in raw.attributes or ())
    if raw.parent_span_id and not marked:
        return source
    end = (raw.end_time_unix_nano or 0) / 1e9
    if not marked:
        return Span(source, _hex(raw.trace_id), _hex(raw.span_id), "", end, end, {})
    status = raw.status or _Status()
    return Span(
        source,
        _hex(raw.trace_id),
        _hex(raw.span_id),
        _hex(raw.parent_span_id),
        (raw.start_time_unix_nano or 0) / 1e9,
        end,
        _attributes(raw.attributes),
        status.code in _STATUS_ERROR,
        status.message or "",
        tuple((event.name or "", _attributes(event.attributes)) for event in raw.events or ()),
        bool(raw.dropped_attributes_count or raw.dropped_events_count),
        raw.trace_state or "",
    )


def read_logs(body: bytes, prefixes: tuple[str, ...]) -> Iterator[Record]:
    """Yield the log records whose event name starts with one of the prefixes."""
    for group in _parse(body).resource_logs or ():
        for scope in group.scope_logs or ():
            source = _source(group, scope)
            for item in scope.log_records or ():
                try:
                    yield _log(_record(item, _Log), source, prefixes)
                except (ValueError, RecursionError) as error:
                    yield _rejection(error)


def _log(raw: _Log, source: Source, prefixes: tuple[str, ...]) -> Log | Source:
    attributes = _attributes(raw.attributes)
    name = event_name(prefixes, raw.event_name, attributes.get("event.name"), (raw.body or {}).get("stringValue"))
    if not name:
        return source
    time = (raw.time_unix_nano or raw.observed_time_unix_nano or 0) / 1e9
    return Log(source, _hex(raw.trace_id), _hex(raw.span_id), time, name, _value(raw.body), attributes)
