"""Carry a run to another process in W3C `traceparent` and `baggage` headers."""

from __future__ import annotations

import re
from collections.abc import Mapping, MutableMapping

from opentelemetry import baggage, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mastwatch import conventions
from mastwatch.hooks._recording.recorder import MAX_ANCESTORS, Recorder

_NAME = "mastwatch.run"
_ANCESTORS = "mastwatch.within"
# An execution id is used as a trace id, and its first half as the root span's id. OTLP allows neither to be zero.
_EXECUTION = re.compile("(?!0{16})[0-9a-f]{32}")


def inject(run: Recorder, headers: MutableMapping[str, str]) -> None:
    """Write the run to the `baggage` header.

    `traceparent` cannot identify the run, because one that the application has already set is left as it is.
    """
    present = {key.lower(): key for key in headers}
    entries = {_NAME: run.name, conventions.SERVICE: run.service, conventions.EXECUTION: run.execution}
    if ancestors := run.ids[1:]:
        entries[_ANCESTORS] = ".".join(ancestors)
    trace_id = int(run.execution, 16)
    root = trace.SpanContext(trace_id, trace_id >> 64, False, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    context = trace.set_span_in_context(trace.NonRecordingSpan(root), Context())
    for key, value in entries.items():
        context = baggage.set_baggage(key, value, context)
    ours: dict[str, str] = {}
    W3CBaggagePropagator().inject(ours, context)
    key = present.get("baggage", "baggage")
    theirs = [entry for entry in headers.get(key, "").split(",") if entry and not _is_ours(entry)]
    headers[key] = ",".join([*theirs, ours["baggage"]])
    if "traceparent" not in present:
        TraceContextTextMapPropagator().inject(headers, context)


def extract(headers: Mapping[str, str]) -> Recorder | None:
    """Return a recorder that continues the run in the headers, or `None` if they name no run."""
    header = next((value for key, value in headers.items() if str(key).lower() == "baggage"), "")
    ours = ",".join(filter(_is_ours, str(header).split(",")))
    entries = baggage.get_all(W3CBaggagePropagator().extract({"baggage": ours}, Context()))
    name, service, execution, ancestors = (
        str(entries.get(key, "")) for key in (_NAME, conventions.SERVICE, conventions.EXECUTION, _ANCESTORS)
    )
    if not (name and service and _EXECUTION.fullmatch(execution)):
        return None
    within = tuple(re.findall("[0-9a-f]{16}", ancestors)[:MAX_ANCESTORS])
    return Recorder(name, service=service, execution=execution, ancestors=within)


def _is_ours(entry: str) -> bool:
    return entry.lstrip().startswith("mastwatch.")
