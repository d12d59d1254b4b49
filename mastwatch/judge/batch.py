"""Make checks for a command that reads recorded runs, a few at a time and with retries."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.backoff import ATTEMPTS, Backoff
from mastwatch.judge.check import Check, Skip

T = TypeVar("T")

# Someone is waiting for the command, so it gives up once this many checks in a row are lost to an outage.
MAX_CHECKS_LOST = 3


class Batch:
    def __init__(self, config: JudgeConfig) -> None:
        self._concurrency = config.concurrency
        self._backoff = Backoff(config.backoff_seconds)
        self._lost_in_a_row = 0

    async def check_all(
        self,
        subjects: Iterable[T],
        check: Callable[[T], Awaitable[Check | Skip]],
        done: Callable[[T, Check | Skip], None],
    ) -> None:
        """Call `done` once for each subject that was tried. Its check carries the cost of earlier attempts too."""
        waiting = iter(subjects)

        async def work() -> None:
            while self._lost_in_a_row < MAX_CHECKS_LOST and (subject := next(waiting, None)):
                result = await self._with_retries(check, subject)
                if isinstance(result, Check):
                    self._lost_in_a_row = self._lost_in_a_row + 1 if result.met_outage else 0
                done(subject, result)

        await asyncio.gather(*(work() for _ in range(self._concurrency)))

    async def _with_retries(self, attempt: Callable[[T], Awaitable[Check | Skip]], subject: T) -> Check | Skip:
        failed: Check | None = None
        for _ in range(ATTEMPTS):
            while pause := self._backoff.seconds_left(time.monotonic()):
                await asyncio.sleep(pause)
            check = await attempt(subject)
            if isinstance(check, str):
                return failed or check
            self._backoff.note(check, time.monotonic())
            if failed:
                check.micros += failed.micros
                check.usage += failed.usage
            if not check.met_outage:
                break
            failed = check
        return check
