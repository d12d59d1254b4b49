"""Tool spans with 1 KB of text in the GenAI conventions, and what it costs merely to parse them."""

import hashlib
import json
import random
import string
import time

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.programs import eventually

# The OpenTelemetry SDK's default batch.
BATCH = 512
QUERY_CHARS, RESULT_CHARS = 200, 824
HEADERS = {"content-type": "application/x-protobuf"}


class Traffic:
    def __init__(self, seed=1):
        self._random = random.Random(seed)
        letters = string.ascii_lowercase
        self._words = ["".join(self._random.choices(letters, k=self._random.randint(2, 9))) for _ in range(5_000)]

    def progress(self, run):
        return self._span(run, self.text(QUERY_CHARS), self.text(RESULT_CHARS), failed=False)

    def stuck(self, run):
        return self._span(run, "invoice 7731", "the ledger is closed for this period", failed=True)

    def text(self, chars):
        return " ".join(self._random.choices(self._words, k=chars // 5))[:chars]

    def _span(self, run, query, result, failed):
        trace, span_id, now = hashlib.md5(run.encode()).digest(), self._random.randbytes(8), time.time_ns()
        # The parent never arrives, so the run stays live.
        span = Span(trace_id=trace, span_id=span_id, parent_span_id=trace[8:], name="execute_tool lookup")
        span.start_time_unix_nano, span.end_time_unix_nano = now - 1_000, now
        span.status.code = 2 if failed else 0
        for key, value in (
            ("operation.name", "execute_tool"),
            ("conversation.id", run),
            ("agent.name", "researcher"),
            ("tool.name", "lookup"),
            ("tool.call.id", span_id.hex()),
            ("tool.call.arguments", json.dumps({"query": query})),
            ("tool.call.result", result),
        ):
            span.attributes.add(key=f"gen_ai.{key}").value.string_value = value
        return span


def request(spans, service="benchmark"):
    message = ExportTraceServiceRequest()
    resource = message.resource_spans.add()
    resource.resource.attributes.add(key="service.name").value.string_value = service
    resource.scope_spans.add(spans=spans)
    return message.SerializeToString()


def requests(spans, batch=BATCH):
    return [request(spans[start : start + batch]) for start in range(0, len(spans), batch)]


def parsing_seconds(bodies):
    """The baseline: CPU time to decode the protobuf and read each span's fields once. The best of three."""

    def parse():
        began = time.process_time()
        for body in bodies:
            for span in ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans:
                _ = (span.trace_id, span.span_id, span.end_time_unix_nano, span.status.code)
                _ = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}
        return time.process_time() - began

    return min(parse() for _ in range(3))


def send(service, body):
    """Export as an SDK does: try again while the service asks us to wait."""
    while (reply := service.http.post("/v1/traces", content=body, headers=HEADERS)).status_code == 503:
        time.sleep(0.2)
    reply.raise_for_status()


def wait_until_analysed(service, events):
    eventually(lambda: service.metric("mastwatch_events_total") >= events, seconds=600, every=0.5)


def usage(service):
    """Return the service's CPU seconds and resident bytes."""
    process = psutil.Process(service.process.pid)
    cpu = process.cpu_times()
    return cpu.user + cpu.system, process.memory_info().rss
