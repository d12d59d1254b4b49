"""The Prometheus metrics. Their names and labels are public.

Known label combinations are created at zero, because a counter that first appears at 1 shows no increase.
"""

from __future__ import annotations

import collections
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily

from mastwatch.bounded import Table
from mastwatch.conventions import VERSION
from mastwatch.engine import Engine
from mastwatch.engine.changes import Changes
from mastwatch.engine.incidents.incident import BUDGET
from mastwatch.findings import SEVERITIES, Finding
from mastwatch.ingest.otlp import BLIND_SPOTS
from mastwatch.metrics.labels import LabelCap, Values
from mastwatch.taxonomy import MODES

NO_MODE = "none"
MODE_LABELS = (*MODES, NO_MODE)
CALL_OUTCOMES = ("ok", "error")
SPAN_OUTCOMES = ("accepted", "ignored", "rejected")
REQUEST_OUTCOMES = (
    "ok",
    "bad_request",
    "too_large",
    "unsupported",
    "unauthorized",
    "forbidden",
    "overloaded",
    "unavailable",
)
DROP_REASONS = (
    *("live_runs", "pending_deliveries", "unreadable", "fleet_memory"),
    *("agents_per_run", "label_values", "deleted_run"),
)
PROVIDER_FAULTS = ("refusal", "rate_limit", "outage")
MAX_RECENT_PAGES = 10_000
LATENCY_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)


