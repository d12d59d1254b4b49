"""Runs as our hook sends them, built directly so that a test controls ids, times and batching."""

import hashlib
import json
import random

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from mastwatch import conventions
from mastwatch.events import run_id

START_NANOS = 1_790_000_000 * 10**9


class Script:
    """Each method returns the run's next spans."""

    def __init__(self, name, service="shop", execution="1", agent="clerk", stoppable=False, start=None):
        self.id = run_id(service, name, execution)
        self.name = name
        self._fixed = {
            "gen_ai.conversation.id": name,
            "gen_ai.agent.name": agent,
            conventions.SERVICE: service,
            conventions.EXECUTION: execution,
        }
        self._stoppable = stoppable
        self._random = random.Random(self.id)
        self._nanos = START_NANOS if start is None else int(start * 10**9)

    def stuck(self, times=12, tool="get_order"):
        return [
            self.tool(tool, {"id": "A-1009"}, "403: this key may not read orders", error=True) for _ in range(times)
        ]

    def busy(self, steps=12, words=30):
        return [self.tool("search", {"query": self.words(4)}, self.words(words)) for _ in range(steps)]

    def end(self):
        return [self.span("run_end")]

    def words(self, count):
        return " ".join("".join(self._random.choices("ghijklmnopqrstuvwxyz", k=6)) for _ in range(count))

    def tool(self, tool, args, result, error=False):
        call = {"gen_ai.tool.call.arguments": json.dumps(args, sort_keys=True), "gen_ai.tool.call.result": result}
        return self.span("tool", {"gen_ai.tool.name": tool, **call}, error)

    def span(self, kind, attributes=None, error=False):
        self._nanos += 10**8
        span = Span(
            trace_id=hashlib.sha256(self.id.encode()).digest()[:16],
            span_id=self._random.randbytes(8),
            name=kind,
            start_time_unix_nano=self._nanos - 10**6,
            end_time_unix_nano=self._nanos,
        )
        span.status.code = 2 if error else 0
        for key, value in {conventions.KIND: kind, **self._fixed, **(attributes or {})}.items():
            slot = span.attributes.add(key=key).value
            if isinstance(value, list):
                for item in value:
                    slot.array_value.values.add().string_value = item
            else:
                setattr(slot, "int_value" if isinstance(value, int) else "string_value", value)
        if self._stoppable:
            span.attributes.add(key=conventions.STOPPABLE).value.bool_value = True
        return span


def request(spans, release=""):
    message = ExportTraceServiceRequest()
    resource = message.resource_spans.add()
    resource.resource.attributes.add(key="service.version").value.string_value = release
    resource.scope_spans.add(spans=spans).scope.name = conventions.SCOPE
    return message.SerializeToString()
