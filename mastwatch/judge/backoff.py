"""Exponential backoff while a provider is down. The caller passes the time in."""

from __future__ import annotations

from mastwatch.judge.check import Check

# A check that fails because of a provider's outage is tried this many times in all.
ATTEMPTS = 3
# The longest pause. It also limits `Retry-After`, so that one bad header cannot switch the judge off for a day.
MAX_PAUSE_SECONDS = 300


class Backoff:
    def __init__(self, first_seconds: float) -> None:
        self._first = first_seconds
        self._next = first_seconds
        self._until = 0.0

    def seconds_left(self, now: float) -> float:
        return max(self._until - now, 0)

    def note(self, check: Check, now: float) -> None:
        if check.error is None or not check.met_outage:
            self._next = self._first
            return
        pause = check.error.retry_after
        # Calls that fail at the same time belong to one outage, so the pause is doubled only once for them.
        if now >= self._until:
            pause = max(pause, self._next)
            self._next = min(self._next * 2, MAX_PAUSE_SECONDS)
        self._until = max(self._until, now + min(pause, MAX_PAUSE_SECONDS))
