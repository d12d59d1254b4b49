"""Show a run, or a series of runs, in a few thousand tokens however long it is."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mastwatch.engine.opinions.messages import Request
from mastwatch.engine.opinions.runs import is_step
from mastwatch.events import Event
from mastwatch.judge.case import Placed, is_from_user
from mastwatch.judge.transcript.context import task_of
from mastwatch.judge.transcript.lines import Fields, as_json, event_item, name, shortened, tagged

OPENING_EVENTS = 20
"""The task is looked for among this many of a run's first events."""
LATEST_EVENTS = 600
"""The totals cover this many of a run's latest events, which bounds the work of one check."""

_STEPS_SHOWN = 30
_KINDS_SHOWN = 10
_TASK_BYTES = 700
_TEXT_BYTES = {"text": 320, "args": 170, "result": 220}
# Each run of a series is shown by its first step and by this many of its last.
_LAST_STEPS_OF_A_RUN = 2
_SERIES_TASK_BYTES = 280
_SERIES_TEXT_BYTES = {"text": 220, "args": 130, "result": 130}
# A call that took this many seconds or more was probably a deliberate wait.
_LONG_CALL_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The opening and the latest events of a run, which is all that a second opinion reads. The two may overlap."""

    opening: Sequence[Placed]
    latest: Sequence[Placed]

    @classmethod
    def of(cls, events: Sequence[Event], length: int) -> Excerpt:
        """Return the excerpt of a run as it stood after `length` of these events."""
        start = max(0, length - LATEST_EVENTS)
        return cls(list(enumerate(events[: min(length, OPENING_EVENTS)])), list(enumerate(events[start:length], start)))

    @property
    def started(self) -> float | None:
        return next((event.time for _, event in self.opening if event.time is not None), None)

    @property
    def has_steps(self) -> bool:
        return any(is_step(event) for _, event in self.latest)

    def steps(self) -> list[Placed]:
        """Return the latest events without bookkeeping, such as model calls that went well."""
        return [(index, event) for index, event in self.latest if _is_shown(event)]

    def shown_steps(self) -> list[Placed]:
        return self.steps()[-_STEPS_SHOWN:]


def run_record(run: Excerpt) -> str:
    steps, started = run.steps(), run.started
    first_shown = steps[-_STEPS_SHOWN:][0][0]
    seen: Counter[tuple[object, ...]] = Counter()
    lines = []
    for index, event in steps:
        if index >= first_shown:
            line = {"event": index, **_timing(event, started), **_content(event, _TEXT_BYTES)}
            lines.append(line | {"seen": seen[_identity(event)]} if seen[_identity(event)] else line)
        seen[_identity(event)] += 1
    sections = {"task": list(_requests(run, first_shown)), "totals": _totals(steps), "steps": lines}
    return tagged({tag: [as_json(line) for line in section] for tag, section in sections.items()})


def series_record(runs: Sequence[Excerpt]) -> str:
    """The runs are numbered from 1, oldest first."""
    began = runs[0].started
    # The model needs to know which runs share a person or a thread, and has no need of their real ids.
    numbers: dict[str, dict[str, int]] = defaultdict(dict)
    lines: list[Fields] = []
    for number, run in enumerate(runs, 1):
        first, tasks = run.opening[0][1], task_of(run.opening)
        steps = [event for index, event in run.steps() if all(index != task.event for task in tasks)]
        heading: Fields = {"run": number, **_timing(first, began), "service": name(first.service), "steps": len(steps)}
        for field in ("user", "conversation"):
            if value := next((getattr(event, field) for _, event in run.opening if getattr(event, field)), ""):
                heading[field] = numbers[field].setdefault(value, len(numbers[field]) + 1)
        for task in tasks:
            heading["task"] = shortened(task.texts["text"], _SERIES_TASK_BYTES)
        shown = [*steps[:1], *steps[1:][-_LAST_STEPS_OF_A_RUN:]]
        lines += [heading, *(_content(event, _SERIES_TEXT_BYTES) for event in shown)]
    return tagged({"runs": [as_json(line) for line in lines]})


def excerpts_for(request: Request, runs: Mapping[str, Sequence[Event]]) -> dict[str, Excerpt]:
    """Return, by id, the runs that a request is about, from runs whose events are all in memory."""
    lengths = {run: len(runs[run]) for run in request.runs} or {request.run_id: request.event + 1}
    return {run: Excerpt.of(runs[run], length) for run, length in lengths.items()}


def _is_shown(event: Event) -> bool:
    if event.kind in ("model", "run_end"):
        return event.error
    return event.kind in ("message", "tool", "handoff", "pause", "nudge")


def _identity(event: Event) -> tuple[object, ...]:
    return event.kind, event.agent, event.to, event.tool, event.text, event.args, event.result


def _timing(event: Event, started: float | None) -> Fields:
    fields: Fields = {}
    if event.time is not None and started is not None:
        fields["t"] = round(event.time - started)
    if event.duration is not None and event.duration >= _LONG_CALL_SECONDS:
        fields["took_seconds"] = round(event.duration)
    return fields


def _content(event: Event, text_bytes: dict[str, int]) -> Fields:
    item = event_item(0, event)
    # The other fields already tell a message from a tool call.
    implied = ("event", "kind") if event.kind in ("message", "tool") else ("event",)
    fields = {key: value for key, value in item.fields.items() if key not in implied}
    return fields | {key: shortened(text, text_bytes[key]) for key, text in item.texts.items()}


def _requests(run: Excerpt, first_shown: int) -> Iterator[Fields]:
    """Yield the run's task, and the user's latest request if it is older than the steps that are shown."""
    texts = {task.event: task.texts["text"] for task in task_of(run.opening)}
    if not texts:
        # In many teams one agent states the task to another, and no message comes from a user.
        texts = dict([(index, event.text) for index, event in run.opening if event.text and _is_shown(event)][:1])
    requests = [(index, event.text or "") for index, event in run.latest if is_from_user(event)]
    texts.update(request for request in requests[-1:] if request[0] < first_shown)
    for index, text in texts.items():
        yield {"event": index, "text": shortened(text, _TASK_BYTES)}


def _totals(steps: Sequence[Placed]) -> list[Fields]:
    kinds: dict[tuple[str, str, str | None, str | None], list[Event]] = defaultdict(list)
    for _, event in steps:
        kinds[event.kind, event.agent, event.tool, event.to].append(event)
    totals: list[Fields] = []
    for (kind, agent, tool, to), events in sorted(kinds.items(), key=lambda item: -len(item[1]))[:_KINDS_SHOWN]:
        names = {key: name(text) for key, text in (("agent", agent), ("tool", tool), ("to", to)) if text}
        line = {"kind": kind, **names, "times": len(events), "distinct": len(set(map(_identity, events)))}
        errors = sum(event.error for event in events)
        totals.append(line | {"errors": errors} if errors else line)
    return totals
