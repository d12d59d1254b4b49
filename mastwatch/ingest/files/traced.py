"""What the exports of tracing tools share: a tree of timed steps, each with an input and an output."""

from __future__ import annotations

from mastwatch.ingest.dialects import build, payloads
from mastwatch.ingest.dialects.build import Exchange
from mastwatch.ingest.files.times import time_of
from mastwatch.ingest.records import Source, Span
from mastwatch.values import label


def span(trace: object, step: object, parent: object, start: object, end: object, release: object = None) -> Span:
    if not label(trace) or not label(step):
        raise ValueError("a step has no id, or no trace id")
    began = time_of(start) or 0.0
    source = Source.of({"service.version": release}, "export")
    return Span(source, label(trace), label(step), label(parent), began, max(began, time_of(end) or 0.0), {})


def fill(found: Exchange, request: object, response: object) -> None:
    """Read a model call's input and output: messages in any provider's shape, or plain text."""
    if payloads.read_request(found, request):
        found.input_size = build.size_of(found.inputs)
    elif request and isinstance(request, str):
        found.inputs = [request]
    payloads.read_response(found, response)
    if response and isinstance(response, str):
        found.outputs = [response]
