"""The background thread that makes the judge's or the second opinion's checks. The pipeline never waits for it."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.backends import open_backend
from mastwatch.judge.backoff import ATTEMPTS, Backoff
from mastwatch.judge.budget import ReportedBudget
from mastwatch.judge.check import Check
from mastwatch.judge.failures import CheckError
from mastwatch.metrics.registry import Metrics
from mastwatch.store import StoreError

logger = logging.getLogger("mastwatch")

T = TypeVar("T")
JobT = TypeVar("JobT")

# The queue is polled so that the pipeline's thread never has to signal this one.
POLL_SECONDS = 0.1
# The remaining budget is read again this often, because other nodes spend from it too, and it resets at midnight.
BUDGET_REFRESH_SECONDS = 10
STORE_RETRY_SECONDS = 1
# At shutdown, calls in progress get this share of the deadline to finish. The rest is for closing the back end.
GRACE_SHARE = 0.5


class CheckThread(ABC, Generic[JobT]):
    """Takes jobs from a subclass's queue, a few at a time, and takes none while the provider is down."""

    def __init__(self, name: str, config: JudgeConfig, budget: ReportedBudget, metrics: Metrics) -> None:
        """Raises `ConfigError` if the back end lacks what it needs."""
        self._name = name
        self._config = config
        self._budget = budget
        self._errors = metrics.errors
        self._backend = open_backend(config)
        self._backoff = Backoff(config.backoff_seconds)
        # Guards the subclass's queue. It is never held across I/O, because the pipeline's thread takes it too.
        self._lock = threading.Lock()
        self._last_outcome = "ok"
        self._give_up_at: float | None = None
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, deadline_seconds: float) -> None:
        self._give_up_at = time.monotonic() + deadline_seconds * GRACE_SHARE
        if self._thread.is_alive():
            self._thread.join(deadline_seconds)

    @abstractmethod
    def _take(self, now: float) -> JobT | None:
        """Return the next job. The lock is held."""

    @abstractmethod
    async def _do(self, job: JobT) -> bool:
        """Make the check if it is still wanted, and return whether it is worth another try."""

    @abstractmethod
    def _finish(self, job: JobT, again: bool) -> None:
        """Tell the queue that the job is over. The lock is held."""

    @abstractmethod
    def _count(self, job: JobT, check: Check) -> None: ...

    @abstractmethod
    def _count_abandoned(self, under_way: int) -> None:
        """Count the jobs that a shutdown cuts short, and those that are still queued."""

    async def _note(self, check: Check) -> None:
        """Back off after an outage, log a new kind of failure, and report what is left of the budget."""
        self._backoff.note(check, time.monotonic())
        if check.error and check.outcome != self._last_outcome:
            logger.warning("a check by the %s failed: %s", self._name, check.error)
        self._last_outcome = check.outcome
        await asyncio.to_thread(self._budget.report)

    async def _run(self) -> None:
        watching = asyncio.create_task(self._watch_budget())
        tasks: set[asyncio.Task[None]] = set()
        while self._give_up_at is None:
            while len(tasks) < self._config.concurrency and (job := self._next_job()):
                tasks.add(asyncio.create_task(self._work(job)))
            if tasks:
                _, tasks = await asyncio.wait(tasks, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(POLL_SECONDS)
        if tasks:
            _, tasks = await asyncio.wait(tasks, timeout=max(self._give_up_at - time.monotonic(), 0))
        self._count_abandoned(len(tasks))
        for task in (watching, *tasks):
            task.cancel()
        await asyncio.gather(watching, *tasks, return_exceptions=True)
        await self._backend.close()

    def _next_job(self) -> JobT | None:
        now = time.monotonic()
        if self._backoff.seconds_left(now):
            return None
        with self._lock:
            return self._take(now)

    async def _watch_budget(self) -> None:
        while True:
            await asyncio.sleep(BUDGET_REFRESH_SECONDS)
            await asyncio.to_thread(self._budget.report)

    async def _work(self, job: JobT) -> None:
        try:
            again = await self._do(job)
        except Exception as error:
            again = isinstance(error, StoreError)
            logger.error("the %s could not make a check: %s", self._name, error, exc_info=not again)
            self._errors.labels("store" if again else "internal").inc()
            self._count(job, Check(error=CheckError("internal")))
            await asyncio.sleep(STORE_RETRY_SECONDS)
        with self._lock:
            self._finish(job, again)


async def write_with_retries(write: Callable[[], T]) -> T:
    """Retry the write while the store is busy, because the answer that it saves has already been paid for."""
    for _ in range(ATTEMPTS - 1):
        try:
            return await asyncio.to_thread(write)
        except StoreError:
            await asyncio.sleep(STORE_RETRY_SECONDS)
    return await asyncio.to_thread(write)
