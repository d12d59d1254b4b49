"""A table with a size limit, for unfinished steps. Frameworks do not always report that a step has ended."""

from __future__ import annotations

from mastwatch import bounded
from mastwatch.bounded import K, V
from mastwatch.hooks._safety.faults import log_once

evictions = 0
"""How many entries have been dropped at the limit, over all tables."""


class CappedTable(bounded.Table[K, V]):
    __slots__ = ()

    def __init__(self, limit: int = 50_000) -> None:
        super().__init__(limit)

    def __setitem__(self, key: K, value: V) -> None:
        if self.put(key, value):
            note_eviction(self.limit)


def note_eviction(limit: int) -> None:
    global evictions
    evictions += 1
    log_once("evicted", "mastwatch is tracking over %d unfinished steps, so it has dropped the oldest", limit)
