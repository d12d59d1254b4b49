"""Handle one OTLP request from either transport: decode, redact and store it, and only then acknowledge it."""

from __future__ import annotations

import logging
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from mastwatch.config.scope import EVERYTHING, ServiceScope
from mastwatch.config.service import MIB
from mastwatch.ingest.cleaning import Cleaner
from mastwatch.ingest.otlp import Decoded, DecodeError, Encoding, Signal, decode
from mastwatch.privacy.redact import Redactor
from mastwatch.server.context import Context
from mastwatch.server.pipeline.inbox import OverloadedError, Sink, UnavailableError
from mastwatch.server.receivers import allowance
from mastwatch.server.receivers.allowance import Allowance
from mastwatch.server.receivers.refusals import Outcomes, RefusedError
from mastwatch.server.receivers.unpacking import unpack

logger = logging.getLogger("mastwatch")

# Decoding a request takes several times its size in memory, and more threads would only wait for the GIL. So each of
# these size classes has one decoding thread, and a small request never waits behind a large one.
SMALL, MEDIUM, LARGE = 64 * 1024, 4 * MIB, sys.maxsize
# An old client keeps sending until someone upgrades it, so a line for each request would flood the log.
OLD_CLIENT_LOG_SECONDS = 600


class Export(NamedTuple):
    body: bytes
    signal: Signal
    encoding: Encoding
    compression: str | None
    scope: ServiceScope


class Intake:
    def __init__(self, context: Context, sink: Sink) -> None:
        limits = self._limits = context.settings.limits
        self.sink = sink
        self.outcomes = Outcomes(context.metrics)
        self.requests = Allowance(
            limits.concurrent_requests,
            f"{limits.concurrent_requests} requests are in progress (limits.concurrent_requests)",
        )
        self.bytes = Allowance(
            limits.in_flight_bytes, f"{limits.in_flight_bytes} bytes are being received (limits.in_flight_bytes)"
        )
        self.threads = ThreadPoolExecutor(limits.concurrent_requests, thread_name_prefix="intake")
        """The threads that run `accept`. They are separate from those that serve the API and the probes."""
        self._metrics = context.metrics
        self._senders = context.senders
        self._context = context
        self._redactor = Redactor(context.settings.privacy.redact, limits.text_chars)
        self._cleaner = Cleaner(self._redactor)
        self._decoders = {size: ThreadPoolExecutor(1, thread_name_prefix="decode") for size in (SMALL, MEDIUM, LARGE)}

    def accept(
        self,
        body: bytes,
        signal: Signal,
        encoding: Encoding,
        compression: str | None = None,
        scope: ServiceScope = EVERYTHING,
    ) -> Message:
        """Return the OTLP response once the request's spans are stored durably, or raise `RefusedError`."""
        try:
            decoded = self._decode_and_store(Export(body, signal, encoding, compression, scope))
        except RefusedError:
            raise
        except DecodeError as error:
            raise RefusedError("bad_request", self._redactor.redact(str(error))) from None
        except OverloadedError as error:
            raise RefusedError("overloaded", str(error)) from None
        except MemoryError:
            raise RefusedError("overloaded", "the service is out of memory") from None
        except UnavailableError as error:
            raise RefusedError("unavailable", str(error)) from None
        except Exception as error:
            # The same bytes would fail the same way, so the sender must not retry.
            self._metrics.errors.labels("internal").inc()
            logger.exception("a request could not be read")
            raise RefusedError("bad_request", f"the request could not be read ({type(error).__name__})") from None
        spans = self._metrics.spans
        spans.labels("accepted").inc(decoded.accepted)
        spans.labels("ignored").inc(decoded.ignored)
        if decoded.rejected:
            spans.labels("rejected").inc(decoded.rejected)
            self.outcomes.log("rejected part of a request", f"{decoded.rejected} records; {decoded.rejection}")
        self._context.old_clients.note(decoded, self._context.clock())
        if decoded.warning:
            self.outcomes.log("a client needs upgrading", decoded.warning, every=OLD_CLIENT_LOG_SECONDS)
        self._metrics.count_blind_spots(decoded.blind_spots)
        return _response(decoded, signal)

    def read(self, body: bytes, signal: Signal, encoding: Encoding) -> Decoded:
        """Decode and redact."""
        decoded = decode(body, signal, encoding)
        self._cleaner.clean(decoded.observations)
        self._senders.note(decoded)
        return decoded

    def _decode_and_store(self, export: Export) -> Decoded:
        deadline = time.monotonic() + allowance.WAIT_SECONDS
        # A compressed body's real size is known only once it is decompressed, so each size class is tried in turn.
        for size, decoder in self._decoders.items():
            if len(export.body) <= size and (decoded := decoder.submit(self._decode, export, size, deadline).result()):
                self._store(decoded)
                return decoded
        limit = self._limits.unpacked_bytes
        raise RefusedError("too_large", f"the body unpacks to over {limit} bytes (limits.unpacked_bytes)")

    def _decode(self, export: Export, size: int, deadline: float) -> Decoded | None:
        """Return `None` if the request is larger than `size`."""
        if time.monotonic() > deadline:
            raise RefusedError("overloaded", "too many requests of this size are waiting to be decoded")
        body: bytes | None = export.body
        if export.compression:
            body = unpack(export.body, export.compression, min(size, self._limits.unpacked_bytes))
        if body is None:
            return None
        decoded = self.read(body, export.signal, export.encoding)
        del body
        if not export.scope.is_everything:
            _reject_other_services(decoded, export.scope)
            for observed in decoded.observations:
                observed.sender_scope = export.scope.patterns
        if size == LARGE:
            # A large request is stored here, so that its memory is free before the next one is decoded. Smaller
            # requests are stored by their own threads, which lets them share one disk flush.
            self._store(decoded)
        return decoded

    def _store(self, decoded: Decoded) -> None:
        observations, decoded.observations = decoded.observations, []
        if observations:
            self.sink.append(observations)


def _reject_other_services(decoded: Decoded, scope: ServiceScope) -> None:
    """Reject the spans outside the sender's scope but keep the rest, since a Collector may batch both together."""
    services = {event.service for observed in decoded.observations for event in observed.events}
    others = {service for service in services if not scope.covers(service)}
    if not others:
        return
    reason = f"this token sends for {scope}, and not for the service {min(others)}"
    if others == services:
        raise RefusedError("forbidden", reason)
    kept = [one for one in decoded.observations if others.isdisjoint(event.service for event in one.events)]
    rejected = len(decoded.observations) - len(kept)
    decoded.observations, decoded.rejection = kept, reason
    decoded.hook_spans = Counter({key: spans for key, spans in decoded.hook_spans.items() if key[0] not in others})
    decoded.accepted -= rejected
    decoded.rejected += rejected


def _response(decoded: Decoded, signal: Signal) -> Message:
    traces, logs = ExportTraceServiceResponse(), ExportLogsServiceResponse()
    # In OTLP, a message with no rejected spans is a warning.
    if message := decoded.rejection or decoded.warning:
        traces.partial_success.rejected_spans = logs.partial_success.rejected_log_records = decoded.rejected
        traces.partial_success.error_message = logs.partial_success.error_message = message
    return traces if signal == "traces" else logs
