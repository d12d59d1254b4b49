"""The parts that every component of one service process shares."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import sqlalchemy as sa
from prometheus_client.registry import Collector

from mastwatch.alerts.alert import Alert, alert_for
from mastwatch.alerts.notifier import Notifier
from mastwatch.config import Settings
from mastwatch.config.detection import DetectionConfig
from mastwatch.config.scope import ServiceScope
from mastwatch.engine.incidents.states import Transition
from mastwatch.engine.opinions.messages import Request
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding
from mastwatch.ingest.old_clients import OldClients
from mastwatch.ingest.senders import Senders
from mastwatch.metrics.registry import Metrics
from mastwatch.metrics.scoped import ScopedMetrics
from mastwatch.metrics.usage import UsageMetrics
from mastwatch.privacy.redact import Redactor
from mastwatch.server.access.caller import ANONYMOUS, Caller
from mastwatch.server.access.identity import TokenRegistry
from mastwatch.server.health import Health
from mastwatch.store import Store, audit

Listener = Callable[[Sequence[RunRecord], Sequence[Finding]], None]


@dataclass
class Context:
    settings: Settings
    store: Store
    metrics: Metrics
    usage: UsageMetrics
    notifier: Notifier
    health: Health
    tokens: TokenRegistry
    detection: DetectionConfig
    """The current detection settings. Unlike `settings.detection`, this is replaced on a reload."""
    senders: Senders
    old_clients: OldClients = field(default_factory=OldClients)
    listeners: list[Listener] = field(default_factory=list)
    """Called after each commit with the runs that changed and the new findings. They must not block."""
    request_opinions: Callable[[Sequence[Request]], None] = lambda _: None
    """Takes the requests for a second opinion, after the commit that stored their events. It must not block."""
    clock: Callable[[], float] = time.time
    caller: Caller = ANONYMOUS
    """Who sent the request, in the context that a route receives."""

    @classmethod
    def build(cls, settings: Settings, store: Store) -> Context:
        metrics = Metrics(settings.limits.label_values)
        usage = UsageMetrics(metrics, settings.limits.label_values)
        notifier, health = Notifier(settings, store, metrics), Health(metrics, settings.self_check_seconds)
        tokens, senders = TokenRegistry(settings, store), Senders(Redactor(settings.privacy.redact))
        return cls(settings, store, metrics, usage, notifier, health, tokens, settings.detection, senders)

    def for_caller(self, caller: Caller, scope: ServiceScope) -> Context:
        """Return the context for one request. Its store holds only the scope's services."""
        return replace(self, caller=caller, store=self.store.within(scope))

    @property
    def scope(self) -> ServiceScope:
        return self.store.scope

    @property
    def visible_metrics(self) -> Collector:
        registry = self.metrics.registry
        return registry if self.scope.is_everything else ScopedMetrics(registry, self.scope)

    def visible_totals(self, counter: str) -> dict[str, int]:
        """Return a process-wide counter. It covers every team's traffic, so a scoped caller gets nothing."""
        return self.metrics.totals(counter) if self.scope.is_everything else {}

    def audit(
        self, connection: sa.Connection, action: str, subject: str, services: Iterable[str], detail: str = ""
    ) -> None:
        """Record the caller's change, in the transaction that makes it."""
        audit.record(connection, self.caller.actor, action, subject, services, detail, self.clock())

    @property
    def base_url(self) -> str:
        return self.settings.base_url

    def alerts_for(self, transitions: Iterable[Transition], *, reminder: bool = False) -> list[Alert]:
        trace_url = self.settings.trace_url
        return [alert_for(change, self.base_url, trace_url=trace_url, reminder=reminder) for change in transitions]
