"""What the engine did since it was last asked, for a caller that stores and counts it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from mastwatch.engine.incidents.incident import Cost, Incident
from mastwatch.engine.incidents.states import Transition
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import Finding


@dataclass(slots=True)
class Changes:
    records: dict[str, RunRecord] = field(default_factory=dict)
    events: list[tuple[RunRecord, int, Event]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    new_runs: list[RunRecord] = field(default_factory=list)
    new_agents: list[tuple[RunRecord, str]] = field(default_factory=list)
    new_modes: list[tuple[RunRecord, str]] = field(default_factory=list)
    new_agent_modes: list[tuple[RunRecord, str, str]] = field(default_factory=list)
    detached: dict[str, Incident] = field(default_factory=dict)
    """The incidents of deleted runs that have changed, by the id of their page."""
    wasted: list[tuple[str, str | None, Cost]] = field(default_factory=list)
    """Each amount comes with its service and mode."""
    tool_costs: dict[tuple[str, str, str], Cost] = field(default_factory=dict)
    """By service, agent and tool: the model calls that led to it."""
    recoveries: list[tuple[RunRecord, Incident]] = field(default_factory=list)
    """The loops that ended after a nudge."""
    detector_errors: Counter[str] = field(default_factory=Counter)
    agents_dropped: int = 0

    def add_event(self, record: RunRecord, event: Event) -> None:
        """Add an event. Call this before the run's record counts it."""
        self.records[record.id] = record
        self.events.append((record, record.events, event))
        if event.kind == "tool" and record.last_call and record.last_call[0] == event.agent:
            key = record.service, event.agent, event.tool or ""
            tokens, dollars = self.tool_costs.get(key) or (0, 0.0)
            self.tool_costs[key] = Cost(tokens + record.last_call[1], dollars + record.last_call[2])


class ChangeLog:
    """Collects an engine's changes. Unless they are `tracked`, they are thrown away."""

    def __init__(self, *, tracked: bool) -> None:
        self.tracked = Changes() if tracked else None

    @property
    def changes(self) -> Changes:
        return self.tracked or Changes()

    def take(self) -> Changes:
        assert self.tracked is not None, "create the engine with track_changes=True"
        changes, self.tracked = self.tracked, Changes()
        return changes
