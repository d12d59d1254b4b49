"""OTLP request bodies and the Collector's file output, as protobuf or JSON."""

from __future__ import annotations

import json
import re
from typing import Literal

from mastwatch.ingest.files.reading import Reading, Record

NAME = "OTLP"

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_LENGTH_BYTES = 4


def recognises(record: Record) -> bool:
    return "resourceSpans" in record or "resourceLogs" in record or "resourceMetrics" in record


def read(record: Record, reading: Reading) -> None:
    _decode(json.dumps(record).encode(), reading, json_signal="traces" if "resourceSpans" in record else "logs")


def is_protobuf(head: bytes) -> bool:
    return _is_request(head) or (head[_LENGTH_BYTES : _LENGTH_BYTES + 1] == b"\n" and head[0] < 9)


def _is_request(data: bytes) -> bool:
    """A request opens with the tag 0x0a. The Collector's file exporter puts each one's length first."""
    return data[:1] == b"\n" and data[1:2] != b"\x00" and _CONTROL.search(data) is not None


def read_protobuf(data: bytes, reading: Reading) -> None:
    if _is_request(data):
        _decode(data, reading)
        return
    at = 0
    while at < len(data):
        end = at + _LENGTH_BYTES + int.from_bytes(data[at : at + _LENGTH_BYTES], "big")
        if end > len(data):
            reading.complain(f"the request at byte {at} is cut short")
            return
        body, at = data[at + _LENGTH_BYTES : end], end
        _decode(body, reading)


def _decode(body: bytes, reading: Reading, json_signal: Literal["traces", "logs"] | None = None) -> None:
    """Read one request, which is protobuf unless it is said to be the JSON of a signal."""
    # Loading protobuf would slow the start of every scan, and most read no OTLP.
    from mastwatch.ingest import otlp

    try:
        decoded = otlp.decode(body, json_signal or otlp.guess_signal(body), "json" if json_signal else "protobuf")
    except otlp.DecodeError as error:
        reading.complain(str(error))
        return
    if decoded.rejected:
        reading.complain(f"{decoded.rejected} of its spans skipped: {decoded.rejection}")
    reading.observe(*decoded.observations)
