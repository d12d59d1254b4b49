"""A run's steps without its bookkeeping, and with each stretch of repeats folded to one line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from mastwatch.bounded import keep_latest
from mastwatch.judge.case import Placed
from mastwatch.judge.transcript.lines import Fields, Item, event_item

# The longest cycle that is folded. The steps that a fold names must be near enough to be in view.
_CYCLE_STEPS = 12
# Fewer repeats are easier to read as they are.
_FEWEST_FOLDED = 3


@dataclass(frozen=True, slots=True)
class Stretch:
    first: int
    last: int
    item: Item | None
    """`None` for events that are not shown."""


def steps_of(events: Sequence[Placed], unfolded: Collection[int]) -> list[Stretch]:
    finished = {event.call_id for _, event in events if event.kind != "call_start"}
    steps: list[Stretch] = []
    recent: dict[tuple[object, ...], int] = {}
    repeats: list[tuple[Placed, int]] = []
    expected = 0
    for index, event in events:
        if index > expected:
            steps += (*_folded(repeats), Stretch(expected, index - 1, None))
            repeats, recent = [], {}
        expected = index + 1
        # Bookkeeping is a model call that went well, and the start of a call that has finished.
        if (event.kind == "model" and not event.error) or (event.kind == "call_start" and event.call_id in finished):
            continue
        look = event.kind, event.agent, event.to, event.role, event.tool, event.text, event.args, event.result
        original = recent.get((*look, event.error))
        if original is not None and index not in unfolded:
            repeats.append(((index, event), original))
            continue
        steps += (*_folded(repeats), Stretch(index, index, event_item(index, event)))
        repeats = []
        keep_latest(recent, (*look, event.error), index, _CYCLE_STEPS)
    return [*steps, *_folded(repeats)]


def _folded(repeats: Sequence[tuple[Placed, int]]) -> Iterator[Stretch]:
    if len(repeats) < _FEWEST_FOLDED:
        yield from (Stretch(index, index, event_item(index, event)) for (index, event), _ in repeats)
        return
    (first, opening), (last, closing) = repeats[0][0], repeats[-1][0]
    times = Counter(str(original) for _, original in repeats)
    fields: Fields = {"from": first, "to": last, "repeats": times}
    if opening.time is not None and closing.time is not None:
        # This tells patient polling from a tight loop.
        fields["seconds"] = float(f"{closing.time - opening.time:.3g}")
    yield Stretch(first, last, Item(first, fields, {}))
