"""Metrics of money, of stops and nudges, and of calls by model, agent and tool. Their names and labels are public."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from mastwatch.engine.changes import Changes
from mastwatch.engine.record import is_unpriced
from mastwatch.events import Event
from mastwatch.metrics.labels import Values
from mastwatch.metrics.registry import CALL_OUTCOMES, MODE_LABELS, Metrics, mode_label

ACTORS = ("guard", "operator")
TOKEN_KINDS = ("input", "output", "cache_read", "cache_write", "reasoning")


class UsageMetrics:
    def __init__(self, metrics: Metrics, label_values: int) -> None:
        counter = metrics.counter
        services = self._services = metrics.services
        self.dollars = counter("dollars", "What the agents' model calls cost, where the price is known.", services)
        self._wasted = counter("dollars_wasted", "Dollars spent without progress.", services, mode=MODE_LABELS)
        self._stops = counter("stops", "Runs that were stopped.", services, by=ACTORS)
        self._nudges = counter("nudges", "The guard's nudges and operators' notes.", services, by=ACTORS)
        self._recoveries = counter("nudge_recoveries", "Loops that ended after a nudge.", services)
        self._saved = counter("dollars_saved", "Estimated cost avoided by nudges that ended a loop.", services)

        models = self._models = metrics.cap(label_values, "service", "agent", "model")
        self._calls = counter("usage_model_calls", "Model calls, by agent and model.", models, outcome=CALL_OUTCOMES)
        self._tokens = counter(
            "usage_tokens", "Tokens. Cached ones are part of input, and reasoning of output.", models, kind=TOKEN_KINDS
        )
        self._cost = counter("usage_dollars", "Dollars, by agent and model.", models)
        self._unpriced = counter("usage_unpriced_calls", "Model calls whose price or tokens are unknown.", models)

        tools = self._tools = metrics.cap(label_values, "service", "agent", "tool")
        self._tool_calls = counter("usage_tool_calls", "Tool calls, by agent and tool.", tools, outcome=CALL_OUTCOMES)
        self._tool_tokens = counter("usage_tool_tokens", "Tokens of the model calls that led to the tool.", tools)
        self._tool_cost = counter("usage_tool_dollars", "Dollars of the model calls that led to the tool.", tools)

    def count(self, changes: Changes) -> None:
        """Count the changes, once they are stored."""
        calls: dict[Values, list[Event]] = collections.defaultdict(list)
        tool_calls: collections.Counter[tuple[str, str, str, bool]] = collections.Counter()
        for run, _, event in changes.events:
            kind = event.kind
            if kind == "tool":
                tool_calls[run.service, event.agent, event.tool or "", event.error] += 1
            elif kind == "model" or event.dollars is not None:
                calls[run.service, event.agent, event.model or ""].append(event)
            elif kind == "nudge":
                self._nudges.labels(*self._services(run.service), "operator" if event.role == "user" else "guard").inc()
            elif kind == "run_end" and event.stopped_by:
                self._stops.labels(*self._services(run.service), event.stopped_by).inc()
        for values, events in calls.items():
            self._count_model_calls(values, events)
        for (service, agent, tool, failed), count in tool_calls.items():
            self._tool_calls.labels(*self._tools(service, agent, tool), CALL_OUTCOMES[failed]).inc(count)
        for values, (tokens, dollars) in changes.tool_costs.items():
            capped = self._tools(*values)
            self._tool_tokens.labels(*capped).inc(max(0, tokens))
            self._tool_cost.labels(*capped).inc(max(0.0, dollars))
        for service, mode, cost in changes.wasted:
            if cost.dollars:
                self._wasted.labels(*self._services(service), mode_label(mode)).inc(cost.dollars)
        for run, incident in changes.recoveries:
            self._recoveries.labels(*self._services(run.service)).inc()
            self._saved.labels(*self._services(run.service)).inc(incident.dollars_saved or 0.0)

    def _count_model_calls(self, values: Values, events: Sequence[Event]) -> None:
        capped = self._models(*values)
        failed = sum(event.error for event in events)
        self._calls.labels(*capped, "ok").inc(len(events) - failed)
        self._calls.labels(*capped, "error").inc(failed)
        self._unpriced.labels(*capped).inc(sum(map(is_unpriced, events)))
        for kind in TOKEN_KINDS:
            field = f"{kind}_tokens"
            self._tokens.labels(*capped, kind).inc(max(0, sum(getattr(event, field) for event in events)))
        dollars = max(0.0, sum(event.dollars or 0.0 for event in events))
        self._cost.labels(*capped).inc(dollars)
        self.dollars.labels(*self._services(values[0])).inc(dollars)
