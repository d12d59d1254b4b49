"""Find a file's format from its content, and hand each record to the module that reads it."""

from __future__ import annotations

import gzip
import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

import zstandard

from mastwatch.events import Event
from mastwatch.ingest.files import (
    atif,
    claude_code,
    codex,
    event_file,
    gemini_cli,
    langfuse,
    langsmith,
    message_list,
    mini_swe_agent,
    openhands,
    otlp_export,
    phoenix,
    swe_agent,
)
from mastwatch.ingest.files.json_records import read_records
from mastwatch.ingest.files.reading import Reading, Record, UnknownRecordError
from mastwatch.values import first, label


class Format(Protocol):
    NAME: str

    def recognises(self, record: Record) -> bool: ...

    def read(self, record: Record, reading: Reading) -> None:
        """Raises ValueError for a record that cannot be used."""


# The first format that recognises a record reads it, so the least strict comes last.
FORMATS: tuple[Format, ...] = (
    *(event_file, otlp_export, claude_code, codex, gemini_cli, atif, mini_swe_agent, swe_agent),
    *(openhands, langfuse, langsmith, phoenix, message_list),
)
UNKNOWN = f"not in a known format, which are: {', '.join(each.NAME for each in FORMATS)} (all as JSON)"

_WRAPPERS = ("events", "history", "attempts", "data", "items", "runs", "spans", "traces")
"""Keys under which an object may hold a list of records."""
_MAX_WRAPPING = 4
_HEAD_BYTES = 1024
_JSON_START = re.compile(r"[\s\ufeff]*(?:(?://|/\*|```).*\n\s*)*(\{|\[\s*[\[{])")
_MAX_EARLY_FAULTS = 1000


def read(stream: BinaryIO, reading: Reading) -> Iterator[Event]:
    source = _Peekable(stream)
    if source.head.startswith(b"\x1f\x8b"):
        source = _Peekable(gzip.GzipFile(fileobj=io.BufferedReader(source)))
    elif source.head.startswith(zstandard.FRAME_HEADER):
        source = _Peekable(
            zstandard.ZstdDecompressor().stream_reader(io.BufferedReader(source), read_across_frames=True)
        )
    if otlp_export.is_protobuf(source.head):
        otlp_export.read_protobuf(source.readall(), reading)
        return
    encoding = json.detect_encoding(source.head)
    file = _JsonFile(reading)
    text = io.TextIOWrapper(io.BufferedReader(source, 1 << 16), encoding, errors="surrogateescape")
    for reading.line, value in read_records(text, file.broken):
        file.read(value)
        yield from reading.take()
    file.close(is_json=bool(_JSON_START.match(source.head.decode(encoding, "replace"))))


class _JsonFile:
    """Reads one file. Errors are held until a record is recognised, so a file of another kind is reported only once."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._recognised = False
        self._parsed = False
        self._faults: list[tuple[str, int]] = []

    def broken(self, line: int, cause: str) -> None:
        if self._recognised:
            self._reading.complain(cause, line)
        elif len(self._faults) < _MAX_EARLY_FAULTS:
            self._faults.append((cause, line))

    def close(self, *, is_json: bool) -> None:
        if self._faults and is_json and not self._parsed:
            self._reading.complain(*self._faults[0])
        elif self._faults:
            self._reading.unknown_files.append(self._reading.file)

    def read(self, value: object, depth: int = 0) -> None:
        self._parsed, reading = True, self._reading
        if depth > _MAX_WRAPPING:
            self.broken(reading.line, "lists nested too deeply")
        elif isinstance(value, list) and message_list.is_list(value):
            self._hand_to(message_list, {"messages": value})
        elif isinstance(value, list):
            for item in value:
                self.read(item, depth + 1)
        elif not isinstance(value, dict):
            self.broken(reading.line, "not a JSON object")
        elif reader := next((each for each in FORMATS if each.recognises(value)), None):
            self._hand_to(reader, value)
        elif key := next((key for key in _WRAPPERS if isinstance(value.get(key), list)), None):
            outer, reading.run = reading.run, label(first(value, "run", "id", "instance_id")) or reading.run
            self.read(value[key], depth + 1)
            reading.run = outer
        else:
            self.broken(reading.line, event_file.why_not(value))

    def _hand_to(self, reader: Format, record: Record) -> None:
        try:
            reader.read(record, self._reading)
        except UnknownRecordError:
            self.broken(self._reading.line, event_file.why_not(record))
            return
        except ValueError as error:
            self._faults.append((str(error), self._reading.line))
        except RecursionError:
            self._faults.append(("JSON nested too deeply", self._reading.line))
        self._recognised = True
        for fault in self._faults:
            self._reading.complain(*fault)
        self._faults.clear()


class _Peekable(io.RawIOBase):
    """A stream whose first bytes can be looked at. `peek` may return a single byte from a pipe."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (more := stream.read(_HEAD_BYTES - len(self.head))):
            self.head += more
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # `read1` returns what a truncated gzip file still holds, whereas `read` would raise and lose it.
        data = self._unread.read(len(buffer)) or getattr(self._stream, "read1", self._stream.read)(len(buffer))
        buffer[: len(data)] = data
        return len(data)
