"""Limit the total of a resource, such as bytes or request slots, that the requests in progress hold."""

from __future__ import annotations

import asyncio
import threading
import time
from contextlib import ExitStack

from mastwatch.server.receivers.refusals import RefusedError

# A request waits this long for room, because waiting is cheaper than sending it again. An exporter times out after 10
# s, and should receive the refusal before then.
WAIT_SECONDS = 8
POLL_SECONDS = 0.02


class Allowance:
    """`take` waits until the amount is free, or raises `RefusedError`. The amount is released when `held` closes."""

    def __init__(self, limit: int, refusal: str) -> None:
        self._limit = limit
        self._refusal = refusal
        self._used = 0
        self._freed = threading.Condition()

    def take(self, amount: int, held: ExitStack) -> None:
        with self._freed:
            if not self._freed.wait_for(lambda: self._try(amount, held), WAIT_SECONDS):
                raise RefusedError("overloaded", self._refusal)

    async def take_async(self, amount: int, held: ExitStack) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        while not self._try(amount, held):
            if time.monotonic() >= deadline:
                raise RefusedError("overloaded", self._refusal)
            await asyncio.sleep(POLL_SECONDS)

    def exchange(self, old: ExitStack, amount: int, held: ExitStack) -> None:
        """Release what `old` holds and hold `amount` in its place, in one atomic step."""
        with self._freed:
            old.close()
            self._hold(amount, held)

    def _try(self, amount: int, held: ExitStack) -> bool:
        with self._freed:
            # A request is always admitted when nothing else is held, even if it is larger than the limit.
            if self._used and self._used + amount > self._limit:
                return False
            self._hold(amount, held)
            return True

    def _hold(self, amount: int, held: ExitStack) -> None:
        self._used += amount
        held.callback(self._release, amount)

    def _release(self, amount: int) -> None:
        with self._freed:
            self._used -= amount
            self._freed.notify_all()
