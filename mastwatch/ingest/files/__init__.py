"""Read recorded runs from files, folders and standard input, whatever their format."""

from __future__ import annotations

import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from zstandard import ZstdError

from mastwatch.events import Event
from mastwatch.ingest.files import formats
from mastwatch.ingest.files.ordering import in_time_order
from mastwatch.ingest.files.reading import Reading
from mastwatch.privacy.redact import Redactor

STDIN = Path("-")
_CLEANED_TOGETHER = 256
"""One search for secrets through many texts is much faster than a search through each."""

Opener = Callable[[Path], AbstractContextManager[BinaryIO]]
Tracker = Callable[[Sequence[Event]], Iterable[Event]]


class InputError(ValueError):
    """A path names nothing to read."""


def list_files(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder with the files under it, in name order and without hidden ones."""
    files: list[Path] = []
    for path in paths:
        if path != STDIN and not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if path != STDIN and path.is_dir():
            shown = (p for p in path.rglob("*") if not any(part[0] == "." for part in p.relative_to(path).parts))
            files += sorted((p for p in shown if p.is_file()), key=_numbers_in_order)
        else:
            files.append(path)
    return list(dict.fromkeys(files))


def _numbers_in_order(path: Path) -> str:
    """Put `2.pb` before `10.pb`, since a run's events may continue from one file in the next."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), str(path))


def open_file(path: Path) -> BinaryIO:
    return open(sys.stdin.fileno(), "rb", closefd=False) if path == STDIN else path.open("rb")


def read_events(
    paths: Iterable[Path],
    on_problem: Callable[[str], None],
    opener: Opener = open_file,
    redactor: Redactor | None = None,
    track: Tracker = iter,
) -> Iterator[Event]:
    """Yield the events in these files, cleaned, each once and in the order of their times.

    `-` is standard input, and a missing path raises InputError. What cannot be read goes to `on_problem` as
    "file:line: cause", and the rest is still read. `opener` and `track` let a caller show progress.
    """
    events = _in_file_order(list_files(map(Path, paths)), Reading(on_problem), opener)
    for batch in in_time_order(_each_once(_cleaned(events, redactor or Redactor()))):
        yield from track(batch)


def _in_file_order(files: list[Path], reading: Reading, opener: Opener) -> Iterator[Event]:
    for path in files:
        reading.open("stdin" if path == STDIN else str(path))
        try:
            with opener(path) as stream:
                yield from formats.read(stream, reading)
        except (OSError, EOFError, zlib.error, ZstdError, UnicodeError) as error:
            reading.complain(getattr(error, "strerror", None) or str(error), line=0)
    # Agents keep logs and settings beside their runs. One line reports them all, so real problems stay visible.
    if unknown := reading.unknown_files:
        reading.complain_of(f"{unknown[0]} and {len(unknown) - 1} more" if unknown[1:] else unknown[0], formats.UNKNOWN)
    yield from reading.finish()


def _cleaned(events: Iterator[Event], redactor: Redactor) -> Iterator[Event]:
    while batch := list(islice(events, _CLEANED_TOGETHER)):
        redactor.clean_all(batch)
        yield from batch


def _each_once(events: Iterable[Event]) -> Iterator[Event]:
    seen: set[tuple[str, ...]] = set()
    for event in events:
        key = (event.service, event.run, event.execution, event.id)
        if key not in seen:
            if event.id:
                seen.add(key)
            yield event