class Metrics:
    def __init__(self, label_values: int = 100) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.engines: dict[str, Engine] = {}
        """By partition: the engines that this process runs now."""
        self.recent_pages: Table[str, Finding] = Table(MAX_RECENT_PAGES, seconds=0)
        """The findings whose alerts began to fire within the table's `seconds`, by finding id."""
        self.registry.register(self)  # type: ignore[arg-type,unused-ignore]
        self._register_service_metrics()
        self.services = self.cap(label_values, "service")
        self._releases = self.cap(label_values, "service", "release")
        self._agents = self.cap(label_values, "service", "agent")
        self._tools = self.cap(label_values, "service", "tool")
        self._detectors = self.cap(label_values, "detector")
        self._register_run_metrics()

    def cap(self, limit: int, *names: str) -> LabelCap:
        return LabelCap(names, limit, self.dropped.labels("label_values").inc)

    def counter(self, name: str, meaning: str, cap: LabelCap | None = None, /, **labels: Iterable[str]) -> Counter:
        """Register `mastwatch_{name}_total`, at zero for each combination of the label values given.

        With a `cap`, its labels come first, and this is done for each combination that it admits.
        """
        counter = Counter(f"mastwatch_{name}", meaning, [*(cap.names if cap else ()), *labels], registry=self.registry)
        known = list(product(*labels.values()))
        if cap:
            cap.cover(counter, lambda _: known)
        elif labels:
            for values in known:
                counter.labels(*values)
        return counter

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"mastwatch_{name}", meaning, labels, registry=self.registry)

    def totals(self, name: str) -> dict[str, int]:
        """Return a counter by the value of its last label, added up over any others."""
        totals: dict[str, int] = {}
        for family in self.registry.restricted_registry([name]).collect():
            for sample in family.samples:
                *_, value = sample.labels.values()
                totals[value] = totals.get(value, 0) + int(sample.value)
        return totals

    def _register_run_metrics(self) -> None:
        counter, services, releases, agents = self.counter, self.services, self._releases, self._agents
        categories = dict.fromkeys(mode.category for mode in MODES.values())
        self._runs = counter("runs", "Runs seen.", releases)
        self._affected = counter("runs_affected", "Runs in which a rule found the mode.", releases, mode=MODES)
        self._failing = counter("runs_failing", "Runs in which a rule found any mode.", releases)
        self._category = counter(
            "category_runs_affected", "Runs with a mode of the category.", releases, category=categories
        )
        self._agent_runs = counter("agent_runs", "Runs that the agent took part in.", agents)
        self._agent_affected = counter(
            "agent_runs_affected", "Runs in which a rule found the mode in the agent.", agents, mode=MODES
        )
        self._findings = counter(
            "findings", "Findings, the judge's included.", services, mode=MODE_LABELS, severity=SEVERITIES
        )
        self._detector_findings = counter(
            "detector_findings", "Findings, by detector.", self._detectors, severity=SEVERITIES
        )
        self._provider = counter(
            "provider_faults", "Findings that blame a model provider.", services, kind=PROVIDER_FAULTS
        )
        self._model_calls = counter("model_calls", "Model calls.", services, outcome=CALL_OUTCOMES)
        self._tool_calls = counter("tool_calls", "Tool calls.", services, outcome=CALL_OUTCOMES)
        self._tokens = counter("tokens", "Tokens that the agents used.", services, direction=("input", "output"))
        self._wasted = counter("tokens_wasted", "Tokens spent without progress.", services, mode=MODE_LABELS)
        self._pages = counter("pages", "Alerts that began to fire.", services)

    def _register_service_metrics(self) -> None:
        self.requests = self.counter(
            "ingest_requests", "OTLP requests.", transport=("http", "grpc"), outcome=REQUEST_OUTCOMES
        )
        self.spans = self.counter("spans", "Spans and log records received.", outcome=SPAN_OUTCOMES)
        self.events = self.counter("events", "Events analysed.")
        self.duplicates = self.counter("duplicate_events", "Duplicate events, which were skipped.")
        self.blind_spots = self.counter("blind_spots", "Gaps in telemetry that hide part of a run.", kind=BLIND_SPOTS)
        self.dropped = self.counter("dropped", "Items dropped at a limit.", reason=DROP_REASONS)
        self.errors = self.counter("errors", "The service's own failures.", cause=("store", "internal", "detector"))
        self.deliveries = self.counter("deliveries", "Attempts to deliver an alert.", target=(), outcome=())
        self.retention = self.counter("retention_deleted", "Events and runs deleted.", limit=("age", "size"))
        self.pending_deliveries = self.gauge("pending_deliveries", "Alerts waiting to be delivered.", "target")
        self.backlog = self.gauge("backlog_spans", "Spans acknowledged and not yet analysed.")
        self.store_bytes = self.gauge("store_bytes", "Space that the store uses.")
        self.config_ok = self.gauge("config_reload_ok", "1 unless the config file was refused at the last reload.")
        self.config_ok.set(1)
        self.gauge("build_info", "Always 1.", "version").labels(VERSION).set(1)
        self.latency = Histogram(
            "mastwatch_analysis_delay_seconds",
            "From a request's arrival until its spans have been read.",
            buckets=LATENCY_BUCKETS,
            registry=self.registry,
        )

    def declare_release(self, service: str, release: str) -> None:
        self.services(service)
        self._releases(service, release)

    def declare_target(self, target: str) -> None:
        self.pending_deliveries.labels(target)
        for outcome in ("delivered", "partial", "failed", "dropped"):
            self.deliveries.labels(target, outcome)

    def count_blind_spots(self, counts: collections.Counter[str]) -> None:
        for kind, count in counts.items():
            self.blind_spots.labels(kind).inc(count)

    def count_findings(self, findings: Sequence[Finding]) -> None:
        for finding in findings:
            service = self.services(finding.service)
            self._findings.labels(*service, mode_label(finding.mode), finding.severity).inc()
            self._detector_findings.labels(*self._detectors(finding.detector), finding.severity).inc()
            if finding.detector == "provider" and finding.pattern in PROVIDER_FAULTS:
                self._provider.labels(*service, finding.pattern).inc()

    def count_changes(self, changes: Changes) -> None:
        """Count everything except findings. Call this after the changes are stored."""
        self.events.inc(len(changes.events))
        self.errors.labels("detector").inc(changes.detector_errors.total())
        self.dropped.labels("agents_per_run").inc(changes.agents_dropped)
        for service in {run.service for run in changes.new_runs}:
            self.services(service)
        self._count_calls(changes)
        _add(self._runs, self._releases, ((run.service, run.release) for run in changes.new_runs))
        _add(self._agent_runs, self._agents, ((run.service, agent) for run, agent in changes.new_agents))
        for run, mode in changes.new_modes:
            release = self._releases(run.service, run.release)
            modes = [known for known in run.affected if known in MODES]
            if mode not in MODES:
                continue
            self._affected.labels(*release, mode).inc()
            earlier = modes[: modes.index(mode)]
            if not earlier:
                self._failing.labels(*release).inc()
            if all(MODES[other].category != MODES[mode].category for other in earlier):
                self._category.labels(*release, MODES[mode].category).inc()
        for run, agent, mode in changes.new_agent_modes:
            if mode in MODES:
                self._agent_affected.labels(*self._agents(run.service, agent), mode).inc()
        for service, wasting_mode, cost in changes.wasted:
            if cost.tokens:
                self._wasted.labels(*self.services(service), mode_label(wasting_mode)).inc(cost.tokens)
        firing = ((change.page.service,) for change in changes.transitions if change.resolution is None)
        _add(self._pages, self.services, firing)
        for change in changes.transitions:
            if change.resolution is None:
                self.recent_pages.put(change.page.id, change.page, time.monotonic())
            elif change.resolution in ("silenced", "deleted"):
                self.recent_pages.pop(change.page.id)

    def _count_calls(self, changes: Changes) -> None:
        sums: collections.Counter[tuple[Counter, str, str]] = collections.Counter()
        for run, _, event in changes.events:
            if event.kind == "tool":
                sums[self._tool_calls, run.service, CALL_OUTCOMES[event.error]] += 1
            elif event.kind == "model":
                sums[self._model_calls, run.service, CALL_OUTCOMES[event.error]] += 1
                sums[self._tokens, run.service, "input"] += max(0, event.input_tokens)
                sums[self._tokens, run.service, "output"] += max(0, event.output_tokens)
        for (counter, service, kind), amount in sums.items():
            counter.labels(*self.services(service), kind).inc(amount)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Read the gauges from the engines, so that a run is counted only where it is watched now."""
        engines = list(self.engines.values())
        live = sum(len(engine.runs) for engine in engines)
        yield GaugeMetricFamily("mastwatch_live_runs", "Runs that are being watched.", live)
        looping = GaugeMetricFamily(
            "mastwatch_looping_runs", "Runs that are looping now.", labels=["service", "tool", "muted"]
        )
        active = [(page, incident.state) for engine in engines for _, incident, page in engine.incidents.active()]
        # A run may have several incidents at once, and counts once under each set of labels.
        stuck = {
            (page.run_id, *self._tools(page.service, page.tool or ""), "false" if state == "firing" else "true")
            for page, state in active
            if page.detector != BUDGET
        }
        counts = collections.Counter(values[1:] for values in stuck)
        for values, count in (dict.fromkeys([("", "", "false")], 0) | counts).items():
            looping.add_metric(values, count)
        yield looping
        yield self._firing_pages([page for page, state in active if state == "firing"])

    def _firing_pages(self, firing: Sequence[Finding]) -> GaugeMetricFamily:
        """A loop can begin and end between two scrapes, so its alert is reported for long enough to fire a rule."""
        oldest = time.monotonic() - self.recent_pages.seconds
        recent = [page for _, (began, page) in self.recent_pages.dump() if began > oldest]
        runs = {(page.run_id, *_page_labels(page)) for page in (*recent, *firing)}
        counts = collections.Counter((*self._tools(service, tool), cause) for _, service, tool, cause in runs)
        family = GaugeMetricFamily(
            "mastwatch_firing_pages",
            "Runs with an alert that is firing, or that began within `alerts.hold_seconds`.",
            labels=["service", "tool", "cause"],
        )
        for values, count in ({("", "", cause): 0 for cause in ("loop", "budget")} | counts).items():
            family.add_metric(values, count)
        return family


def _page_labels(page: Finding) -> Values:
    return page.service, page.tool or "", "budget" if page.detector == BUDGET else "loop"


def mode_label(mode: str | None) -> str:
    return mode if mode in MODES else NO_MODE


def _add(counter: Counter, cap: LabelCap, occurrences: Iterable[Values]) -> None:
    for values, count in collections.Counter(occurrences).items():
        counter.labels(*cap(*values)).inc(count)
