"""Two agents that each keep waiting for the other (1.5).

The loop detector takes such waits for polling, and would allow them `max_wait_seconds`.
"""

from __future__ import annotations

import msgspec

from mastwatch.bounded import keep_latest
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors import sentences
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal
from mastwatch.progress.sketch import codes_in

_AGENTS_KEPT = 16


class _Wait(msgspec.Struct, gc=False):
    """The call that an agent keeps making while a wait rule applies."""

    tool: str | None
    since: float | None
    first: Evidence
    latest: Evidence
    count: int = 0

    def names(self, agent: str) -> bool:
        """Whether the call's arguments, or its result, name this agent."""
        return bool(name := codes_in(agent)) and name <= codes_in(self.latest.excerpt)


class Deadlock(Rule):
    """Its findings are signed `loop`, and switched off with it."""

    name = "loop"
    kinds = ("tool",)

    waits: dict[str, _Wait] = msgspec.field(default_factory=dict)
    """By agent."""

    def stuck(self, rules: DetectionConfig) -> bool:
        return any(self._partner_of(agent, rules.repeats) for agent in self.waits)

    def observe(self, step: ScoredStep) -> Signal | None:
        agent = step.event.agent
        if not step.waiting:
            if step.progress and self.waits:
                self.waits.pop(agent, None)
            return None
        evidence, wait = step.evidence(), self.waits.get(agent)
        if wait is None or wait.tool != step.event.tool:
            wait = _Wait(step.event.tool, step.time, evidence, evidence)
        wait.latest, wait.count = evidence, wait.count + 1
        keep_latest(self.waits, agent, wait, _AGENTS_KEPT)
        if step.paged or not (partner := self._partner_of(agent, step.rules.repeats * step.patience)):
            return None
        return self._signal(step, {agent: wait, partner: self.waits[partner]})

    def _partner_of(self, agent: str, needed: float) -> str | None:
        """Return the agent that this one waits for and that waits for this one, if both have for `needed` rounds."""
        long_waits = {name: wait for name, wait in self.waits.items() if wait.count >= needed}
        own = long_waits.pop(agent, None)
        return next((name for name, wait in long_waits.items() if own and own.names(name) and wait.names(agent)), None)

    def _signal(self, step: ScoredStep, waits: dict[str, _Wait]) -> Signal:
        earliest = min(waits.values(), key=lambda wait: wait.first.event)
        facts = {
            "severity": "page",
            "agents": sorted(waits),
            "evidence": sorted(
                {e for wait in waits.values() for e in (wait.first, wait.latest)}, key=lambda e: e.event
            ),
            "tool": step.event.tool,
            "cycle": [f"{agent}: {wait.tool}" for agent, wait in sorted(waits.items())],
            "count": sum(wait.count for wait in waits.values() if wait.tool == step.event.tool),
            "first_event": earliest.first.event,
            "since": earliest.since,
            "seconds": None if earliest.since is None or step.time is None else max(step.time - earliest.since, 0.0),
        }
        return sentences.worded(self.name, "1.5", "deadlock", facts)
