"""The part of the metrics that one team may see."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from mastwatch.config.scope import ServiceScope
from mastwatch.metrics.labels import MAX_VALUE_CHARS, OTHER


class ScopedMetrics(Collector):
    """Collects only the series whose `service` label is in the scope. Series with no service cover all teams."""

    def __init__(self, registry: CollectorRegistry, scope: ServiceScope) -> None:
        self._registry = registry
        self._scope = scope

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            visible = copy.copy(family)
            visible.samples = [sample for sample in family.samples if self._covers(sample.labels.get("service", ""))]
            if visible.samples:
                yield visible

    def _covers(self, label: str) -> bool:
        if label in ("", OTHER):
            return False
        # A label that was cut short stands for every name that begins with it.
        return self._scope.covers(label + "*" * (len(label) >= MAX_VALUE_CHARS))
