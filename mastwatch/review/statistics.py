"""Shares and means of runs, whether two of them differ, and how many more runs it would take to tell."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, TypeVar

from mastwatch.review.evaluation.scores import Figure

# With fewer runs on either side, an interval that leaves out zero is too often luck.
MIN_RUNS = 10
# "No clear change" is said only when a change this large is ruled out.
# For a share that is of all runs, and for a mean it is of the baseline.
NOTICEABLE = 0.05
_Z = NormalDist().inv_cdf(0.975)
_Z_POWER = NormalDist().inv_cdf(0.8)
_ROUNDING = 1e-9

Direction = Literal["higher", "lower", "no clear change", "too few runs to tell"]
Measured = TypeVar("Measured", "Share", "Mean")


@dataclass(frozen=True, slots=True)
class Share:
    hits: int
    total: int

    @property
    def variance(self) -> float:
        return self.hits / self.total * (1 - self.hits / self.total)

    @property
    def figure(self) -> Figure | None:
        """The share with Wilson's 95% interval, or `None` of no runs."""
        hits, total = self.hits, self.total
        if not total:
            return None
        centre = (hits + _Z**2 / 2) / (total + _Z**2)
        reach = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
        return Figure(hits / total, centre - reach if hits else 0.0, centre + reach if hits < total else 1.0)


def interval(share: Share) -> str:
    figure = share.figure
    return f"{100 * figure.low:.1f} to {figure.high:.1%}" if figure else ""


@dataclass(frozen=True, slots=True)
class Mean:
    """The mean of `total` numbers, none of which is negative."""

    total: int
    value: float
    variance: float

    @classmethod
    def of(cls, count: int, total: float, squares: float) -> Mean:
        """Take how many numbers there are, their sum, and the sum of their squares."""
        value = total / count if count else 0.0
        return cls(count, value, max(0.0, squares - total * value) / (count - 1) if count > 1 else 0.0)

    @property
    def figure(self) -> Figure | None:
        """The mean with a 95% interval by the normal approximation, or `None` of no runs."""
        if not self.total:
            return None
        reach = _Z * math.sqrt(self.variance / self.total)
        return Figure(self.value, max(0.0, self.value - reach), self.value + reach)


@dataclass(frozen=True, slots=True)
class Change:
    difference: Figure | None
    direction: Direction
    more_runs: int | None = None
    """Where a difference is not significant: about how many more runs, on both sides together, would show it."""


def change(before: Measured, after: Measured) -> Change:
    """Return `after` less `before`, with a 95% interval built from theirs by Newcombe's square-and-add."""
    old, new = before.figure, after.figure
    if old is None or new is None:
        return Change(None, "too few runs to tell")
    value = new.value - old.value
    low = value - math.hypot(new.value - new.low, old.high - old.value)
    high = value + math.hypot(new.high - new.value, old.value - old.low)
    difference = Figure(value, low, high)
    if min(before.total, after.total) >= MIN_RUNS:
        noticeable = NOTICEABLE * (1 if isinstance(before, Share) else old.value)
        # Sums that are kept up to date gather rounding errors, which are no difference.
        same = math.isclose(new.value, old.value, abs_tol=_ROUNDING)
        if not same and (low > 0 or high < 0):
            return Change(difference, "higher" if low > 0 else "lower")
        if max(-low, high) < max(noticeable, _ROUNDING):
            return Change(difference, "no clear change", _more_runs(before, after, value))
    return Change(difference, "too few runs to tell", _more_runs(before, after, value))


def _more_runs(before: Measured, after: Measured, difference: float) -> int | None:
    """Return the runs that would give a real difference of this size an 80% chance of being significant.

    Both sides are taken to go on growing in their present proportion.
    """
    if abs(difference) < _ROUNDING:
        return None
    runs = before.total + after.total
    error = error_if_equal = math.sqrt(before.variance / before.total + after.variance / after.total)
    if isinstance(before, Share) and isinstance(after, Share):
        pooled = Share(before.hits + after.hits, runs)
        error_if_equal = math.sqrt(pooled.variance * (1 / before.total + 1 / after.total))
    growth = ((_Z * error_if_equal + _Z_POWER * error) / difference) ** 2
    more = max(1, math.ceil(runs * (max(growth, MIN_RUNS / min(before.total, after.total)) - 1)))
    # The estimate is rough, so it is rounded up to two digits.
    unit: int = 10 ** max(0, len(str(more)) - 2)
    return -(-more // unit) * unit
