"""Tell from when runs start whether a schedule, independent callers or the previous run started them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, pstdev

Span = tuple[float, float]
"""When a run started and ended."""

# A schedule may be late, skip a run or be started by hand now and then, so this share of regular intervals will do.
_REGULAR_SHARE = 0.7
# How far an interval may be from the usual one: for most schedules, for slow ones, and within a repeating pattern.
_JITTER, _SLOW_JITTER, _PATTERN_JITTER = 0.12, 0.25, 0.03
# From this period on, runs are more often a schedule than a loop, and a loop costs little.
_SLOW_SECONDS = 240
# With less idle time than this share of the period, runs are being relaunched as soon as the last one is over.
_IDLE_SHARE = 0.25
LONG_IDLE_SECONDS = 55


def intervals_of(spans: Sequence[Span]) -> list[float]:
    """Return the seconds from each run's start to the next one's."""
    return [later[0] - earlier[0] for earlier, later in pairwise(spans)]


def idle_times(spans: Sequence[Span]) -> list[float]:
    """Return the seconds from each run's end to the next one's start, which are negative where the two overlap."""
    return [later[0] - earlier[1] for earlier, later in pairwise(spans)]


def is_regular(spans: Sequence[Span], *, failing: bool = False, trusted: bool = False) -> bool:
    """Whether the runs start as if on a schedule.

    A schedule that has long been `trusted` may be twice as late. Runs that are all `failing` get no allowance for
    being slow.
    """
    intervals, idle = intervals_of(spans), idle_times(spans)
    # Retries after a fixed delay have even idle times, whereas a schedule has even intervals.
    if failing and 2 * pstdev(idle) < pstdev(intervals):
        return False
    period, usual_idle = median(intervals), median(idle)
    jitter = _SLOW_JITTER if period >= _SLOW_SECONDS and not failing else _JITTER
    if _share_near(intervals, period, jitter * (1 + trusted)) >= _REGULAR_SHARE:
        # Runs that take longer than the period overlap, which relaunched runs never do.
        return not 0 <= usual_idle < _IDLE_SHARE * period or period >= LONG_IDLE_SECONDS
    if usual_idle >= LONG_IDLE_SECONDS and _share_near(idle, usual_idle, _PATTERN_JITTER) >= _REGULAR_SHARE:
        return True
    return period >= LONG_IDLE_SECONDS / 2 and any(_repeats(intervals, lag) for lag in range(2, len(intervals) - 1))


def chance_if_independent(spans: Sequence[Span]) -> float:
    """Return the probability that independent callers would space their runs this evenly, or seem to back off."""
    intervals = intervals_of(spans)
    never_shrink = all(later >= 0.85 * earlier for earlier, later in pairwise(intervals))
    backs_off = never_shrink and intervals[-1] >= 4 * intervals[0]
    return min(
        _chance_of_evenness(intervals),
        _chance_of_evenness(idle_times(spans)),
        1 / math.factorial(len(intervals)) if backs_off else 1,
    )


def _share_near(values: Sequence[float], usual: float, jitter: float) -> float:
    return sum(abs(value - usual) <= jitter * usual for value in values) / len(values)


def _repeats(intervals: Sequence[float], lag: int) -> bool:
    """Whether the intervals repeat with this lag, as those of a schedule like "at 5 and 20 past the hour" do."""
    allowed = 2 * _PATTERN_JITTER * median(intervals)
    return all(abs(a - b) <= allowed for a, b in zip(intervals, intervals[lag:], strict=False))


def _chance_of_evenness(waits: Sequence[float]) -> float:
    """Return the probability that exponentially distributed waits have at most this ratio of longest to shortest."""
    shortest, longest = min(waits), max(waits)
    if shortest <= 0:
        return 1.0
    spread = longest - shortest
    return math.prod(k * spread / (k * spread + len(waits) * shortest) for k in range(1, len(waits)))
