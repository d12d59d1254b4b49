"""Keep a sample of each run while it goes on, and reduce it to hashes when it ends, for comparison with other runs."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple
from zlib import crc32

import msgspec

from mastwatch import wording
from mastwatch.detectors.step import ScoredStep
from mastwatch.engine.fleet.records import Quote, RunContent, is_quoted, packed_in_order
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event, as_value, stable_id
from mastwatch.progress.fingerprint import Sketches, sketches_of
from mastwatch.progress.sketch import CODES, Sketch, sketch

MAX_STEPS = 300
"""A longer run is not compared with others."""

_FIRST_CALLS, _LAST_STEPS = 3, 4
_CODES_KEPT = 750
_IDS_KEPT, _NUMBERS_KEPT = 64, 32
# A message of up to this length is sketched word by word.
_WHOLE = 1_200
_NAME_WORDS = 3
# A receipt is the id in a short result of a call that wrote something. An id of fewer characters recurs by chance.
_RECEIPT_WORDS, _RECEIPT_CHARS, _RECEIPTS_KEPT = 48, 4, 3
_DAY = 86_400
_ID = re.compile(r"(?<![a-z0-9])[a-z]*+\d[a-z0-9]*+(?:[-:.][a-z]*+\d[a-z0-9]*+| \d\d:[\d:.]++)*+")


class _Call(NamedTuple):
    tool: str
    args: Sketch
    result: Sketch


class _Work(NamedTuple):
    """Hashes of what a run's calls were about."""

    passed: set[int]
    """Every id in their arguments."""
    handled: set[int]
    """What the run was given, or found, and then passed on."""
    named: set[int]
    """What stood in an argument of its own, and not within prose."""
    receipts: set[int]


