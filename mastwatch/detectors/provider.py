"""Faults of the model's provider, and empty replies. They have no MAST mode, since no agent erred."""

from __future__ import annotations

from mastwatch import hints
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Signal

_REFUSALS = frozenset(
    {"refusal", "content_filter", "content_filtered", "safety", "prohibited_content", "blocklist", "recitation"}
    | {"guardrail_intervened"}
)
_ERRORS = {hints.RATE_LIMIT: "rate_limit", hints.REFUSAL: "refusal", hints.OUTAGE: "outage"}


class Provider(Rule):
    name = "provider"
    kinds = ("model",)

    fault: str | None = None
    streak: int = 0

    def observe(self, step: ScoredStep) -> Signal | None:
        fault = _fault(step)
        self.streak = self.streak + 1 if fault == self.fault else 1
        self.fault = fault
        # Of faults in a row, only the 1st, 2nd, 4th, 8th and so on are reported.
        if fault is None or self.streak & (self.streak - 1):
            return None
        return self.signal(step, None, fault, count=self.streak, model=step.event.model or "the model")


def _fault(step: ScoredStep) -> str | None:
    event = step.event
    if event.stop_reason and event.stop_reason.lower().rpartition(".")[2].replace("-", "_") in _REFUSALS:
        return "refusal"
    if not event.error:
        return None
    if step.content is None:
        return "outage"
    # Any other error, such as a prompt that is too long, is the caller's fault and not the provider's.
    return next((fault for hint, fault in _ERRORS.items() if step.says(hint)), None)


class EmptyReply(Rule):
    name = "empty_reply"
    kinds = ("model",)

    streak: int = 0
    first: int = 0

    def observe(self, step: ScoredStep) -> Signal | None:
        event = step.event
        self.first = self.first if self.streak else step.index
        self.streak = self.streak + 1 if event.output_size == 0 and not event.error and not _fault(step) else 0
        if not self.streak:
            return None
        # Models often have nothing to add after a tool's result, so a single empty reply is only a note.
        severity = "info" if self.streak == 1 else "warning"
        model = event.model or "the model"
        return self.signal(
            step, None, "empty_reply", severity=severity, count=self.streak, first_event=self.first, model=model
        )
