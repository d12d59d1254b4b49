"""A run's timeline: the rows that are listed at one time, and an overview strip of the whole run for each agent."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from mastwatch.review.outline import Action, OutlineStep, Stretch, place_of

ROWS = 80
# This many rows are shown above the event that was asked for.
CONTEXT_ROWS = 8
# A fold hides the middle of a loop. The first and the last round stay visible, with at most this many rows each.
ROUND_ROWS = 8
# Hiding fewer steps than this saves nothing.
MIN_FOLDED = 3
FOLD_ACTIONS = 4
LANES = 6
STRIP_CELLS = 96


@dataclass(frozen=True, slots=True)
class Row:
    step: OutlineStep
    repeated: bool

    @property
    def position(self) -> int:
        return self.step.position


@dataclass(frozen=True, slots=True)
class Fold:
    steps: Sequence[OutlineStep]

    @property
    def position(self) -> int:
        return self.steps[0].position

    @property
    def actions(self) -> list[tuple[Action, int]]:
        """Return the commonest hidden actions. Model calls are the least informative, so they come last."""
        counts = Counter(step.action for step in self.steps).most_common()
        return sorted(counts, key=lambda entry: entry[0].kind == "model")[:FOLD_ACTIONS]


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Row | Fold]
    earlier: int | None
    later: int | None
    """`earlier` and `later` are the events that the links to the previous and next rows go to."""


@dataclass(frozen=True, slots=True)
class Strip:
    cells: int
    lanes: dict[str | None, dict[int, bool]]
    """For each agent, and under `None` for the rest, the cells in which it acted and whether anything failed there."""
    marked: list[tuple[int, int]]
    """The first cell and the width of each repeated stretch."""
    first: int
    last: int


def page_of(steps: Sequence[OutlineStep], stretches: Sequence[Stretch], focus: int | None, *, asked: bool) -> Page:
    """Return the rows from just before the event `focus`, or the last ones. A fold opens for an event `asked` for."""
    items: list[OutlineStep | Fold] = []
    done = 0
    for stretch in stretches:
        hidden = _middle(stretch.steps)
        if not hidden or (asked and focus is not None and hidden[0].position <= focus <= hidden[-1].position):
            continue
        items += [*steps[done : place_of(steps, hidden[0].position)], *_folds(hidden)]
        done = place_of(steps, hidden[-1].position + 1)
    items += steps[done:]

    start = max(0, len(items) - ROWS)
    if focus is not None:
        near = max(0, sum(item.position < focus for item in items) - CONTEXT_ROWS)
        # When the user asked for an event, show a full page of rows. When they came from an alert, put the loop at the
        # top.
        start = min(start, near) if asked else near
    shown = items[start : start + ROWS]
    return Page(
        [
            item if isinstance(item, Fold) else Row(item, any(stretch.involves(item) for stretch in stretches))
            for item in shown
        ],
        earlier=_turn_to(items, max(0, start - ROWS + CONTEXT_ROWS)) if start else None,
        later=_turn_to(items, start + ROWS) if start + ROWS < len(items) else None,
    )


def _folds(hidden: Sequence[OutlineStep]) -> Iterator[OutlineStep | Fold]:
    """Fold these steps, except for nudges and notes, which are what a person came to see."""
    for is_nudge, group in groupby(hidden, lambda step: step.action.kind == "nudge"):
        steps = list(group)
        yield from steps if is_nudge or len(steps) < MIN_FOLDED else [Fold(steps)]


def _turn_to(items: Sequence[OutlineStep | Fold], place: int) -> int:
    # A link to a fold's first event would open the fold, so link to the row that always comes before it.
    return items[place - isinstance(items[place], Fold)].position


def _middle(steps: Sequence[OutlineStep]) -> Sequence[OutlineStep]:
    """Return what lies between the first round and the last."""
    opening = [step.action for step in steps[: ROUND_ROWS + 1]]
    period = opening.index(opening[0], 1) if opening[0] in opening[1:] else ROUND_ROWS
    hidden = steps[period:-period]
    return hidden if len(hidden) >= MIN_FOLDED else ()


def choose_lanes(steps: Sequence[OutlineStep], favoured: Sequence[str]) -> dict[str, int]:
    """Give lanes to the favoured agents and then the busiest, ordered by first appearance. The rest share one lane."""
    busy = Counter(step.action.agent for step in steps if step.action.agent)
    chosen = set(sorted(busy, key=lambda agent: (agent not in favoured, -busy[agent]))[:LANES])
    return {agent: lane for lane, agent in enumerate(agent for agent in busy if agent in chosen)}


def strip_of(steps: Sequence[OutlineStep], stretches: Sequence[Stretch], lanes: dict[str, int]) -> Strip:
    # Up to twice the usual number of cells are allowed. Otherwise some cells would hold one step and some two, and
    # evenly spaced steps would look uneven.
    cells = len(steps) if len(steps) <= 2 * STRIP_CELLS else STRIP_CELLS
    drawn: dict[str | None, dict[int, bool]] = defaultdict(dict, {agent: {} for agent in lanes})
    for place, step in enumerate(steps):
        if agent := step.action.agent:
            lane, cell = drawn[agent if agent in lanes else None], place * cells // len(steps)
            lane[cell] = step.action.error or lane.get(cell, False)
    marked = []
    for stretch in stretches:
        first, last = (place_of(steps, end) * cells // len(steps) for end in (stretch.first, stretch.last))
        marked.append((first, last - first + 1))
    return Strip(cells, dict(drawn), marked, steps[0].position, steps[-1].position)
