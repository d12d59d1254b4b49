"""Read a file of labels, and match it to runs."""

from __future__ import annotations

import difflib
import io
import json
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec

from mastwatch.engine.record import RunRecord
from mastwatch.ingest.files.json_records import read_records
from mastwatch.taxonomy import MODES

_EXAMPLE = 'a line looks like {"run": "r1", "modes": ["1.3"]}'


class LabelError(ValueError):
    """The message names the line and what is wrong with it."""


class _Line(msgspec.Struct):
    # A table exported as JSON turns the name 42 and the mode 1.3 into numbers.
    run: str | int
    modes: list[str | float] | dict[str, bool] | None = None
    mistake_agent: str | int | None = None
    mistake_event: Annotated[int, msgspec.Meta(ge=0)] | None = None
    service: str | int | None = None
    execution: str | int | None = None


class Label(msgspec.Struct):
    where: str
    run: str
    """The run's name or its id."""
    service: str | None
    execution: str | None
    modes: dict[str, bool]
    """Whether the run shows each mode. A mode that is not here was not looked at."""
    agent: str | None = None
    event: int | None = None
    """`agent` and `event` say who made the first decisive mistake, and where."""

    @property
    def has_cause(self) -> bool:
        return self.agent is not None or self.event is not None


def read_labels(path: Path, questions: Collection[str] = ()) -> list[Label]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise LabelError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise LabelError(f"{path} is not UTF-8 text") from None

    def broken(line: int, cause: str) -> NoReturn:
        # A broken line stops the command, because skipping a label would change the scores.
        raise LabelError(f"{path}:{line}: {cause}; {_EXAMPLE}")

    labels = [
        _label(f"{path}:{line}", item, questions)
        for line, record in read_records(io.StringIO(text, newline=None), broken)
        for item in (record if isinstance(record, list) else [record])
    ]
    if not labels:
        raise LabelError(f"{path} holds no labels")
    return labels


def _label(where: str, record: object, questions: Collection[str]) -> Label:
    try:
        line = msgspec.convert(record, _Line)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise LabelError(f"{where}: {error}; {_EXAMPLE}") from None
    has_cause = line.mistake_agent is not None or line.mistake_event is not None
    if line.modes is None and not has_cause:
        raise LabelError(f"{where}: missing required field `modes`; {_EXAMPLE}")
    given = {} if line.modes is None else line.modes
    named = [str(mode) for mode in given]
    for mode in named:
        if mode not in MODES and mode not in questions:
            raise LabelError(f"{where}: {mode!r} is not a mode; use {', '.join((*MODES, *questions))}")
    modes = given if isinstance(given, dict) else {mode: mode in named for mode in (*MODES, *named)}
    if not modes and not has_cause:
        raise LabelError(f'{where}: "modes" is {{}}, which labels nothing; write [] for a run that shows no mode')
    names = line.service, line.execution, line.mistake_agent
    service, execution, agent = (None if name is None else spelling(name) for name in names)
    return Label(where, spelling(line.run), service, execution, modes, agent, line.mistake_event)


def spelling(name: str | int) -> str:
    # macOS writes an accented letter as two characters, which look like the one that a keyboard types.
    return unicodedata.normalize("NFC", str(name))


def match_labels(labels: Sequence[Label], runs: Mapping[str, RunRecord]) -> dict[str, Label]:
    """Return the labels by run id."""
    by_name = defaultdict(list)
    for run in runs.values():
        for name in {run.id, spelling(run.name)}:
            by_name[name].append(run)
    matched: dict[str, Label] = {}
    for label in labels:
        run = _only_run(label, by_name)
        if run.id in matched:
            raise LabelError(f"{label.where}: run {label.run!r} is labelled twice")
        if label.event is not None and label.event >= run.events:
            raise LabelError(f"{label.where}: run {label.run!r} has no event {label.event}; they count from 0")
        matched[run.id] = label
    return matched


def _only_run(label: Label, by_name: Mapping[str, list[RunRecord]]) -> RunRecord:
    if not (found := by_name.get(label.run)):
        hint = "".join(f"; the nearest is {name!r}" for name in difflib.get_close_matches(label.run, by_name, n=1))
        raise LabelError(f"{label.where}: run {label.run!r} is not in the event files{hint}")
    for field, wanted in (("service", label.service), ("execution", label.execution)):
        if wanted is not None:
            other = getattr(found[0], field)
            found = [run for run in found if spelling(getattr(run, field)) == wanted]
            if not found:
                raise LabelError(f"{label.where}: no run {label.run!r} has the {field} {wanted!r}; one has {other!r}")
    if len(found) > 1:
        raise LabelError(
            f"{label.where}: {len(found)} runs are called {label.run!r}; "
            f'add "service" or "execution", or give an id such as {found[0].id}'
        )
    return found[0]
