"""OTLP over gRPC."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from mastwatch.config import ConfigError
from mastwatch.config.scope import EVERYTHING, ServiceScope
from mastwatch.ingest.otlp import Signal
from mastwatch.server.access.identity import secret_in
from mastwatch.server.context import Context
from mastwatch.server.receivers.intake import Intake
from mastwatch.server.receivers.refusals import RETRY_AFTER_SECONDS, RefusedError, host_and_port

_SERVICES: dict[str, Signal] = {
    "opentelemetry.proto.collector.trace.v1.TraceService": "traces",
    "opentelemetry.proto.collector.logs.v1.LogsService": "logs",
}
_CODES = {
    "bad_request": grpc.StatusCode.INVALID_ARGUMENT,
    "too_large": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "unauthorized": grpc.StatusCode.UNAUTHENTICATED,
    "forbidden": grpc.StatusCode.PERMISSION_DENIED,
    # Every OTLP exporter retries this code; not all retry RESOURCE_EXHAUSTED.
    "overloaded": grpc.StatusCode.UNAVAILABLE,
    "unavailable": grpc.StatusCode.UNAVAILABLE,
}
_RETRY_INFO = RetryInfo(retry_delay=Duration(seconds=RETRY_AFTER_SECONDS))
# gRPC copies a message as it reads it, so each counts double against `limits.in_flight_bytes`.
_COPIES = 2
_OPTIONS = (
    # With port reuse, a second service would silently share the port and get half of the spans.
    ("grpc.so_reuseport", 0),
    # With this probe, gRPC would enlarge its flow-control windows and read messages that we have no room for yet.
    ("grpc.http2.bdp_probe", 0),
    # Keepalive pings disconnect a sender that freezes halfway through a message, which frees the memory reserved for
    # it.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
)


def start_grpc(context: Context, intake: Intake) -> grpc.Server:
    settings = context.settings
    # The method is declared as client-streaming, which is the same on the wire, so that a message is read only when the
    # handler asks for it. There is no deserialiser, so the message arrives as bytes and goes to the same decoder as for
    # HTTP.
    handlers = [
        grpc.method_handlers_generic_handler(
            name, {"Export": grpc.stream_unary_rpc_method_handler(partial(_export, context, intake, signal))}
        )
        for name, signal in _SERVICES.items()
    ]
    server = grpc.server(
        ThreadPoolExecutor(settings.limits.concurrent_requests, thread_name_prefix="grpc"),
        handlers,
        options=[*_OPTIONS, ("grpc.max_receive_message_length", settings.limits.unpacked_bytes)],
    )
    address = host_and_port(settings.host, settings.grpc_port)
    try:
        if settings.tls_cert and settings.tls_key:
            client_ca = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
            pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
            server.add_secure_port(address, grpc.ssl_server_credentials([pair], client_ca, client_ca is not None))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise ConfigError(f"cannot listen on {address}: set grpc_port to a free port, or to 0 for no gRPC") from None
    server.start()
    return server


def _export(
    context: Context, intake: Intake, signal: Signal, messages: Iterator[bytes], call: grpc.ServicerContext
) -> bytes:
    limit = context.settings.limits.unpacked_bytes
    try:
        with intake.outcomes.of_request("grpc", call.peer()), ExitStack() as held:
            scope = _sender_scope(context, call)
            with ExitStack() as reading:
                # gRPC does not give a message's size in advance, so the maximum is reserved until the message has been
                # read.
                intake.bytes.take(limit, reading)
                intake.requests.take(1, held)
                body = _read(messages, call, limit)
                intake.bytes.exchange(reading, _COPIES * len(body), held)
            return intake.accept(body, signal, "protobuf", scope=scope).SerializeToString()
    except RefusedError as error:
        code = _CODES[error.refusal]
        if error.retryable:
            status = Status(code=code.value[0], message=str(error))
            status.details.add().Pack(_RETRY_INFO)
            # The OTLP specification uses the first key, but Python's exporter reads only the second.
            details = {"grpc-status-details-bin": status, "google.rpc.retryinfo-bin": _RETRY_INFO}
            call.set_trailing_metadata(tuple((key, value.SerializeToString()) for key, value in details.items()))
        call.abort(code, str(error))


def _sender_scope(context: Context, call: grpc.ServicerContext) -> ServiceScope:
    secret = secret_in(str(dict(call.invocation_metadata()).get("authorization", "")))
    if context.tokens.may_be_new(secret):
        context.tokens.look_for_new()
    if (caller := context.tokens.known(secret, context.clock())) and caller.may("send"):
        return caller.scope("send")
    if context.tokens.requires_credentials("send"):
        raise RefusedError("unauthorized", "send an ingest token as `authorization: Bearer ...`")
    return EVERYTHING


def _read(messages: Iterator[bytes], call: grpc.ServicerContext, limit: int) -> bytes:
    waiting = call.is_active()
    with suppress(grpc.RpcError, StopIteration):
        return next(messages)
    # gRPC refuses a message that is too large by itself, and tells us only that the call is over.
    if waiting and call.time_remaining() > 0:
        reason = f"the message is over {limit} bytes (limits.unpacked_bytes), or its sender disconnected"
        raise RefusedError("too_large", reason)
    raise RefusedError("unavailable", "the sender gave up before its message was read")
