"""Phoenix's spans, from its API, its client, `px`, or a data frame saved as JSON. They hold what OTLP brought it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from mastwatch.ingest import dialects
from mastwatch.ingest.dialects.openinference import KIND
from mastwatch.ingest.files import traced
from mastwatch.ingest.files.reading import Reading, Record
from mastwatch.values import dig, first, label, objects

NAME = "Phoenix"

_SPAN_ID = "context.span_id"
_WHOLE_VALUES = ("metadata", ".value", ".arguments", ".json_schema", ".messages", ".definitions")
"""The sender wrote these as JSON text, which Phoenix may have parsed."""


def recognises(record: Record) -> bool:
    return _SPAN_ID in record or dig(record, "context", "span_id") is not None


def read(record: Record, reading: Reading) -> None:
    if isinstance(rows := record.get(_SPAN_ID), dict):
        # By default pandas writes a column at a time.
        for row in rows:
            read({column: dig(cells, row) for column, cells in record.items()}, reading)
        return
    flat = dict(pair for key, value in record.items() if key != "events" for pair in _flattened(key, value))
    get = flat.get
    span = traced.span(get("context.trace_id"), get(_SPAN_ID), get("parent_id"), get("start_time"), get("end_time"))
    # OpenTelemetry's console exporter writes nearly the same shape, with the status as an object.
    span.failed = first(flat, "status_code", "status.status_code") == "ERROR"
    span.status = label(first(flat, "status_message", "status.description"))
    span.attributes = {key.partition(".")[2]: value for key, value in flat.items() if key.startswith("attributes.")}
    if get("span_kind", "UNKNOWN") != "UNKNOWN":
        span.attributes.setdefault(KIND, get("span_kind"))
    events = ((label(event.get("name")), event.get("attributes")) for event in objects(record.get("events")))
    span.events = tuple((name, details) for name, details in events if isinstance(details, dict))
    reading.observe(dialects.observe(span) or (None if span.parent else dialects.application_root(span)))


def _flattened(key: str, value: object) -> Iterator[tuple[str, object]]:
    """Undo the nesting that Phoenix gives dotted attribute names."""
    if (isinstance(value, dict) or objects(value)) and not key.endswith(_WHOLE_VALUES):
        for step, item in value.items() if isinstance(value, dict) else enumerate(objects(value)):
            yield from _flattened(f"{key}.{step}", item)
    elif value is not None and not (isinstance(value, float) and math.isnan(value)):
        yield key, value
