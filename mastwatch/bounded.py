"""Maps with a size limit, which drop their oldest entries."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_FRONT_ENTRIES = 64


def keep_latest(table: dict[K, V], key: K, value: V, limit: int) -> None:
    """Store `value` in a small dict, and past `limit` drop the entry that was stored longest ago."""
    table.pop(key, None)
    table[key] = value
    if len(table) > limit:
        del table[next(iter(table))]


class Table(Generic[K, V]):
    """Forgets the entry that was put longest ago when it is full, and on `expire` those older than `seconds`.

    Each step is one operation on a dict, so threads, signal handlers and forks need no lock.
    """

    __slots__ = ("_entries", "_front", "limit", "seconds")

    def __init__(self, limit: int, seconds: float = math.inf) -> None:
        self.limit = limit
        self.seconds = seconds
        self._entries: dict[K, tuple[float, V]] = {}
        self._front: list[tuple[K, tuple[float, V]]] = []

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[1]

    def pop(self, key: K) -> V | None:
        entry = self._entries.pop(key, None)
        return None if entry is None else entry[1]

    def put(self, key: K, value: V, now: float = 0.0) -> tuple[K, V] | None:
        """Make `key` the newest entry. Return the key and value that had to go to make room, if any."""
        entries, evicted = self._entries, None
        entries.pop(key, None)
        entries[key] = now, value
        if len(entries) > self.limit:
            # Another thread may change the dict during this loop. If so, the next `put` evicts the excess.
            with suppress(LookupError, RuntimeError):
                while len(entries) > self.limit:
                    oldest, _ = self.oldest()
                    evicted = oldest, entries.pop(oldest)[1]
        return evicted

    def oldest(self) -> tuple[K, float]:
        """Return the oldest key and when it was put. Raises IndexError if there is none."""
        front = self._front
        while front and self._entries.get(front[-1][0]) is not front[-1][1]:
            front.pop()
        if not front:
            # To find its first entry, a dict scans past every deleted one, so several entries are cached at once.
            front += reversed(list(islice(self._entries.items(), _FRONT_ENTRIES)))
        key, (when, _) = front[-1]
        return key, when

    def expire(self, now: float) -> None:
        while self._entries and (oldest := self.oldest())[1] + self.seconds <= now:
            del self._entries[oldest[0]]

    def items(self) -> list[tuple[K, V]]:
        return [(key, value) for key, (_, value) in self.dump()]

    def values(self) -> list[V]:
        return [value for _, (_, value) in self.dump()]

    def dump(self) -> list[tuple[K, tuple[float, V]]]:
        """Return the entries with their times, oldest first, in the form that `load` takes."""
        return list(self._entries.copy().items())

    def load(self, entries: Iterable[tuple[K, tuple[float, V]]]) -> None:
        self._entries = dict(list(entries)[-self.limit :])
