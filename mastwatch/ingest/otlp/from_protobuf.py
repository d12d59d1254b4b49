"""Read OTLP's protobuf encoding."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf import message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from mastwatch.ingest.otlp.utf8_repair import repaired
from mastwatch.ingest.records import Attributes, DecodeError, Log, Record, Source, Span, event_name

_Request = TypeVar("_Request", ExportTraceServiceRequest, ExportLogsServiceRequest)
_STATUS_ERROR = 2


def _parse(kind: type[_Request], body: bytes) -> _Request:
    with contextlib.suppress(message.DecodeError, UnicodeError, RecursionError):
        return kind.FromString(body)
    try:
        return kind.FromString(repaired(body, kind.DESCRIPTOR))
    except (message.DecodeError, UnicodeError, RecursionError):
        raise DecodeError(f"the body is cut short, or is not a protobuf {kind.__name__}") from None


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    if kind == "bytes_value":
        return value.bytes_value.decode(errors="replace")
    return getattr(value, kind) if kind else None


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def read_spans(body: bytes, markers: frozenset[str]) -> Iterator[Record]:
    """Yield the spans that have an attribute in `markers`, and only the ids and end time of other root spans."""
    for group in _parse(ExportTraceServiceRequest, body).resource_spans:
        resource = _attributes(group.resource.attributes)
        for scope in group.scope_spans:
            source, marked = Source.of(resource, scope.scope.name, scope.scope.version), False
            for raw in scope.spans:
                pairs, parent = raw.attributes, raw.parent_span_id
                # A scope's spans are usually alike, so after one about agents the next is decoded without checking
                # first.
                attributes = _attributes(pairs) if marked or any(pair.key in markers for pair in pairs) else {}
                marked = not markers.isdisjoint(attributes)
                if not marked:
                    end = raw.end_time_unix_nano / 1e9
                    yield source if parent else Span(source, raw.trace_id.hex(), raw.span_id.hex(), "", end, end, {})
                    continue
                status, events = raw.status, raw.events
                yield Span(
                    source,
                    raw.trace_id.hex(),
                    raw.span_id.hex(),
                    parent.hex(),
                    raw.start_time_unix_nano / 1e9,
                    raw.end_time_unix_nano / 1e9,
                    attributes,
                    status.code == _STATUS_ERROR,
                    status.message,
                    tuple((event.name, _attributes(event.attributes)) for event in events) if events else (),
                    bool(raw.dropped_attributes_count or raw.dropped_events_count),
                    raw.trace_state,
                )


def read_logs(body: bytes, prefixes: tuple[str, ...]) -> Iterator[Record]:
    """Yield the log records whose event name starts with one of the prefixes."""
    for group in _parse(ExportLogsServiceRequest, body).resource_logs:
        resource = _attributes(group.resource.attributes)
        for scope in group.scope_logs:
            source = Source.of(resource, scope.scope.name, scope.scope.version)
            for raw in scope.log_records:
                named = (pair.value.string_value for pair in raw.attributes if pair.key == "event.name")
                name = event_name(prefixes, raw.event_name, next(named, ""), raw.body.string_value)
                if not name:
                    yield source
                    continue
                time = (raw.time_unix_nano or raw.observed_time_unix_nano) / 1e9
                attributes = _attributes(raw.attributes)
                yield Log(source, raw.trace_id.hex(), raw.span_id.hex(), time, name, _value(raw.body), attributes)


def holds_spans(body: bytes) -> bool:
    """Tell a traces request from a logs request: the two nest alike, but a span opens with its trace id."""
    try:
        request = _parse(ExportTraceServiceRequest, body)
    except DecodeError:
        return False
    return any(span.trace_id for group in request.resource_spans for scope in group.scope_spans for span in scope.spans)
