"""Write events as spans, in the form that `mastwatch.conventions` describes.

They are written directly as OTLP. So the application's samplers and limits do not apply to them, and the OpenTelemetry
SDK need not be installed.
"""

from __future__ import annotations

import base64
import functools
import os
from typing import Any

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from mastwatch import conventions
from mastwatch.events import Event
from mastwatch.privacy.redact import Redactor

_OPERATIONS = {"message": "invoke_agent", "model": "chat", "tool": "execute_tool", "run_end": "invoke_workflow"}


class SpanWriter:
    def __init__(self, service: str, release: str, redactor: Redactor, fingerprint_key: bytes | None) -> None:
        self._resource = Resource()
        _set_attributes(self._resource, {"service.name": service, "service.version": release or None})
        self._redactor = redactor
        self._redact_name = functools.lru_cache(maxsize=1024)(redactor.redact_name)
        self._strip_text = None
        if fingerprint_key is not None:
            from mastwatch.progress.fingerprint import strip_text

            self._strip_text = functools.partial(strip_text, key=fingerprint_key)

    def clean(self, events: list[Event]) -> None:
        self._redactor.clean_all(events)

    def span(self, event: Event, host_trace: int, dropped: int) -> Span:
        """Return the span for an event that has already been through `clean`. The event is changed in place."""
        event.agent = self._redact_name(event.agent)
        event.to = event.to and self._redact_name(event.to)
        event.tool = event.tool and self._redact_name(event.tool)
        event.conversation = event.conversation and self._redact_name(event.conversation)
        if self._strip_text:
            self._strip_text(event)

        # A run's execution id is its trace id, and the first half of that is the id of its root span.
        trace_id = bytes.fromhex(event.execution)
        # A run that was reopened ends a second time, with no duration. That span needs an id of its own.
        is_root = event.kind == "run_end" and event.duration is not None
        end = int((event.time or 0) * 1e9)
        subject = event.tool or event.model or event.agent or event.run
        span = Span(
            name=f"{_OPERATIONS.get(event.kind, event.kind)} {subject}",
            kind=Span.SPAN_KIND_INTERNAL,
            trace_id=trace_id,
            span_id=trace_id[:8] if is_root else os.urandom(8),
            parent_span_id=b"" if is_root else trace_id[:8],
            start_time_unix_nano=max(0, end - int((event.duration or 0) * 1e9)),
            end_time_unix_nano=end,
        )
        if event.error:
            span.status.code = Status.STATUS_CODE_ERROR
        _set_attributes(span, _attributes(event, host_trace, dropped))
        return span

    def request(self, spans: list[Span]) -> bytes:
        request = ExportTraceServiceRequest()
        of_resource = request.resource_spans.add(resource=self._resource)
        of_resource.scope_spans.add(scope={"name": conventions.SCOPE, "version": conventions.VERSION}, spans=spans)
        return request.SerializeToString()


def _set_attributes(owner: Span | Resource, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        if value is None:
            continue
        written = owner.attributes.add(key=key).value
        if isinstance(value, str):
            written.string_value = value
        elif isinstance(value, bool):
            written.bool_value = value
        elif isinstance(value, int):
            written.int_value = value
        else:
            for text in value:
                written.array_value.values.add(string_value=text)


def _attributes(event: Event, host_trace: int, dropped: int) -> dict[str, Any]:
    messages = None
    if event.text is not None or event.kind in ("message", "nudge"):
        parts = [] if event.text is None else [{"type": "text", "content": event.text}]
        messages = msgspec.json.encode([{"role": event.role, "parts": parts}]).decode()
    return {
        conventions.KIND: event.kind,
        conventions.SERVICE: event.service,
        conventions.EXECUTION: event.execution,
        "gen_ai.conversation.id": event.run,
        "gen_ai.operation.name": _OPERATIONS.get(event.kind),
        "gen_ai.agent.name": event.agent or None,
        "gen_ai.output.messages": messages,
        "gen_ai.tool.name": event.tool,
        "gen_ai.tool.call.id": event.call_id,
        "gen_ai.tool.call.arguments": event.args,
        "gen_ai.tool.call.result": event.result,
        "gen_ai.request.model": event.model,
        "gen_ai.response.model": event.response_model,
        "gen_ai.usage.input_tokens": event.input_tokens or None,
        "gen_ai.usage.output_tokens": event.output_tokens or None,
        "gen_ai.response.finish_reasons": (event.stop_reason,) if event.stop_reason else None,
        conventions.CACHE_READ_TOKENS: event.cache_read_tokens or None,
        conventions.CACHE_WRITE_TOKENS: event.cache_write_tokens or None,
        conventions.CACHE_WRITE_1H_TOKENS: event.cache_write_1h_tokens or None,
        conventions.REASONING_TOKENS: event.reasoning_tokens or None,
        conventions.CONVERSATION: event.conversation or None,
        conventions.USER: event.user or None,
        conventions.TAGS: event.tags or None,
        conventions.STOPPED_BY: event.stopped_by,
        conventions.RESUMED: event.resumed or None,
        conventions.IDENTICAL_CALLS_WAITING: event.identical_calls_waiting or None,
        conventions.TRACE: event.trace_id or None,
        conventions.TO: event.to,
        conventions.INPUT_SIZE: event.input_size,
        conventions.OUTPUT_SIZE: event.output_size,
        conventions.FINGERPRINT: base64.b64encode(event.fingerprint).decode() if event.fingerprint else None,
        conventions.STOPPABLE: event.stoppable or None,
        conventions.DROPPED: dropped or None,
        conventions.HOST_TRACE: f"{host_trace:032x}" if host_trace else None,
    }
