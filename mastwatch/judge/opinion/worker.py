"""Get second opinions for the live service."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Iterable
from functools import partial

from mastwatch.config.judge import JudgeConfig
from mastwatch.engine.opinions.messages import Request
from mastwatch.judge.background import CheckThread, write_with_retries
from mastwatch.judge.budget import ReportedBudget
from mastwatch.judge.caller import Caller
from mastwatch.judge.check import Check
from mastwatch.judge.costs import MICROS_PER_DOLLAR
from mastwatch.judge.opinion.metrics import SecondOpinionMetrics
from mastwatch.judge.opinion.question import Inquiry
from mastwatch.judge.opinion.queue import RequestQueue, Waiting
from mastwatch.judge.opinion.stored import read_excerpts
from mastwatch.judge.stored_runs import is_over
from mastwatch.metrics.registry import Metrics
from mastwatch.metrics.usage import UsageMetrics
from mastwatch.store import Store, StoreError, opinions, runs

logger = logging.getLogger("mastwatch")

# After this long in the queue, a request is about steps that the run has left far behind.
LONGEST_WAIT_SECONDS = 120


class SecondOpinions(CheckThread[Waiting]):
    """A check that fails is not tried again, because the run's next check asks about newer steps."""

    def __init__(
        self, config: JudgeConfig, store: Store, budget: ReportedBudget, metrics: Metrics, usage: UsageMetrics
    ) -> None:
        super().__init__("second opinion", config, budget, metrics)
        self._store = store
        self._caller = Caller(config, self._backend, budget)
        self._metrics = SecondOpinionMetrics(metrics, usage.dollars)
        self._queue = RequestQueue(config.queue_size, self._metrics.skips.labels("queue_full").inc)
        self._metrics.queued.set_function(self._queue.__len__)

    def request(self, requests: Iterable[Request]) -> None:
        """Queue requests whose events have been stored. This does no I/O."""
        now = time.monotonic()
        with self._lock:
            for request in requests:
                self._queue.add(request, now)

    def _take(self, now: float) -> Waiting | None:
        return self._queue.take()

    def _finish(self, job: Waiting, again: bool) -> None:
        self._queue.finish(job)

    def _count(self, job: Waiting, check: Check) -> None:
        self._metrics.count(check)

    def _count_abandoned(self, under_way: int) -> None:
        self._metrics.skips.labels("shutdown").inc(under_way + len(self._queue))

    async def _do(self, job: Waiting) -> bool:
        if time.monotonic() - job.since > LONGEST_WAIT_SECONDS:
            self._metrics.skips.labels("too_late").inc()
        elif self._budget.last_remaining < self._config.daily_dollars * self._queue.share_to_leave(job):
            self._metrics.skips.labels("budget").inc()
        elif inquiry := await asyncio.to_thread(self._prepare, job.request):
            check = await inquiry.ask(self._caller)
            if isinstance(check, str):
                self._metrics.skips.labels("budget").inc()
            else:
                await self._note(check)
                await self._keep(job.request, check)
                self._count(job, check)
        return False

    def _prepare(self, request: Request) -> Inquiry | None:
        """Return `None` if nobody needs the answer any more, because the run has ended or been deleted."""
        with self._store.read() as connection:
            run = runs.get(connection, request.run_id)
        if run is None or (is_over(run) and not request.runs):
            return None
        return Inquiry.about(request, read_excerpts(self._store, request), self._config)

    async def _keep(self, request: Request, check: Check) -> None:
        stored = opinions.StoredOpinion(
            time=time.time(),
            model=self._config.model,
            dollars=check.micros / MICROS_PER_DOLLAR,
            request=request,
            opinion=check.opinion,
            failure=str(check.error or ""),
        )
        try:
            await write_with_retries(partial(opinions.save, self._store, stored))
        except StoreError as error:
            logger.error("a second opinion on run %s was given and could not be stored: %s", request.run_id, error)
            self._errors.labels("store").inc()
