"""Run the judge beside the pipeline, which never waits for it."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from mastwatch.config import Settings
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding
from mastwatch.judge.backends import open_backend
from mastwatch.judge.backoff import ATTEMPTS, Backoff
from mastwatch.judge.budget import DailyBudget
from mastwatch.judge.case import DETECTOR, Case
from mastwatch.judge.check import Check, Skip
from mastwatch.judge.checker import Checker, most_parts
from mastwatch.judge.conclusions import DRIFT_TURNS, drift_findings, new_findings
from mastwatch.judge.costs import MICROS_PER_DOLLAR, price_warnings
from mastwatch.judge.examples import examples_for
from mastwatch.judge.failures import CheckError
from mastwatch.judge.history import is_within_cap, modes_found, sample_answers
from mastwatch.judge.metrics import JudgeMetrics
from mastwatch.judge.records import JudgeRecords, StoredCheck
from mastwatch.judge.schedule import Job, Schedule, is_sampled
from mastwatch.judge.stored_runs import StoredRuns, is_over
from mastwatch.metrics.registry import Metrics
from mastwatch.store import Store, StoreError

logger = logging.getLogger("mastwatch")

T = TypeVar("T")

# The queue is polled so that the pipeline's thread never has to signal this one.
POLL_SECONDS = 0.1
# Other nodes spend from the same budget, and midnight refills it.
BUDGET_REFRESH_SECONDS = 10
STORE_RETRY_SECONDS = 1
# Calls under way get this share of the time to stop; the rest is for closing.
GRACE_SHARE = 0.5
# A provider's outage is no fault of the agents, and would send every run to the judge at once.
_NO_TRIGGER = (DETECTOR, "provider")
# Failures come in floods, which must not use up the money that the sample needs.
KEPT_FOR_SAMPLE = 0.5


class Judging:
    def __init__(
        self, settings: Settings, store: Store, metrics: Metrics, record_findings: Callable[[Sequence[Finding]], object]
    ) -> None:
        """Raises `ConfigError` if the back end lacks what it needs."""
        config = self._config = settings.judge
        self._record_findings = record_findings
        self._backend = open_backend(config)
        self._store = store
        self._runs = StoredRuns(store)
        self._records = JudgeRecords(store)
        self._budget = DailyBudget(store, config.daily_dollars)
        self._checker = Checker(config, self._backend, self._budget)
        self._backoff = Backoff(config.backoff_seconds)
        self._metrics = JudgeMetrics(metrics, settings.limits.label_values, config)
        self._metrics.remaining.set(self._budget.remaining_dollars())
        self._schedule = Schedule(config, settings.limits.live_runs, self._metrics.skips.labels("queue_full").inc)
        self._metrics.queued.set_function(self._schedule.__len__)
        # Held only around the schedule's own steps, never across I/O.
        self._lock = threading.Lock()
        self._no_budget_until = 0.0
        self._last_outcome = "ok"
        self._give_up_at: float | None = None
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="judge", daemon=True)

    def start(self) -> None:
        for warning in price_warnings(self._config):
            logger.warning(warning)
        self._thread.start()

    def stop(self, deadline_seconds: float) -> None:
        self._give_up_at = time.monotonic() + deadline_seconds * GRACE_SHARE
        if self._thread.is_alive():
            self._thread.join(deadline_seconds)

    def notice(self, records: Sequence[RunRecord], findings: Sequence[Finding]) -> None:
        """Take note of stored changes. This does no I/O, and constant work for each run."""
        now = time.monotonic()
        with self._lock:
            for finding in findings:
                if finding.severity != "info" and finding.detector not in _NO_TRIGGER:
                    paged = finding.severity == "page"
                    self._schedule.warned(finding.run_id, paged)
            for run in records:
                if sampled := is_sampled(run.id, self._config.sample_rate):
                    self._metrics.expect(run)
                if is_over(run):
                    self._schedule.ended(run.id, sampled, run.failed)
                elif sampled:
                    self._schedule.progressed(run.id, run.events, now)

    async def _run(self) -> None:
        watching = asyncio.create_task(self._watch_budget())
        tasks: set[asyncio.Task[None]] = set()
        while self._give_up_at is None:
            while len(tasks) < self._config.concurrency and (job := self._take()):
                tasks.add(asyncio.create_task(self._work(job)))
            if tasks:
                _, tasks = await asyncio.wait(tasks, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(POLL_SECONDS)
        if tasks:
            _, tasks = await asyncio.wait(tasks, timeout=max(self._give_up_at - time.monotonic(), 0))
        self._metrics.skips.labels("shutdown").inc(len(tasks) + len(self._schedule))
        for task in (watching, *tasks):
            task.cancel()
        await asyncio.gather(watching, *tasks, return_exceptions=True)
        await self._backend.close()

    def _take(self) -> Job | None:
        now = time.monotonic()
        if self._backoff.seconds_left(now):
            return None
        with self._lock:
            return self._schedule.take(now)

    async def _watch_budget(self) -> None:
        while True:
            await asyncio.sleep(BUDGET_REFRESH_SECONDS)
            await self._show_budget()

    async def _show_budget(self) -> None:
        try:
            self._metrics.remaining.set(await asyncio.to_thread(self._budget.remaining_dollars))
        except StoreError:
            self._metrics.errors.labels("store").inc()

    async def _work(self, job: Job) -> None:
        again = False
        try:
            again = await self._judge(job)
        except Exception as error:
            again = isinstance(error, StoreError)
            logger.error("the judge failed on run %s: %s", job.run_id, error, exc_info=not again)
            self._metrics.errors.labels("store" if again else "internal").inc()
            self._metrics.count_check(job.trigger, Check(error=CheckError("internal")))
            await asyncio.sleep(STORE_RETRY_SECONDS)
        with self._lock:
            self._schedule.finish(job, again and job.attempt < ATTEMPTS)

    async def _judge(self, job: Job) -> bool:
        """Make the check if it is still wanted, and return whether it is worth another try."""
        if skip := await self._without_money(job):
            self._metrics.skips.labels(skip).inc()
            return False
        earlier = await asyncio.to_thread(self._records.checks, job.run_id)
        if not is_within_cap(job, earlier, self._config):
            # Late spans report a run's end again. That is not a skipped check.
            if not job.over:
                self._metrics.skips.labels("run_cap").inc()
            return False
        tokens = self._config.tokens_per_call * most_parts(self._config, job.over)
        if (loaded := await asyncio.to_thread(self._runs.case, job.run_id, tokens)) is None:
            self._metrics.skips.labels("no_text").inc()
            return False
        run, case = loaded
        if case.over != job.over:
            # The run has ended or resumed since this job was queued, and that queued another.
            return False
        if job.trigger == "failure" and case.ended_by_provider:
            return False

        case = replace(case, examples=await asyncio.to_thread(examples_for, self._store, run.service, run.id))
        found = modes_found(job, earlier)
        check = await self._checker.check(case, found)
        if isinstance(check, str):
            if check == "budget":
                self._no_budget_until = time.monotonic() + BUDGET_REFRESH_SECONDS
            self._metrics.skips.labels(check).inc()
            return False
        self._backoff.note(check, time.monotonic())
        self._log_change(check)
        await self._show_budget()
        try:
            await self._keep(job, run, case, check, found)
        except StoreError as error:
            logger.error("a check of run %s was made and could not be stored: %s", run.id, error)
            self._metrics.errors.labels("store").inc()
        self._metrics.count_check(job.trigger, check)
        return check.met_outage

    async def _without_money(self, job: Job) -> Skip | None:
        # Skips are quick, so without this a spent budget would have the judge read runs as fast as it can.
        if time.monotonic() < self._no_budget_until:
            return "budget"
        if job.trigger == "failure":
            remaining = await asyncio.to_thread(self._budget.remaining_dollars)
            if remaining < self._config.daily_dollars * KEPT_FOR_SAMPLE:
                return "kept_for_sample"
        return None

    async def _keep(self, job: Job, run: RunRecord, case: Case, check: Check, found: set[str]) -> None:
        stored = StoredCheck(
            time=time.time(),
            trigger=job.trigger,
            over=job.over,
            outcome=check.outcome,
            detail=str(check.error or ""),
            model=self._config.model,
            event=case.last_index,
            left_out=check.left_out,
            dollars=check.micros / MICROS_PER_DOLLAR,
            verdicts=check.verdicts,
            cause=check.cause,
            parts=check.parts,
        )
        if any(verdict.answer == "yes" for verdict in check.verdicts):
            await _write_with_retries(partial(self._report, run, case, check))
        answers = sample_answers(job, check, found)
        if await _write_with_retries(partial(self._records.save, run, stored, answers)):
            self._metrics.count_sample(run, answers)

    def _report(self, run: RunRecord, case: Case, check: Check) -> None:
        # While the model was thinking, the run may have ended, been paged for or been deleted.
        if (current := self._runs.refresh(case)) is None:
            return
        findings = new_findings(current, check.verdicts, self._config)
        if any(verdict.broken for verdict in check.verdicts):
            earlier = self._records.final_verdicts(self._runs.earlier_turns(run, DRIFT_TURNS))
            findings += drift_findings(current, check.verdicts, earlier)
        if findings:
            self._record_findings(findings)

    def _log_change(self, check: Check) -> None:
        if check.error and check.outcome != self._last_outcome:
            logger.warning("a judge's check failed: %s", check.error)
        self._last_outcome = check.outcome


async def _write_with_retries(write: Callable[[], T]) -> T:
    """An answer has been paid for, so a busy store is waited for."""
    for _ in range(ATTEMPTS - 1):
        try:
            return await asyncio.to_thread(write)
        except StoreError:
            await asyncio.sleep(STORE_RETRY_SECONDS)
    return await asyncio.to_thread(write)
