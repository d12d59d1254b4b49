"""A run that ends on an error that nobody handled, or on a handoff that nobody took up (3.1)."""

from __future__ import annotations

from mastwatch import hints
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal


class EarlyEnd(Rule):
    name = "early_end"
    kinds = ("tool", "message", "handoff", "model", "pause", "run_end")

    loose_end: Evidence | None = None
    receiver: str | None = None
    failed_tool: str | None = None
    excused: bool = False
    """The run may end here through no fault of its agents: the provider failed, or it waits for a person."""

    def observe(self, step: ScoredStep) -> Signal | None:
        event = step.event
        if step.kind == "run_end":
            return None if event.stopped_by else self._end(step)
        self.excused = step.kind == "pause" or (step.kind == "model" and event.error)
        self.loose_end = None
        # Many runs are meant to end with a handoff to a person.
        if step.kind == "handoff" and not hints.names_a_person(event.to or event.tool or ""):
            self.loose_end, self.receiver = step.evidence(), event.to or "another agent"
        elif step.kind == "tool" and event.error:
            self.loose_end, self.receiver, self.failed_tool = step.evidence(), None, event.tool
        return None

    def _end(self, step: ScoredStep) -> Signal | None:
        cause, self.loose_end = self.loose_end, None
        if cause is None:
            unhandled = step.event.error and not self.excused
            return self.signal(step, "3.1", "unhandled_error", error="an unhandled error") if unhandled else None
        agent = cause.agent or "an agent"
        if self.receiver:
            return self.signal(step, "3.1", "unanswered_handoff", cause, whom=agent, receiver=self.receiver)
        error = f"a failed call by {agent} to {self.failed_tool}, which nobody handled"
        return self.signal(step, "3.1", "unhandled_error", cause, tool=self.failed_tool, error=error)
