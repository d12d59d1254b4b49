"""Replay recorded files through the engine, for the commands that read files."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import typer

from mastwatch.cli._shared import fail, printable
from mastwatch.config import Settings
from mastwatch.config.unmatched import unmatched_settings
from mastwatch.detectors.loop import model as loop_model
from mastwatch.detectors.suite import detector_names
from mastwatch.engine import Engine
from mastwatch.engine.fleet.core import Consult
from mastwatch.engine.fleet.recorded import Recorded
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.ingest.files import STDIN, InputError, Opener, Tracker, list_files, open_file, read_events
from mastwatch.privacy.redact import Redactor

_PROBLEMS_SHOWN = 50
_PROGRESS_FROM_BYTES = 1_000_000
"""Smaller inputs are read too quickly for a progress bar to be useful."""


@dataclass
class Replay:
    engine: Engine
    findings: list[Finding] = field(default_factory=list)
    runs: set[str] = field(default_factory=set)
    events: int = 0
    without_content: int = 0
    problems: int = 0

    def report(self, problem: str) -> None:
        self.problems += 1
        if self.problems <= _PROBLEMS_SHOWN:
            print(f"mastwatch: {printable(problem)}", file=sys.stderr)


def check_detectors_or_exit(settings: Settings) -> None:
    try:
        detector_names(settings.detection)
        loop_model.load()
    except ValueError as error:
        fail(str(error))


def replay(
    paths: list[Path],
    settings: Settings,
    on_event: Callable[[Event], None] | None = None,
    consult: Consult | None = None,
) -> Replay:
    """Read, clean and analyse these files. Exits if a path is missing or nothing can be read.

    `on_event` sees each event that the engine does, before the engine does. `consult` gives second opinions.
    """
    check_detectors_or_exit(settings)
    try:
        files = list_files(paths)
    except InputError as error:
        fail(str(error))
    recorded = Recorded(settings.detection, consult)
    done = Replay(recorded.engine)
    redactor = Redactor(settings.privacy.redact, settings.limits.text_chars)
    with _progress(files) as (opener, track):
        for event in read_events(files, done.report, opener, redactor, track):
            if on_event:
                on_event(event)
            done.events += 1
            done.without_content += _lacks_content(event)
            done.findings += recorded.feed(event)
    done.findings += recorded.finish()
    for warning in (finding for finding in done.findings if finding.severity == "warning"):
        present = done.engine.runs[warning.run_id].record.incident_of(warning)
        # Update a warning to its incident's final counts, unless a later finding of severity `page` carries them.
        if present.finding == warning.id:
            warning.summary, warning.count = present.summary, present.count
    done.runs = set(done.engine.runs)
    for sentence in unmatched_settings(settings.detection, {run.record.service for run in done.engine.runs.values()}):
        typer.echo(f"mastwatch: {sentence}", err=True)
    if done.problems > _PROBLEMS_SHOWN:
        typer.echo(f"mastwatch: and {done.problems - _PROBLEMS_SHOWN} more problems", err=True)
    if not done.events:
        if done.problems:
            raise typer.Exit(2)
        fail("found no agent events")
    return done


def _lacks_content(event: Event) -> bool:
    content = (event.text, event.args, event.result, event.fingerprint)
    return event.kind in ("message", "tool") and all(part is None for part in content)


@contextmanager
def _progress(files: list[Path]) -> Iterator[tuple[Opener, Tracker]]:
    """Move one bar on the terminal as files are read, and another as their events are analysed."""
    total = sum(path.stat().st_size for path in files if path != STDIN)
    if not sys.stderr.isatty() or (total < _PROGRESS_FROM_BYTES and STDIN not in files):
        yield open_file, iter
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=total or None)

        @contextmanager
        def opener(path: Path) -> Iterator[BinaryIO]:
            with open_file(path) as stream:
                yield stream if path == STDIN else bar.wrap_file(stream, total=total, task_id=task)

        yield opener, functools.partial(bar.track, description="Scanning")
