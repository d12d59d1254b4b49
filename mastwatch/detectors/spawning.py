"""Agents that pass their task to new agents, which do the same, while nobody works (1.5)."""

from __future__ import annotations

import msgspec

from mastwatch.bounded import keep_latest
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors import sentences
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal
from mastwatch.progress.sketch import codes_in

_AGENTS_KEPT = 64
_BRIEFS_KEPT = 32
_EVIDENCE = 6
# A result this short may be the notice that an agent has started. A step with this many new words is real work.
_NOTICE_WORDS = 40
_WORK_WORDS = 12
# A brief with at most this share of new words is taken to be the old task again.
_SAME_BRIEF = 0.75


class _Brief(msgspec.Struct, array_like=True, gc=False):
    """A step by which a sub-agent may have handed its task to a new agent."""

    depth: int
    to: str | None
    codes: set[int]
    tool: str | None
    time: float | None
    evidence: Evidence


class Spawning(Rule):
    name = "spawning"
    kinds = ("tool", "message", "handoff")

    depths: dict[str, int] = msgspec.field(default_factory=dict)
    """For each agent, how many agents in a row passed the task on to it without working."""
    briefs: list[_Brief] = msgspec.field(default_factory=list)
    chain: list[_Brief] = msgspec.field(default_factory=list)
    count: int = 0
    tool: str | None = None
    """The tool that has been seen to start an agent."""

    def stuck(self, rules: DetectionConfig) -> bool:
        return self.count >= rules.repeats

    def observe(self, step: ScoredStep) -> Signal | None:
        event, measured = step.event, step.measured
        if event.role != "assistant":
            return None
        if event.agent not in self.depths:
            self._admit(event.agent)
        if measured is None or measured.action is None:
            return None
        action, result, features, depth = measured.action, measured.result, measured.features, self.depths[event.agent]
        if depth and (features.new_result_words if result else features.new_action_words) >= _WORK_WORDS:
            self.depths[event.agent], self.count, self.chain = 1, 0, []
            return None
        starts = result.size <= _NOTICE_WORDS if result else event.to and event.to not in self.depths
        # The first agent of a run has been handed nothing, and so has nothing to pass on.
        if not (depth and starts) or event.error or action.size <= 3 or features.new_action_share > _SAME_BRIEF:
            return None
        codes = action.words | action.values | (result.words | result.values if result else set())
        brief = _Brief(
            depth,
            event.to,
            set() if event.fingerprint and features.new_result_values > 0 else codes,
            event.tool,
            step.time,
            step.evidence(),
        )
        self.briefs = [*self.briefs[1 - _BRIEFS_KEPT :], brief]
        # It is normal for a lead's helpers to start helpers of their own, so only deeper levels count.
        if depth < 2 or event.tool != self.tool or any(each.evidence.agent == event.agent for each in self.chain):
            return None
        self.count += 1
        self.chain.append(brief)
        if len(self.chain) > _EVIDENCE:
            del self.chain[_EVIDENCE // 2]
        return self._signal(step) if self.stuck(step.rules) and not step.paged else None

    def _admit(self, agent: str) -> None:
        codes = codes_in(agent) if self.briefs else set()
        named = (each for each in self.briefs if each.to == agent or (codes and codes <= each.codes))
        # A fingerprint hides whom a brief names, so new agents are matched with briefs in order.
        parent = next(named, None) or next((each for each in self.briefs if not (each.codes or each.to)), None)
        keep_latest(self.depths, agent, parent.depth + 1 if parent else min(len(self.depths), 1), _AGENTS_KEPT)
        if parent:
            self.briefs.remove(parent)
            self.tool, self.chain = parent.tool, self.chain or [parent]

    def _signal(self, step: ScoredStep) -> Signal:
        first, tool = self.chain[0], self.tool
        facts = {
            "severity": "page",
            "agents": sentences.named(brief.evidence.agent for brief in self.chain),
            "evidence": [brief.evidence for brief in self.chain],
            "tool": tool,
            "cycle": [f"each agent: {tool}" if tool else "each agent -> a new agent"],
            "count": self.count + 1,
            "first_event": first.evidence.event,
            "since": first.time,
            "seconds": None if first.time is None or step.time is None else step.time - first.time,
        }
        return sentences.worded(self.name, "1.5", "spawn_chain", facts)
