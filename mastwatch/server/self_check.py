"""Send the service a small loop at intervals. `pipeline.self_check` receives it."""

from __future__ import annotations

import secrets
import time
from contextlib import suppress

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from mastwatch import conventions
from mastwatch.server.pipeline.inbox import OverloadedError, UnavailableError
from mastwatch.server.pipeline.self_check import SERVICE
from mastwatch.server.receivers.intake import Intake

REPEATS = 12
_CALL = {
    conventions.KIND: "tool",
    "gen_ai.agent.name": "self-check",
    "gen_ai.tool.name": "get_record",
    "gen_ai.tool.call.arguments": '{"id": 1}',
    "gen_ai.tool.call.result": "PermissionError: this record may not be read",
}


def send_self_check(intake: Intake) -> None:
    """Send one loop to each partition."""
    observations = []
    for route in intake.sink.routes():
        for observation in intake.read(_looping_run(), "traces", "protobuf").observations:
            observation.route = route
            # The name is set after redaction, because one of the user's redaction patterns could otherwise change it.
            for event in observation.events:
                event.service = SERVICE
            observations.append(observation)
    # A refusal needs no handling here. The loop then raises no alert, so the self-check fails as if it had been lost.
    with suppress(OverloadedError, UnavailableError):
        if observations:
            intake.sink.append(observations)


def _looping_run() -> bytes:
    request, trace = ExportTraceServiceRequest(), secrets.token_bytes(16)
    scope = request.resource_spans.add().scope_spans.add()
    scope.scope.name = conventions.SCOPE
    for attributes in [*[_CALL] * REPEATS, {conventions.KIND: "run_end"}]:
        span = scope.spans.add(trace_id=trace, span_id=secrets.token_bytes(8), end_time_unix_nano=time.time_ns())
        span.status.code = Status.STATUS_CODE_ERROR
        for key, value in attributes.items():
            span.attributes.add(key=key).value.string_value = value
    return request.SerializeToString()
