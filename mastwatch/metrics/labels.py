"""Keep the number of label values bounded, since agents choose them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable

from prometheus_client import Counter

from mastwatch.bounded import Table

OTHER = "other"
MAX_VALUE_CHARS = 80
# At the limit, a label value that has been unused for this long is removed to make room for a new one.
RETIRE_SECONDS = 6 * 3600

Values = tuple[str, ...]


class LabelCap:
    """Admits up to `limit` combinations of values for the labels `names`, and folds the rest into "other".

    The counters that it covers get their series at zero when a combination is admitted, and lose them when it retires.
    """

    def __init__(
        self, names: Values, limit: int, overflowed: Callable[[], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.names = names
        self._overflowed = overflowed
        self._clock = clock
        self._covered: list[tuple[Counter, Callable[[Values], Iterable[Values]]]] = []
        self._last_used: Table[Values, None] = Table(limit)
        self._other_declared = False
        self._lock = threading.Lock()

    def cover(self, counter: Counter, further: Callable[[Values], Iterable[Values]]) -> None:
        """Apply the cap to `counter`. For each admitted combination, `further` lists the values of its other labels."""
        self._covered.append((counter, further))

    def __call__(self, *values: str) -> Values:
        values = tuple(value[:MAX_VALUE_CHARS] for value in values)
        now = self._clock()
        with self._lock:
            if values not in self._last_used:
                if len(self._last_used) >= self._last_used.limit and not self._retire_one(now):
                    return self._other()
                self._declare(values)
            self._last_used.put(values, None, now)
        return values

    def _series(self, values: Values) -> list[tuple[Counter, Values]]:
        return [(counter, values + rest) for counter, further in self._covered for rest in further(values)]

    def _declare(self, values: Values) -> None:
        for counter, labels in self._series(values):
            counter.labels(*labels)

    def _retire_one(self, now: float) -> bool:
        oldest, last_used = self._last_used.oldest()
        if now - last_used < RETIRE_SECONDS:
            return False
        self._last_used.pop(oldest)
        for counter, labels in self._series(oldest):
            counter.remove(*labels)
        return True

    def _other(self) -> Values:
        values = (OTHER,) * len(self.names)
        self._overflowed()
        if not self._other_declared:
            self._other_declared = True
            self._declare(values)
        return values
