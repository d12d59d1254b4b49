"""Report third-party spans as steps of the `mastwatch.run()` block around them, and stop the run when one starts.

This wraps the OpenTelemetry SDK's `Span` class. A span processor would not do: the application's provider need not be
the global one, some providers drop their own exporter when given another processor, and the SDK swallows what a
processor raises.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import wrapt

from mastwatch import conventions
from mastwatch.hooks._recording import process
from mastwatch.hooks._recording.current_run import current
from mastwatch.hooks._recording.recorder import MAX_OPEN_CALLS, Recorder
from mastwatch.hooks._safety.faults import ForcedStop, RunStopped, catch_faults, catches_faults
from mastwatch.hooks._safety.table import CappedTable

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import Span

# To name the agent that made a call, at most this many of the span's ancestors are searched.
_MAX_ANCESTORS = 32
_MAX_INSTRUMENTORS = 64

_open: CappedTable[int, tuple[Span, Recorder]] = CappedTable(10 * MAX_OPEN_CALLS)
"""By span id, the spans that started inside a `mastwatch.run()` block and have not ended, each with its run."""
_calling_instrumentors: set[str] = set()
"""The instrumentors that have reported a model or tool call.

A stop is raised only when one of these starts a span, so that it never interrupts a database query, for example.
"""
_wrapped = False
enabled = False


def enable(wanted: bool) -> None:
    global enabled, _wrapped
    enabled = wanted
    if wanted and not _wrapped:
        _wrapped = True
        wrapt.register_post_import_hook(_wrap_spans, "opentelemetry.sdk.trace")
        wrapt.register_post_import_hook(_wrap_logs, "opentelemetry.sdk._logs")


@catches_faults
def _wrap_spans(module: Any) -> None:
    wrapt.wrap_function_wrapper(module.Span, "start", _start)
    wrapt.wrap_function_wrapper(module.Span, "end", _end)


@catches_faults
def _wrap_logs(module: Any) -> None:
    wrapt.wrap_function_wrapper(module.Logger, "emit", _emit_log)


def _run_to_report_to() -> Recorder | None:
    """Return the run whose block the calling code is in, unless a framework's hook reports its calls."""
    run = current() if enabled else None
    return run if run and run.in_block and not run.hooked else None


def _read(span: Span, run: Recorder) -> None:
    has_call = run.third_party_reader().read(span, _enclosing_agent(span))
    if has_call and len(_calling_instrumentors) < _MAX_INSTRUMENTORS:
        _calling_instrumentors.add(_scope_name(span))


def _start(start: Callable[..., None], span: Span, args: Any, kwargs: Any) -> None:
    start(*args, **kwargs)
    run = None
    with catch_faults:
        # A framework may run a tool in a thread that has only OpenTelemetry's context.
        parent = _open.get(span.parent.span_id) if span.parent else None
        if run := _run_to_report_to() or (parent[1] if parent else None):
            _open[span.context.span_id] = span, run
    if run and not run.hooked and _scope_name(span) in _calling_instrumentors:
        try:
            run.enforce()
        except (RunStopped, ForcedStop):
            # The exception keeps the instrumentor from getting this span, so end it here. It is not reported as a step,
            # because the call was never made.
            _open.pop(span.context.span_id)
            _mark(span, run)
            span.end()
            raise


def _end(end: Callable[..., None], span: Span, args: Any, kwargs: Any) -> None:
    run = None
    with catch_faults:
        if _open and (opened := _open.pop(span.context.span_id)) and _mark(span, opened[1]):
            run = opened[1]
    end(*args, **kwargs)
    if run:
        with catch_faults:
            _read(span, run)


def _mark(span: Span, run: Recorder) -> bool:
    """Return whether this hook should report the span. If so, mark it so that the service ignores its other copy.

    The mark is the last attribute to be set, so the SDK's limit on attributes cannot evict it.
    """
    from mastwatch.ingest.dialects import MARKERS

    if run.hooked or run.ended or MARKERS.isdisjoint(span.attributes or ()):
        return False
    # With `send=False` the hook sends nothing, so a service that gets the span must not ignore it.
    if process.active and process.active.sender:
        span.set_attribute(conventions.EXECUTION, run.execution)
    return True


def _emit_log(emit: Callable[..., None], _logger: object, args: Any, kwargs: Any) -> None:
    emit(*args, **kwargs)
    if _open:
        _read_log(args[0] if args else kwargs.get("record"), kwargs)


@catches_faults
def _read_log(record: object, keywords: dict[str, Any]) -> None:
    from opentelemetry.trace import get_current_span

    def field(name: str) -> Any:
        return keywords.get(name) if record is None else getattr(record, name, None)

    attributes = field("attributes") or {}
    name = str(field("event_name") or attributes.get("event.name") or "")
    span_id = field("span_id") or get_current_span(field("context")).get_span_context().span_id
    if name.startswith("gen_ai.") and (opened := _open.get(span_id)) and not opened[1].hooked:
        span, run = opened
        run.third_party_reader().read_log(name, field("body"), attributes, span.context.trace_id, span_id)


def _scope_name(span: Span) -> str:
    return span.instrumentation_scope.name if span.instrumentation_scope else ""


def _enclosing_agent(span: Span) -> str:
    for _ in range(_MAX_ANCESTORS):
        opened = _open.get(span.parent.span_id) if span.parent else None
        if opened is None:
            break
        span = opened[0]
        attributes = span.attributes or {}
        if name := attributes.get("gen_ai.agent.name") or attributes.get("agent.name"):
            return str(name)
    return ""
