"""Whether a protocol was kept less often late in an interaction than early in it."""

from __future__ import annotations

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

DRIFT_FIX = "Repeat the rule near the end of the prompt, and keep it out of the history that gets trimmed."
# The early and the late part are each at most this many occasions.
SPAN = 20
# A protocol counts as drifting only if it was mostly kept at first.
_KEPT_EARLY = 0.8
# The significance level. It is low because the test is made again at each breach.
_CHANCE = 0.01


class Fall(NamedTuple):
    early: int
    late: int
    occasions: int
    """The number of occasions in each of the two parts."""

    def __str__(self) -> str:
        early, late = (f"{kept / self.occasions:.0%} ({kept} of {self.occasions})" for kept in (self.early, self.late))
        return f"from {early} early to {late} late"


def note(occasions: list[bool], kept: bool) -> None:
    """Add an occasion, keeping only the earliest and the latest."""
    occasions.append(kept)
    if len(occasions) > 2 * SPAN:
        del occasions[SPAN]


def fall_in(occasions: Sequence[bool]) -> Fall | None:
    """Compare the first occasions with as many of the last, by Fisher's exact test, one-sided."""
    size = min(len(occasions) // 2, SPAN)
    if not size:
        return None
    early, late = sum(occasions[:size]), sum(occasions[-size:])
    as_uneven = sum(comb(size, kept) * comb(size, early + late - kept) for kept in range(late + 1))
    if early >= _KEPT_EARLY * size and as_uneven <= _CHANCE * comb(2 * size, early + late):
        return Fall(early, late, size)
    return None