class RunSample:
    __slots__ = ("_asker", "_first", "_last", "_learned", "_said", "_started", "_task", "steps")

    def __init__(self) -> None:
        self.steps = 0
        self._started: float | None = None
        self._task: Event | None = None
        self._asker: str | None = None
        self._first: list[Event] = []
        self._last: list[Event] = []
        self._said = array("H")
        self._learned = array("H")

    def add(self, event: Event, step: ScoredStep | None) -> None:
        kind = event.kind
        if event.time is not None and (self._started is None or kind == "run_start"):
            began = event.time - (event.duration or 0.0)
            self._started = began if self._started is None else min(began, self._started)
        if kind == "run_start":
            if self._task is None and (event.text or event.fingerprint):
                self._task = event
        elif kind == "message" and event.role != "assistant":
            if event.role == "user":
                # The run's task is the last thing that the user said before its first step.
                self._asker = event.agent
                self._task = event if self._task is None or not self.steps else self._task
        elif kind in ("tool", "message", "handoff", "run_end"):
            self.steps += 1
            if event.result and len(event.result) > _WHOLE:
                event = msgspec.structs.replace(event, result=_ends(event.result, _WHOLE))
            self._last.append(event)
            if len(self._last) > _LAST_STEPS:
                dropped = self._last.pop(0)
                if dropped.kind == "tool" and len(self._first) < _FIRST_CALLS:
                    self._first.append(dropped)
            if measured := step.measured if step else None:
                _remember(self._said, measured.action)
                # A new error is not something learned, so a failed call's words are left out.
                _remember(self._learned, None if event.error else measured.result)

    def content(self, record: RunRecord) -> RunContent | None:
        """Return `None` where too little is known of the run to compare it with others."""
        now = self._started
        if now is None or record.last_time is None:
            return None
        steps = [(event, sketches_of(event)) for event in (*self._first, *self._last)]
        calls = [
            _Call(event.tool or "", args, result)
            for event, (_, args, result) in steps
            if args and result and event.kind == "tool"
        ]
        task = sketches_of(self._task).text if self._task else None
        if len(calls) < sum(event.kind == "tool" for event, _ in steps) or not (task or calls):
            return None
        task_words, heard = _read(task, 2 * _WHOLE)
        given = _ids(task, now) - _ids_in(f"{record.name} {record.execution}", now)
        work = _follow(calls, given | task_words, now)
        outputs = list(islice(_outputs(steps), _LAST_STEPS))
        reported = set[int]().union(*(_ids(parts.text, now) for _, parts in steps))
        # Of the ids in a task, those that the run goes on to use are its subject. The rest may number attempts.
        about = given & (work.passed if calls else reported)
        handled = work.handled | about | (work.passed & reported)

        asker = record.user or self._asker
        if calls and asker is None:
            # A run that nobody addressed may begin by fetching the message that triggered it.
            heard |= _read(calls[0].result, _WHOLE // 2)[1]
        heard |= _spread(given)
        quotes = [output.pairs or output.words for output in outputs]
        receipts = sorted(work.receipts)[:_RECEIPTS_KEPT]
        quotes += [_spread([receipt]) for receipt in receipts]
        said = set(self._said).union(*(part.words for part in outputs))
        return RunContent(
            subject=stable_id(record.service, asker or "", _subject(task, about, given, calls)),
            named=bool(about),
            stamped=bool(given - about),
            addressed=self._asker is not None,
            conversation=stable_id(record.conversation) if record.conversation and not record.user else "",
            agent=record.agents[0] if record.agents else "",
            started=now,
            ended=record.last_time,
            failed=record.failed,
            task=packed_in_order(task_words),
            heard=packed_in_order(heard),
            outputs=[Quote(packed_in_order(codes), is_quoted(codes, heard)) for codes in quotes if codes],
            said=packed_in_order(said),
            learned=packed_in_order(set(self._learned) - said),
            handled=sorted(handled)[:_IDS_KEPT],
            passing=sorted(handled - (work.named - work.receipts))[:_IDS_KEPT],
            receipts=receipts,
            numbers=dict(islice(_numbers(steps), _NUMBERS_KEPT)),
        )


def _remember(codes: array[int], part: Sketch | None) -> None:
    if part is not None:
        codes.fromlist(list(part.words))
        if len(codes) > 2 * _CODES_KEPT:
            del codes[:-_CODES_KEPT]


def _ends(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2]} {text[1 - size // 2 :]}"


def _follow(calls: list[_Call], given: set[int], now: float) -> _Work:
    work, known = _Work(set(), set(), set(), set()), set(given)
    for _, args, result in calls:
        used = _ids(args, now)
        if isinstance(args.source, str):
            values = list(_values(as_value(args.source)))
            short = [value for value in values if not _is_prose(value)]
            prose, names = len(short) < len(values), " ".join(short)[:_WHOLE]
            named = sketch(names, message=True).words | _ids_in(names, now)
        else:
            prose, named = False, used
        work.passed.update(used)
        work.named.update(named)
        work.handled.update((used | named) & known)
        if prose and isinstance(result.source, str) and result.size <= _RECEIPT_WORDS:
            work.receipts.update(_ids_in(result.source, now, _RECEIPT_CHARS) - known - used)
        known |= _ids(result, now) | result.words
    return work


def _subject(task: Sketch | None, about: set[int], given: set[int], calls: list[_Call]) -> str:
    first_call = next((f"{call.tool} {call.args.exact}" for call in calls if call.args.size), "")
    if task is None:
        return first_call or calls[0].tool
    if about:
        # A fingerprint's codes are too short to tell thousands of ids apart.
        return f"{sorted(about)} {'' if isinstance(task.source, str) else first_call or task.exact}"
    # With no arguments to show what the run worked on, any id in the task may be that.
    return f"{task.shape} {'' if first_call else sorted(given)}"


def _ids(part: Sketch | None, now: float) -> set[int]:
    if part is None or not part.values:
        return set()
    if isinstance(part.source, str):
        return _ids_in(part.source[: 2 * _WHOLE], now)
    return set(part.values)


def _ids_in(text: str, now: float, shortest: int = 1) -> set[int]:
    """Return hashes of the tokens that hold a digit, but for those that only tell the time."""
    tokens = _ID.findall(text.lower())
    return {crc32(token.encode()) for token in tokens if len(token) >= shortest and not _tells_the_time(token, now)}


def _tells_the_time(token: str, now: float) -> bool:
    if ":" not in token:
        return token[:10].isdecimal() and abs(int(token[:10]) - now) < _DAY
    today = (wording.moment(now + shift, "%Y-%m-%d") for shift in (0, -_DAY / 2, _DAY / 2))
    return token[4:5] != "-" or token[:10] in today


def _spread(ids: Iterable[int]) -> set[int]:
    """Write each id as three codes above those of words, so that it is matched in the way that a phrase is."""
    return {CODES + (each >> shift) % (1 << 15) for each in islice(ids, _IDS_KEPT) for shift in (0, 8, 17)}


def _read(part: Sketch | None, size: int) -> tuple[set[int], set[int]]:
    """Return the words at a text's two ends, and all the codes there that a quotation could match."""
    parts = [part] if part else []
    if part and isinstance(part.source, str) and not part.pairs:
        text = _ends(part.source, size)
        parts = [sketch(text[at : at + _WHOLE], message=True) for at in range(0, len(text), _WHOLE)]
    words = set[int]().union(*(each.words for each in parts))
    return words, words.union(*(each.values | each.pairs for each in parts))


def _outputs(steps: list[tuple[Event, Sketches]]) -> Iterator[Sketch]:
    """Yield what the run said or wrote, latest first."""
    for event, parts in reversed(steps):
        part = parts.args if event.kind == "tool" else parts.text or parts.result
        if part is None:
            continue
        if not isinstance(part.source, str):
            yield part
        elif text := max(_values(as_value(part.source)), key=lambda value: (_is_prose(value), len(value)), default=""):
            yield part if part.pairs and text == part.source else sketch(text[-_WHOLE:], message=True)


def _is_prose(text: str) -> bool:
    """Whether a text is sentences, which mention ids in passing, and not the name of something."""
    words = text.count(" ") + 1 if text.isascii() else sketch(text[:_WHOLE], message=True).size
    return words > _NAME_WORDS or len(text) > _WHOLE


def _values(value: object, depth: int = 3) -> Iterator[str]:
    if isinstance(value, str | int | float):
        yield str(value)
    elif isinstance(value, dict | list) and depth:
        for item in islice(value.values() if isinstance(value, dict) else value, _IDS_KEPT):
            yield from _values(item, depth - 1)


def _numbers(steps: list[tuple[Event, Sketches]]) -> Iterator[tuple[int, float]]:
    for event, parts in reversed(steps):
        for side, part in enumerate(parts):
            # A fingerprint hides its numbers.
            if part is not None and part.has_text:
                where = crc32((event.tool or "").encode(errors="replace"), side)
                yield from ((where ^ each.label, each.value) for each in reversed(part.numbers()))
