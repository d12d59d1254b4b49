"""Findings that people marked right or wrong, shown to the judge as examples of what they count as a failure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from mastwatch.judge.case import Example
from mastwatch.store import Store, findings

EXAMPLES_SHOWN = 6
# The examples are chosen from this many of the service's latest marks.
_MARKS_READ = 100


def examples_for(store: Store, service: str, run_id: str) -> list[Example]:
    """Return recent examples that cover as many modes as possible, alternating between wrong and right.

    The run's own findings are left out, or the judge would be told the answer.
    """
    with store.read() as connection:
        marked = findings.with_feedback(connection, service, _MARKS_READ)
    usable = [
        Example(stored.finding, right=stored.feedback == "right")
        for stored in marked
        if stored.finding.mode and stored.finding.run_id != run_id
    ]
    wrong, right = (_one_for_each_mode([each for each in usable if each.right == mark]) for mark in (False, True))
    return [each for each in chain.from_iterable(zip_longest(wrong, right)) if each][:EXAMPLES_SHOWN]


def _one_for_each_mode(examples: Sequence[Example]) -> Iterator[Example]:
    modes = set()
    for example in examples:
        if example.finding.mode not in modes:
            modes.add(example.finding.mode)
            yield example
