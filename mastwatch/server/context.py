"""The parts that every component of one service process shares."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mastwatch.alerts.alert import Alert, alert_for
from mastwatch.alerts.notifier import Notifier
from mastwatch.config import Settings
from mastwatch.config.detection import DetectionConfig
from mastwatch.engine.incidents.states import Transition
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding
from mastwatch.metrics.registry import Metrics
from mastwatch.metrics.usage import UsageMetrics
from mastwatch.server.health import Health
from mastwatch.store import Store

Listener = Callable[[Sequence[RunRecord], Sequence[Finding]], None]


@dataclass
class Context:
    settings: Settings
    store: Store
    metrics: Metrics
    usage: UsageMetrics
    notifier: Notifier
    health: Health
    detection: DetectionConfig
    """Replaced on a reload, unlike `settings.detection`."""
    listeners: list[Listener] = field(default_factory=list)
    """Told of the runs that changed and the new findings, after each commit. They must not block."""
    clock: Callable[[], float] = time.time

    @classmethod
    def build(cls, settings: Settings, store: Store) -> Context:
        metrics = Metrics(settings.limits.label_values)
        usage = UsageMetrics(metrics, settings.limits.label_values)
        notifier, health = Notifier(settings, store, metrics), Health(metrics, settings.self_check_seconds)
        return cls(settings, store, metrics, usage, notifier, health, settings.detection)

    @property
    def base_url(self) -> str:
        return self.settings.base_url

    def alerts_for(self, transitions: Iterable[Transition], *, reminder: bool = False) -> list[Alert]:
        trace_url = self.settings.trace_url
        return [alert_for(change, self.base_url, trace_url=trace_url, reminder=reminder) for change in transitions]
