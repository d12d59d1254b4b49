"""Judge live runs for the 14 failure modes."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mastwatch.config import Settings
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding
from mastwatch.judge.background import BUDGET_REFRESH_SECONDS, CheckThread, write_with_retries
from mastwatch.judge.backoff import ATTEMPTS
from mastwatch.judge.budget import DailyBudget, ReportedBudget
from mastwatch.judge.case import DETECTOR, Case
from mastwatch.judge.check import Check, Skip
from mastwatch.judge.checker import Checker, most_parts
from mastwatch.judge.conclusions import DRIFT_TURNS, drift_findings, new_findings
from mastwatch.judge.costs import MICROS_PER_DOLLAR
from mastwatch.judge.examples import examples_for
from mastwatch.judge.history import is_within_cap, modes_found, sample_answers
from mastwatch.judge.metrics import JudgeMetrics
from mastwatch.judge.opinion.queue import KEPT_FOR_COSTLY
from mastwatch.judge.records import JudgeRecords, StoredCheck
from mastwatch.judge.schedule import Job, Schedule, is_sampled
from mastwatch.judge.stored_runs import StoredRuns, is_over
from mastwatch.metrics.registry import Metrics
from mastwatch.store import Store, StoreError

logger = logging.getLogger("mastwatch")

# Findings from these detectors trigger no check. The judge must not trigger itself, and a provider's outage is no fault
# of the agents and would send every run to the judge at once.
_NO_TRIGGER = (DETECTOR, "provider")
# Many runs can fail at once. Explaining them must leave this share of the daily budget for the random sample.
KEPT_FOR_SAMPLE = 0.5


class Judging(CheckThread[Job]):
    def __init__(
        self,
        settings: Settings,
        store: Store,
        budget: ReportedBudget,
        metrics: Metrics,
        record_findings: Callable[[Sequence[Finding]], object],
    ) -> None:
        config = settings.judge
        super().__init__("judge", config, budget, metrics)
        self._record_findings = record_findings
        self._store = store
        self._runs = StoredRuns(store)
        self._records = JudgeRecords(store)
        # The judge leaves part of the budget for the second opinion, because alerts depend on that.
        own_dollars = config.daily_dollars * (1 - KEPT_FOR_COSTLY if settings.second_opinion else 1)
        self._checker = Checker(config, self._backend, DailyBudget(store, own_dollars))
        self._metrics = JudgeMetrics(metrics, settings.limits.label_values, config)
        self._schedule = Schedule(config, settings.limits.live_runs, self._metrics.skips.labels("queue_full").inc)
        self._metrics.queued.set_function(self._schedule.__len__)
        self._no_budget_until = 0.0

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

    def _take(self, now: float) -> Job | None:
        return self._schedule.take(now)

    def _finish(self, job: Job, again: bool) -> None:
        self._schedule.finish(job, again and job.attempt < ATTEMPTS)

    def _count(self, job: Job, check: Check) -> None:
        self._metrics.count_check(job.trigger, check)

    def _count_abandoned(self, under_way: int) -> None:
        self._metrics.skips.labels("shutdown").inc(under_way + len(self._schedule))

    async def _do(self, job: Job) -> bool:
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
        await self._note(check)
        try:
            await self._keep(job, run, case, check, found)
        except StoreError as error:
            logger.error("a check of run %s was made and could not be stored: %s", run.id, error)
            self._errors.labels("store").inc()
        self._count(job, check)
        return check.met_outage

    async def _without_money(self, job: Job) -> Skip | None:
        # A skip takes almost no time, so without this pause a spent budget would make the judge read runs nonstop.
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
            await write_with_retries(partial(self._report, run, case, check))
        answers = sample_answers(job, check, found)
        if await write_with_retries(partial(self._records.save, run, stored, answers)):
            self._metrics.count_sample(run, answers)

    def _report(self, run: RunRecord, case: Case, check: Check) -> None:
        # During the model call, the run may have ended, raised an alert or been deleted.
        if (current := self._runs.refresh(case)) is None:
            return
        findings = new_findings(current, check.verdicts, self._config)
        if any(verdict.broken for verdict in check.verdicts):
            earlier = self._records.final_verdicts(self._runs.earlier_turns(run, DRIFT_TURNS))
            findings += drift_findings(current, check.verdicts, earlier)
        if findings:
            self._record_findings(findings)
