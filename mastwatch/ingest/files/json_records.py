"""Split a text file into JSON values: one a line, or indented over many lines."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

Broken = Callable[[int, str], None]
"""Takes a line number and what is wrong there."""

_DECODER = json.JSONDecoder(strict=False)
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")
_OBJECT_LINE = re.compile(r"^\ufeff?(\{.*\}|\[\{.*\}\])[ \t]*$", re.MULTILINE)


def read_records(lines: Iterator[str], broken: Broken) -> Iterator[tuple[int, Any]]:
    """Yield each value with the line that it starts on. A broken line is skipped, and a broken document ends there."""
    first = next(lines, "")
    if _OBJECT_LINE.match(first):
        yield from _each_line(itertools.chain([first], lines), broken)
        return
    text = first + "".join(lines)
    values: list[tuple[int, Any]] = []
    line, start = 1, 0
    try:
        if cause := _not_utf8(text):
            raise UnicodeError(cause)
        for offset, value in _values(text):
            line, start = line + text.count("\n", start, offset), offset
            values.append((line, value))
    except (ValueError, RecursionError) as error:
        if _OBJECT_LINE.search(text):
            yield from _each_line(text.split("\n"), broken)
            return
        broken(getattr(error, "lineno", line), _cause(error))
    yield from values


def _each_line(lines: Iterable[str], broken: Broken) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        # Files joined with `cat` keep their byte order marks.
        if cause := _not_utf8(line):
            broken(number, cause)
        elif line := line.strip().lstrip("\ufeff"):
            try:
                yield from ((number, value) for _, value in _values(line))
            except (ValueError, RecursionError) as error:
                broken(number, _cause(error))


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each value with its offset. There are several where files without a final line break were joined."""
    try:
        # This decoder is several times faster, but takes only one value, and only in strict JSON.
        yield 0, msgspec.json.decode(text)
    except ValueError:
        end = 0
        while found := _NEXT_VALUE.search(text, end):
            value, end = _DECODER.raw_decode(text, found.start())
            yield found.start(), value


def _not_utf8(text: str) -> str | None:
    """The `surrogateescape` error handler leaves a lone surrogate for each bad byte, and that cannot be encoded."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        return f"not UTF-8 (byte 0x{ord(text[error.start]) & 0xFF:02x}); save the file as UTF-8"
    return None


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return str(error)
    if isinstance(error, RecursionError):
        return "JSON nested too deeply"
    if isinstance(error, json.JSONDecodeError) and error.doc.startswith(("//", "/*", "```"), error.pos):
        return "not JSON (a comment or a code fence)"
    return f"not JSON ({getattr(error, 'msg', error)})"
