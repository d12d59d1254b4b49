"""Follow the numbers in a result that keeps coming back, to tell a job that advances from a clock or a counter."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import msgspec

from mastwatch.bounded import keep_latest
from mastwatch.progress.tokens import as_ascii

# Numbers are read from this much of the start and of the end of a text, and at most this many from each.
_HEAD_CHARS, _TAIL_CHARS = 1200, 600
_NUMBERS_AT_EACH_END = 10
# A number may have a short unit. Digits that are part of an id, a date or a time of day are not a number.
_NUMBER = re.compile(
    rb"(\d(?<![\w.]\d)(?<!\d:\d)(?<!\w-\d)\d{0,11}+(?:,\d{3})*+(?:\.\d{1,9})?+)(?=[A-Za-z]{0,3}(?!\w|[:.]\d|-\w))"
)
_LABEL_BYTES = 6
# A total stands within this many characters of its number, as in "7 of 40".
_TOTAL_DISTANCE = 14

_CALLS_FOLLOWED = 12
# The weight of the newest change in a moving average.
_RATE = 0.25
_UNEVEN = 0.1


class Number(msgspec.Struct, array_like=True, gc=False):
    label: int
    """A hash of the few characters before it."""
    value: float
    """In a fingerprint this is a hash, which shows only whether the number has changed."""
    has_total: bool
    """It is a percentage, or a larger number follows closely."""


def numbers_in(text: str) -> list[Number]:
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        text = f"{text[:_HEAD_CHARS]} {text[-_TAIL_CHARS:]}"
    parts = _NUMBER.split(as_ascii(text))
    between, values = parts[::2], [float(digits.replace(b",", b"")) for digits in parts[1::2]]
    numbers = []
    for at, value in enumerate(values):
        if at < _NUMBERS_AT_EACH_END or at >= len(values) - _NUMBERS_AT_EACH_END:
            after = between[at + 1]
            total_follows = at + 1 < len(values) and len(after) <= _TOTAL_DISTANCE and values[at + 1] >= value
            numbers.append(Number(crc32(between[at][-_LABEL_BYTES:]), value, total_follows or after.startswith(b"%")))
    return numbers


class Trend(msgspec.Struct, array_like=True, gc=False):
    """How one number has moved over successive readings."""

    value: float
    change: float = 0.0
    """Its latest change other than 0."""
    direction: float = 0.0
    """A moving average of the sign of its changes: near 1 or -1 if it keeps going one way, and near 0 if it wobbles."""
    unevenness: float = 0.0
    """A moving average of whether a change differed from the one before. It stays 0 for a counter."""
    rise: float = 0.0
    rise_seconds: float = 0.0
    """By how much it has risen since it last fell, and in how much time."""

    @property
    def is_clock(self) -> bool:
        """Whether it has risen by just the time that has passed, in seconds or in milliseconds."""
        seconds = self.rise_seconds
        # A clock in whole seconds may be a second off, but one in milliseconds must be close.
        in_seconds = abs(self.rise - seconds) <= 1 + seconds / 50
        return seconds > 0 and (in_seconds or abs(self.rise / 1000 - seconds) <= seconds / 10)

    def move_to(self, value: float, seconds: float) -> None:
        """Take a reading that differs from the last, and came `seconds` after it."""
        change = value - self.value
        uneven = not math.isclose(change, self.change or change, rel_tol=1e-6)
        self.unevenness += _RATE * (uneven - self.unevenness)
        self.rise, self.rise_seconds = (self.rise + change, self.rise_seconds + seconds) if change > 0 else (0.0, 0.0)
        self.direction += _RATE * (math.copysign(1, change) - self.direction)
        self.value, self.change = value, change


class Movement(NamedTuple):
    """How a text's numbers have moved since the last time. The fields are described in `Features`."""

    changed_numbers: int = 0
    advancing_trend: float = 0.0
    trend_to_an_end: float = 0.0
    counting_trend: float = 0.0


class _LastReading(msgspec.Struct, array_like=True, gc=False):
    time: float | None
    calls: int
    trends: dict[int, Trend]
    """By the number's place in the text: see `_by_place`."""


class NumberTracker(msgspec.Struct, gc=False):
    """Keeps the numbers of the latest few calls, or messages, that have come more than once."""

    readings: dict[int, _LastReading] = {}

    def compare(self, key: int, numbers: Sequence[Number], time: float | None, calls: int, *, hidden: bool) -> Movement:
        """Compare a text's numbers with those of the last text under `key`.

        `calls` is how many calls the run has made so far. With `hidden`, the values are hashes.
        """
        last = self.readings.get(key) or _LastReading(time, calls, {})
        seconds = 0.0 if time is None or last.time is None else time - last.time
        trends, changed, advance, to_an_end, counting = {}, 0, 0.0, 0.0, 0.0
        for place, number in _by_place(numbers).items():
            trend = trends[place] = last.trends.get(place) or Trend(number.value)
            if trend.value == number.value:
                continue
            trend.move_to(number.value, seconds)
            changed += 0 <= place < len(numbers)
            if hidden or (trend.is_clock and not number.has_total):
                continue
            # A count of attempts moves by one each time, and a count of all calls by the number of calls between.
            is_count = trend.unevenness <= _UNEVEN and abs(trend.change) in (1, calls - last.calls)
            if not is_count:
                advance = max(advance, abs(trend.direction))
            elif number.has_total or trend.change < 0:
                to_an_end = max(to_an_end, abs(trend.direction))
            else:
                counting = max(counting, abs(trend.direction))
        keep_latest(self.readings, key, _LastReading(time, calls, trends), _CALLS_FOLLOWED)
        return Movement(changed, advance, to_an_end, counting)


def _by_place(numbers: Sequence[Number]) -> dict[int, Number]:
    """Return each number by its position from the start, by its negative position from the end, and by its label.

    A text may gain a line or change the order of its fields, and then only some of the three still match.
    """
    by_label = {number.label: number for number in reversed(numbers)}
    return by_label | dict(enumerate(numbers)) | dict(enumerate(numbers, -len(numbers)))
