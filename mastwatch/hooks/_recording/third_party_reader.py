"""Turn the third-party spans and log records of one run into events."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mastwatch.events import Event

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import Span


class ThirdPartyReader:
    def __init__(self, report: Callable[[Event, int], None]) -> None:
        """`report` gets each event, and the id of the trace that the service must ignore for it, or 0."""
        # Imported here so that `import mastwatch` stays quick.
        from mastwatch.ingest.in_process import SpanReader

        self._report_event = report
        self._reader = SpanReader()
        self._lock = threading.RLock()
        self._has_logs = False

    def read(self, span: Span, agent: str) -> bool:
        """Report a span's events. Return whether a model call or tool call was among them."""
        with self._lock:
            events = self._reader.read(span, agent)
            self._report(events, span.context.trace_id)
        return any(event.kind in ("model", "tool") for event in events)

    def read_log(self, name: str, body: object, attributes: Any, trace_id: int, span_id: int) -> None:
        with self._lock:
            self._has_logs = True
            self._report(self._reader.read_log(name, body, attributes, trace_id, span_id), trace_id)

    def close(self) -> None:
        with self._lock:
            self._report(self._reader.close(), 0)

    def _report(self, events: list[Event], trace_id: int) -> None:
        for event in events:
            event.trace_id = f"{trace_id:032x}" if trace_id else ""
            # Unlike a span, a log record cannot be marked as already read. So the service is told to ignore the
            # other reports of calls in its trace.
            self._report_event(event, trace_id if self._has_logs else 0)
