"""The second opinion's Prometheus metrics. Their names and labels are public."""

from __future__ import annotations

from typing import Literal, get_args

from prometheus_client import Counter

from mastwatch.engine.opinions.messages import Reason, Verdict
from mastwatch.judge.check import Check
from mastwatch.judge.costs import MICROS_PER_DOLLAR
from mastwatch.judge.failures import Failure
from mastwatch.metrics.registry import Metrics

OpinionSkip = Literal["budget", "queue_full", "too_late", "shutdown"]


class SecondOpinionMetrics:
    def __init__(self, metrics: Metrics, agents_dollars: Counter) -> None:
        counter, gauge = metrics.counter, metrics.gauge
        self.skips = counter("second_opinion_skips", "Checks that were due and not made.", reason=get_args(OpinionSkip))
        self.queued = gauge("second_opinion_queued_checks", "Checks waiting for their turn.")
        self._checks = counter(
            "second_opinion_checks",
            "Checks that the model answered.",
            reason=get_args(Reason),
            verdict=get_args(Verdict),
        )
        self._failures = counter("second_opinion_failures", "Checks that gave no answer.", cause=get_args(Failure))
        self._spend = counter("second_opinion_spend_dollars", "What the checks cost, at the configured prices.")
        share = gauge(
            "second_opinion_spend_ratio",
            "What the checks cost, over what the agents' priced model calls cost, since this process started.",
        )
        share.set_function(lambda: _total(self._spend) / (_total(agents_dollars) or float("nan")))

    def count(self, check: Check) -> None:
        self._spend.inc(check.micros / MICROS_PER_DOLLAR)
        if check.opinion:
            self._checks.labels(check.opinion.request.reason, check.opinion.verdict).inc()
        else:
            self._failures.labels(check.outcome).inc()


def _total(counter: Counter) -> float:
    samples = (sample for family in counter.collect() for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name.endswith("_total"))
