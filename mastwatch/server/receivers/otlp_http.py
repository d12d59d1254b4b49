"""OTLP over HTTP."""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress

from fastapi import APIRouter, Request, Response
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from starlette.requests import ClientDisconnect

from mastwatch.config.service import MIB
from mastwatch.ingest.otlp import Encoding, Signal
from mastwatch.server.api.dependencies import ContextDep
from mastwatch.server.receivers.intake import Intake
from mastwatch.server.receivers.refusals import RETRY_AFTER_SECONDS, RefusedError, sender_of
from mastwatch.server.receivers.unpacking import CODECS

PROTOBUF = "application/x-protobuf"
# A sender that stalls must not keep its request slot.
BODY_SECONDS = 30
# Bodies up to this size do not count towards `limits.in_flight_bytes`, so they never wait for larger ones. The limit on
# concurrent requests bounds their memory.
UNCOUNTED_BYTES = MIB

_ENCODINGS: dict[str, Encoding] = {PROTOBUF: "protobuf", "application/protobuf": "protobuf", "application/json": "json"}
# An overload gets 503 and not 429, because Python's exporters before 1.45 drop the batch on a 429.
_STATUS = {
    "bad_request": 400,
    "forbidden": 403,
    "too_large": 413,
    "unsupported": 415,
    "overloaded": 503,
    "unavailable": 503,
}

router = APIRouter(tags=["sending"])


@router.post("/v1/traces")
async def export_traces(request: Request, context: ContextDep) -> Response:
    """OTLP spans, as protobuf or JSON."""
    return await _export(request, context, "traces")


@router.post("/v1/logs")
async def export_logs(request: Request, context: ContextDep) -> Response:
    """OTLP log records, as protobuf or JSON."""
    return await _export(request, context, "logs")


async def _export(request: Request, context: ContextDep, signal: Signal) -> Response:
    intake: Intake = request.app.state.intake
    encoding = _ENCODINGS.get(request.headers.get("content-type", "").partition(";")[0].strip().lower())
    compression = request.headers.get("content-encoding", "").strip().lower()
    chunks = request.stream()
    try:
        with intake.outcomes.of_request("http", sender_of(request.scope)), ExitStack() as held:
            if encoding is None:
                raise RefusedError("unsupported", f"Content-Type must be {PROTOBUF} or application/json")
            if compression not in ("", "identity", *CODECS):
                raise RefusedError("unsupported", "Content-Encoding must be gzip, deflate, zstd or absent")
            declared = int(request.headers.get("content-length", 0))
            body = await _read(chunks, declared, context.settings.limits.body_bytes, intake, held)
            export = body, signal, encoding, compression if compression in CODECS else None, context.scope
            return _reply(200, await asyncio.wrap_future(intake.threads.submit(intake.accept, *export)), encoding)
    except RefusedError as error:
        reply = _reply(_STATUS[error.refusal], Status(message=str(error)), encoding or "json")
        if error.retryable:
            reply.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
    # Read and discard the rest of the body. Otherwise a sender that is still writing would see a broken connection
    # instead of the response.
    with suppress(ClientDisconnect, TimeoutError):
        async with asyncio.timeout(BODY_SECONDS):
            async for _ in chunks:
                pass
    return reply


async def _read(chunks: AsyncIterator[bytes], declared: int, limit: int, intake: Intake, held: ExitStack) -> bytes:
    """Read the body once there is room for it. Until then it waits in the sender's memory."""
    too_large = f"the body is over {limit} bytes (limits.body_bytes)"
    if declared > limit:
        raise RefusedError("too_large", too_large)
    if counted := declared > UNCOUNTED_BYTES:
        await intake.bytes.take_async(declared, held)
    await intake.requests.take_async(1, held)
    with io.BytesIO() as body:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in chunks:
                    body.write(chunk)
                    if body.tell() > limit:
                        raise RefusedError("too_large", too_large)
                    if body.tell() > UNCOUNTED_BYTES and not counted:
                        # The request has no Content-Length, so room is reserved for the largest allowed body.
                        await intake.bytes.take_async(limit, held)
                        counted = True
        except (ClientDisconnect, TimeoutError):
            raise RefusedError("unavailable", f"the body did not arrive whole within {BODY_SECONDS} s") from None
        return body.getvalue()


def _reply(status: int, message: Message, encoding: Encoding) -> Response:
    if encoding == "json":
        return Response(MessageToJson(message, indent=None), status, media_type="application/json")
    return Response(message.SerializeToString(), status, media_type=PROTOBUF)
