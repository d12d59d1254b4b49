"""The requests that wait for the model, and which of them go first when time or money is short."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import NamedTuple

from mastwatch.engine.opinions.messages import Request

KEPT_FOR_COSTLY = 0.25
"""This last share of the day's budget is spent only on urgent checks, and on runs that cost more than the average."""
KEPT_FOR_URGENT = 0.1
"""This smaller last share is spent only on urgent checks, which follow up a suspicion or an answer of stuck."""

# Runs with no known price are ranked by their tokens, at about the price of a mid-sized model.
_DOLLARS_PER_TOKEN = 2e-6
# The average follows about the last hundred requests.
_AVERAGE_WEIGHT = 0.01


class Waiting(NamedTuple):
    """The fields are in order of priority. No two entries share a key, so comparing never reaches the request."""

    urgent: bool
    dollars: float
    step: int
    key: str
    since: float
    request: Request


class RequestQueue:
    """It keeps the latest request about each run or series, and hands out none while another about it is under way."""

    def __init__(self, limit: int, dropped: Callable[[], None]) -> None:
        self._limit = limit
        self._dropped = dropped
        self._by_priority: list[Waiting] = []
        self._by_key: dict[str, Waiting] = {}
        self._under_way: set[str] = set()
        self._requests_seen = 0
        self._average_dollars = 0.0

    def __len__(self) -> int:
        return len(self._by_priority)

    def add(self, request: Request, now: float) -> None:
        dollars = request.tokens * _DOLLARS_PER_TOKEN if request.dollars is None else request.dollars
        self._requests_seen += 1
        self._average_dollars += (dollars - self._average_dollars) * max(_AVERAGE_WEIGHT, 1 / self._requests_seen)
        if earlier := self._by_key.get(request.key):
            self._remove(earlier)
        waiting = Waiting(request.reason != "schedule", dollars, request.step, request.key, now, request)
        self._by_key[request.key] = waiting
        insort(self._by_priority, waiting)
        if len(self) > self._limit:
            self._remove(self._by_priority[0])
            self._dropped()

    def take(self) -> Waiting | None:
        """Return the request that matters most. Pass it to `finish` afterwards."""
        waiting = next((each for each in reversed(self._by_priority) if each.key not in self._under_way), None)
        if waiting:
            self._remove(waiting)
            self._under_way.add(waiting.key)
        return waiting

    def finish(self, waiting: Waiting) -> None:
        self._under_way.discard(waiting.key)

    def share_to_leave(self, waiting: Waiting) -> float:
        """Return the share of the day's budget that this request must leave for more important ones."""
        if waiting.urgent:
            return 0.0
        return KEPT_FOR_URGENT if waiting.dollars > self._average_dollars else KEPT_FOR_COSTLY

    def _remove(self, waiting: Waiting) -> None:
        del self._by_key[waiting.key]
        del self._by_priority[bisect_left(self._by_priority, waiting)]
