"""A run's steps for the transcript, with events that hold no text left out and repeats collapsed into one line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from mastwatch.bounded import keep_latest
from mastwatch.judge.case import Placed
from mastwatch.judge.transcript.lines import Fields, Item, event_item

# The longest cycle that is collapsed. The collapsed line refers to earlier steps, which must be close by.
_CYCLE_STEPS = 12
# Fewer repeats are easier to read as they are.
_FEWEST_FOLDED = 3


@dataclass(frozen=True, slots=True)
class EventRange:
    first: int
    last: int
    item: Item | None
    """`None` for events that are not shown."""


def steps_of(events: Sequence[Placed], unfolded: Collection[int]) -> list[EventRange]:
    finished = {event.call_id for _, event in events if event.kind != "call_start"}
    steps: list[EventRange] = []
    recent: dict[tuple[object, ...], int] = {}
    repeats: list[tuple[Placed, int]] = []
    expected = 0
    for index, event in events:
        if index > expected:
            steps += (*_folded(repeats), EventRange(expected, index - 1, None))
            repeats, recent = [], {}
        expected = index + 1
        # A successful model call, and the start of a call that has finished, tell the judge nothing.
        if (event.kind == "model" and not event.error) or (event.kind == "call_start" and event.call_id in finished):
            continue
        look = event.kind, event.agent, event.to, event.role, event.tool, event.text, event.args, event.result
        original = recent.get((*look, event.error))
        if original is not None and index not in unfolded:
            repeats.append(((index, event), original))
            continue
        steps += (*_folded(repeats), EventRange(index, index, event_item(index, event)))
        repeats = []
        keep_latest(recent, (*look, event.error), index, _CYCLE_STEPS)
    return [*steps, *_folded(repeats)]


def _folded(repeats: Sequence[tuple[Placed, int]]) -> Iterator[EventRange]:
    if len(repeats) < _FEWEST_FOLDED:
        yield from (EventRange(index, index, event_item(index, event)) for (index, event), _ in repeats)
        return
    (first, opening), (last, closing) = repeats[0][0], repeats[-1][0]
    times = Counter(str(original) for _, original in repeats)
    fields: Fields = {"from": first, "to": last, "repeats": times}
    if opening.time is not None and closing.time is not None:
        # The elapsed time lets the model distinguish slow polling from a tight loop.
        fields["seconds"] = float(f"{closing.time - opening.time:.3g}")
    yield EventRange(first, last, Item(first, fields, {}))
