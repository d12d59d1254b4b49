"""Read other instrumentors' spans inside the process that made them, as the service would read their export."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mastwatch import conventions
from mastwatch.events import Event
from mastwatch.ingest import dialects
from mastwatch.ingest.assembly.assembler import Assembler
from mastwatch.ingest.dialects import genai_logs
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Log, Source, Span

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_MAX_TRACES = 256


class SpanReader:
    """Turns the spans that end inside one run into steps, which the caller assigns to that run. Not thread-safe."""

    def __init__(self) -> None:
        self._assembler = Assembler(hold_seconds=0, max_runs=_MAX_TRACES, forget_seconds=math.inf)

    def read(self, span: ReadableSpan, agent: str = "") -> list[Event]:
        """Return the steps that this span completes. `agent` made the call, unless the span names another."""
        if dialects.MARKERS.isdisjoint(span.attributes or ()):
            return []
        observed = dialects.observe(_record(span))
        if observed and observed.kind != "scope":
            for event in observed.events:
                event.agent = event.agent or agent
        return self._add(observed)

    def read_log(
        self, name: str, body: Any, attributes: Mapping[str, Any] | None, trace_id: int, span_id: int
    ) -> list[Event]:
        """Keep a GenAI log record's content for its span, and return any steps that it completes."""
        trace, span = (f"{trace_id:032x}", f"{span_id:016x}") if trace_id else ("", "")
        record = Log(Source.of({}, ""), trace, span, time.time(), name, _plain(body), _plain(attributes or {}))
        return self._add(genai_logs.observe(record))

    def close(self) -> list[Event]:
        """Return the steps that were still waiting for a later span."""
        return _steps(self._assembler.drain())

    def _add(self, observed: Observation | None) -> list[Event]:
        now = time.monotonic()
        self._assembler.add([observed] if observed else [], now)
        return _steps(self._assembler.release(now))


def _steps(events: list[Event]) -> list[Event]:
    return [event for event in events if event.kind != "run_end"]


def _record(span: ReadableSpan) -> Span:
    attributes = _plain(span.attributes or {})
    # This attribute tells the service to skip the span. It is removed so that the span is not skipped here too.
    attributes.pop(conventions.EXECUTION, None)
    return Span(
        Source.of({}, span.instrumentation_scope.name if span.instrumentation_scope else ""),
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        f"{span.parent.span_id:016x}" if span.parent else "",
        (span.start_time or 0) / 1e9,
        (span.end_time or 0) / 1e9,
        attributes,
        not span.status.is_ok,
        span.status.description or "",
        tuple((event.name, _plain(event.attributes or {})) for event in span.events),
        bool(span.dropped_attributes or span.dropped_events),
    )


def _plain(value: Any) -> Any:
    """The SDK freezes values into tuples and mappings, where an export has lists and dicts."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
