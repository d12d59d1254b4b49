"""Pairs of failure modes that occur in the same runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

from mastwatch.store.summaries import Modes

# A pair is listed only if at least this many runs have both modes, since fewer could be coincidence.
MIN_TOGETHER = 3


@dataclass(frozen=True, slots=True)
class Pair:
    first: str
    second: str
    together: int
    total: int
    expected: float
    """How many runs would have both if the two had nothing to do with each other."""


def pairs(counts: Mapping[tuple[Modes, Modes], int]) -> list[Pair]:
    """Return the pairs, the commonest first. `counts` has the number of runs for each (modes found, modes decided)."""
    together: Counter[tuple[str, str]] = Counter()
    for (found, _), count in counts.items():
        together.update(dict.fromkeys(combinations(sorted(found), 2), count))
    result = []
    for (first, second), both in together.items():
        if both >= MIN_TOGETHER:
            known = [(found, count) for (found, decided), count in counts.items() if {first, second} <= decided]
            total = sum(count for _, count in known)
            one, other = (sum(count for found, count in known if mode in found) for mode in (first, second))
            result.append(Pair(first, second, both, total, one * other / total))
    return sorted(result, key=lambda pair: (-pair.together, pair.first, pair.second))
