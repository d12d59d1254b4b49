"""The judge's Prometheus metrics. Their names and labels are public."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from itertools import product
from typing import get_args

from mastwatch.config.judge import JudgeConfig
from mastwatch.engine.record import RunRecord
from mastwatch.judge.answer import Answer, Dropped
from mastwatch.judge.check import Check, Skip
from mastwatch.judge.costs import MICROS_PER_DOLLAR, TokenCounts
from mastwatch.judge.failures import Failure
from mastwatch.judge.schedule import TRIGGERS, Trigger
from mastwatch.metrics.registry import Metrics
from mastwatch.taxonomy import MODES


class JudgeMetrics:
    def __init__(self, metrics: Metrics, label_values: int, config: JudgeConfig | None = None) -> None:
        counter = metrics.counter
        self.skips = counter("judge_skips", "Checks that were due and not made.", reason=get_args(Skip))
        self.queued = metrics.gauge("judge_queued_checks", "Checks waiting for their turn.")
        self._checks = counter("judge_checks", "Checks made.", trigger=TRIGGERS, outcome=("ok", *get_args(Failure)))
        self._tokens = counter("judge_tokens", "Tokens that the judge used.", kind=asdict(TokenCounts()))
        self._spend = counter("judge_spend_dollars", "What the judge spent, at the configured prices.")
        self._dropped = counter("judge_dropped_verdicts", "Yeses that were not accepted.", reason=get_args(Dropped))
        releases = self._releases = metrics.cap(label_values, "service", "release")
        self._sampled = counter("judge_sampled_runs", "Sampled runs judged to their end.", releases)
        self._by_answer = {
            "yes": counter("judge_sampled_runs_affected", "Sampled runs that show the mode.", releases, mode=MODES),
            "unknown": counter(
                "judge_sampled_runs_unknown", "Sampled runs that may or may not show it.", releases, mode=MODES
            ),
        }
        self._questions = counter(
            "judge_sampled_answers",
            "Sampled runs by their answer to one of your own questions.",
            releases,
            question=(),
            answer=(),
        )
        questions_for = (config or JudgeConfig()).questions_for
        releases.cover(self._questions, lambda release: product(questions_for(release[0]), get_args(Answer)))

    def expect(self, run: RunRecord) -> None:
        """Create a sampled run's series before its verdicts come, so that the first shows as an increase."""
        self._releases(run.service, run.release)

    def count_check(self, trigger: Trigger, check: Check) -> None:
        self._checks.labels(trigger, check.outcome).inc()
        self._spend.inc(check.micros / MICROS_PER_DOLLAR)
        for usage in check.usage:
            for kind, tokens in asdict(usage).items():
                self._tokens.labels(kind).inc(tokens)
        for verdict in check.verdicts:
            if verdict.dropped:
                self._dropped.labels(verdict.dropped).inc()

    def count_sample(self, run: RunRecord, answers: Mapping[str, Answer]) -> None:
        release = self._releases(run.service, run.release)
        self._sampled.labels(*release).inc()
        for mode, answer in answers.items():
            if mode not in MODES:
                self._questions.labels(*release, mode, answer).inc()
            elif answer != "no":
                self._by_answer[answer].labels(*release, mode).inc()
