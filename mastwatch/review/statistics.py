"""Shares and means of runs, whether two of them differ, and how many more runs it would take to tell."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, TypeVar

from mastwatch.review.evaluation.scores import IntervalEstimate

# With fewer runs on either side, an interval that leaves out zero is too often luck.
MIN_RUNS = 10
# The verdict is "no clear change" only when a change this large is ruled out. For a share this means five percentage
# points, and for a mean five percent of the baseline.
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
    def estimate(self) -> IntervalEstimate | None:
        """The share with Wilson's 95% interval, or `None` if there are no runs."""
        hits, total = self.hits, self.total
        if not total:
            return None
        centre = (hits + _Z**2 / 2) / (total + _Z**2)
        margin = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
        return IntervalEstimate(
            hits / total, centre - margin if hits else 0.0, centre + margin if hits < total else 1.0
        )


def interval(share: Share) -> str:
    estimate = share.estimate
    return f"{100 * estimate.low:.1f} to {estimate.high:.1%}" if estimate else ""


@dataclass(frozen=True, slots=True)
class Mean:
    """The mean of `total` numbers, none of which is negative."""

    total: int
    value: float
    variance: float

    @classmethod
    def of(cls, count: int, total: float, squares: float) -> Mean:
        """Build a mean from the count of the numbers, their sum, and the sum of their squares."""
        value = total / count if count else 0.0
        return cls(count, value, max(0.0, squares - total * value) / (count - 1) if count > 1 else 0.0)

    @property
    def estimate(self) -> IntervalEstimate | None:
        """The mean with a 95% interval by the normal approximation, or `None` if there are no runs."""
        if not self.total:
            return None
        margin = _Z * math.sqrt(self.variance / self.total)
        return IntervalEstimate(self.value, max(0.0, self.value - margin), self.value + margin)


@dataclass(frozen=True, slots=True)
class Change:
    difference: IntervalEstimate | None
    direction: Direction
    more_runs: int | None = None
    """Where a difference is not significant: about how many more runs, on both sides together, would show it."""


def change(before: Measured, after: Measured) -> Change:
    """Return `after` minus `before`, with a 95% interval built from theirs by Newcombe's square-and-add."""
    old, new = before.estimate, after.estimate
    if old is None or new is None:
        return Change(None, "too few runs to tell")
    value = new.value - old.value
    low = value - math.hypot(new.value - new.low, old.high - old.value)
    high = value + math.hypot(new.high - new.value, old.value - old.low)
    difference = IntervalEstimate(value, low, high)
    if min(before.total, after.total) >= MIN_RUNS:
        noticeable = NOTICEABLE * (1 if isinstance(before, Share) else old.value)
        # Sums that are updated incrementally accumulate rounding errors, which must not count as a difference.
        same = math.isclose(new.value, old.value, abs_tol=_ROUNDING)
        if not same and (low > 0 or high < 0):
            return Change(difference, "higher" if low > 0 else "lower")
        if max(-low, high) < max(noticeable, _ROUNDING):
            return Change(difference, "no clear change", _more_runs(before, after, value))
    return Change(difference, "too few runs to tell", _more_runs(before, after, value))


def _more_runs(before: Measured, after: Measured, difference: float) -> int | None:
    """Return how many more runs would give a real difference of this size an 80% chance of being significant.

    This assumes that both cohorts keep growing in their present proportion.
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
