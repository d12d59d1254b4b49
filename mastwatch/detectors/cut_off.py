"""A model's replies that keep hitting the output limit, with no progress between them (1.3)."""

from __future__ import annotations

import msgspec

from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors import sentences
from mastwatch.detectors.step import Rule, ScoredStep, add_evidence
from mastwatch.findings import Evidence, Signal

# The providers' names for a reply that ended at the output limit.
_STOP_REASONS = frozenset({"length", "max_tokens", "max_output_tokens"})


class CutOff(Rule):
    """Its findings are signed `loop`, and switched off with it."""

    name = "loop"
    kinds = ("model", "tool", "message", "handoff")

    count: int = 0
    since: float | None = None
    evidence: list[Evidence] = msgspec.field(default_factory=list)
    tokens: int = 0
    dollars: float | None = None

    def stuck(self, rules: DetectionConfig) -> bool:
        return self.count > (rules.repeats - 1) / 2

    def observe(self, step: ScoredStep) -> Signal | None:
        event = step.event
        if step.kind != "model":
            if self.count and step.progress and not event.error:
                self.count, self.evidence, self.tokens, self.dollars = 0, [], 0, None
            return None
        # Some SDKs report an enum member, such as "FinishReason.MAX_TOKENS".
        if not event.stop_reason or event.stop_reason.lower().rpartition(".")[2] not in _STOP_REASONS:
            return None
        was_stuck = self.stuck(step.rules)
        self._count(step)
        if step.paged or not self.stuck(step.rules):
            return None
        if self.count > step.rules.repeats * step.patience:
            return self._signal(step, "page")
        return None if was_stuck else self._signal(step, "warning")

    def _count(self, step: ScoredStep) -> None:
        event = step.event
        if not self.count:
            self.since = step.time
        step.fruitless = True
        self.count += 1
        self.tokens += event.input_tokens + event.output_tokens
        if event.dollars is not None:
            self.dollars = (self.dollars or 0.0) + event.dollars
        add_evidence(self.evidence, step.evidence())

    def _signal(self, step: ScoredStep, severity: str) -> Signal:
        agents = sentences.named(each.agent for each in self.evidence)
        facts = {
            "severity": severity,
            "agents": agents,
            "evidence": list(self.evidence),
            "cycle": agents,
            "count": self.count,
            "first_event": self.evidence[0].event,
            "since": self.since,
            "seconds": None if self.since is None or step.time is None else max(step.time - self.since, 0.0),
            "tokens_wasted": self.tokens,
            "dollars_wasted": self.dollars,
        }
        return sentences.worded(self.name, "1.3", "cut_off", facts)
