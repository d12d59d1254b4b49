"""The service's peak memory when 64 of the largest requests come at once. Linux only.

The service runs under a cap on its data, so an allocation past the cap fails. Each sender tries once.
"""

import argparse
import base64
import gzip
import json
import re
import resource
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.load import Traffic, request, send
from mastwatch.config.service import LimitsConfig
from tests.support.programs import eventually
from tests.support.service import serve

SENDERS = 64
CAP = 1_000_000_000
# Linux counts each thread's whole stack against the cap, used or not.
STACK = 1024 * 1024
LARGEST = LimitsConfig().body_bytes
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def as_json(body):
    message = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    for span in message["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span.update({key: base64.b64decode(span[key]).hex() for key in ("traceId", "spanId", "parentSpanId")})
    return json.dumps(message, separators=(",", ":")).encode()


def largest(encode):
    """Return a body of 1 KB spans that is within 1% of the limit."""
    traffic = Traffic()

    def body(count):
        return encode(request([traffic.progress(f"run-{number % 500}") for number in range(count)]))

    return body(int(0.995 * LARGEST / len(body(1_000)) * 1_000))


def over_http(service, body, headers):
    with closing(HTTPConnection(service.url.removeprefix("http://"), timeout=300)) as connection:
        connection.request("POST", "/v1/traces", body, headers)
        return connection.getresponse().status


def over_grpc(service, body):
    with grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}", [("grpc.use_local_subchannel_pool", 1)]) as channel:
        try:
            channel.unary_unary(EXPORT)(body, timeout=300)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def sender(case):
    if case == "grpc":
        return partial(over_grpc, body=largest(bytes))
    body = largest(bytes if case == "protobuf" else as_json)
    headers = {"content-type": "application/x-protobuf" if case == "protobuf" else "application/json"}
    if case == "gzip-json":
        body, headers["content-encoding"] = gzip.compress(body, 1), "gzip"
    return partial(over_http, body=body, headers=headers)


def measure(case):
    send_largest = sender(case)
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as service:
        resource.prlimit(service.process.pid, resource.RLIMIT_DATA, (CAP, CAP))
        with ThreadPoolExecutor(SENDERS) as pool:
            responses = Counter(pool.map(send_largest, [service] * SENDERS))
        eventually(lambda: service.ready() and service.metric("mastwatch_backlog_spans") == 0, 300, every=1)
        traffic = Traffic()
        send(service, request([traffic.stuck("afterwards") for _ in range(12)]))
        eventually(service.pages, 120)
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1]) * 1024
        assert "out of memory" not in service.log(), service.log()
        assert service.metric("mastwatch_errors_total") == 0, service.log()
    ratio = peak / (SENDERS * LARGEST)
    print(f"{case}: peak {peak / 1e6:.0f} MB, {ratio:.2f}x what was sent; responses {dict(responses)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["protobuf", "json", "gzip-json", "grpc"])
    resource.setrlimit(resource.RLIMIT_STACK, (STACK, resource.getrlimit(resource.RLIMIT_STACK)[1]))
    for case in parser.parse_args().cases:
        measure(case)
