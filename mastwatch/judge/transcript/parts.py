"""Divide a run's steps among a limited number of overlapping parts, losing as little as possible."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

from mastwatch.judge.transcript.lines import Item, Line, total_size, within
from mastwatch.judge.transcript.steps import EventRange

# When the parts cannot hold everything, texts are cut to these sizes before any event is left out.
_TEXT_BYTES = (None, 4_000, 1_500, 700)
_ENDING_STEPS = 6
# Each part begins by repeating this share of the previous one, so that a fault at the boundary is seen whole.
_OVERLAP = 0.1


def divide(
    steps: Sequence[EventRange], needed: Collection[int], room: int, max_parts: int
) -> tuple[list[list[Line]], int]:
    """Return each part's lines, and how many events were left out. The ending and `needed` are dropped last."""
    ending = range(len(steps) - 1, max(len(steps) - _ENDING_STEPS, 0) - 1, -1)
    vital = dict.fromkeys([*ending, *(place for place, step in enumerate(steps) if step.first in needed)])

    def write(text_bytes: int | None, vital_bytes: int | None) -> dict[int, list[Line]]:
        return {
            place: step.item.lines(room // 2, vital_bytes if place in vital else text_bytes)
            for place, step in enumerate(steps)
            if step.item
        }

    for text_bytes in _TEXT_BYTES:
        written = write(text_bytes, None)
        if len(parts := _pack(_with_gaps(steps, written), room)) <= max_parts:
            return parts, _left_out(steps, written)

    if total_size(line for place in vital for line in written.get(place, ())) > room * max_parts // 2:
        written = write(_TEXT_BYTES[-1], max(room * max_parts // (2 * len(vital)), _TEXT_BYTES[-1] or 0))
    allowance = room * max_parts
    while True:
        kept = _most_important(written, vital, allowance)
        if len(parts := _pack(_with_gaps(steps, kept), room)) <= max_parts:
            return parts, _left_out(steps, kept)
        allowance = allowance * 19 // 20


def _most_important(written: dict[int, list[Line]], vital: Iterable[int], allowance: int) -> dict[int, list[Line]]:
    """Keep the vital steps, then the opening with a quarter of what is left, then the latest steps."""
    kept: dict[int, list[Line]] = {}
    for places, share in ((vital, 1), (written, 0.25), (reversed(written), 1)):
        floor = allowance * (1 - share)
        for place in places:
            if place in written and place not in kept:
                if allowance - (size := total_size(written[place])) < floor:
                    break
                kept[place] = written[place]
                allowance -= size
    return kept


def _with_gaps(steps: Sequence[EventRange], written: dict[int, list[Line]]) -> Iterator[Line]:
    for shown, places in groupby(range(len(steps)), key=written.__contains__):
        if shown:
            yield from (line for place in places for line in written[place])
        else:
            gap = list(places)
            first, last = steps[gap[0]].first, steps[gap[-1]].last
            yield Item(first, {"left_out": last - first + 1, "from": first, "to": last}, {}).line()


def _left_out(steps: Sequence[EventRange], written: Collection[int]) -> int:
    return sum(step.last - step.first + 1 for place, step in enumerate(steps) if place not in written)


def _pack(lines: Iterable[Line], room: int) -> list[list[Line]]:
    parts: list[list[Line]] = [[]]
    used = 0
    for line in lines:
        if parts[-1] and used + line.size > room:
            overlap = min(room - line.size, max(int(room * _OVERLAP), min(parts[-1][-1].size, room // 4)))
            parts.append(within(reversed(parts[-1]), overlap)[::-1])
            used = total_size(parts[-1])
        parts[-1].append(line)
        used += line.size
    return parts
