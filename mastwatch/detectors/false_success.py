"""Success claimed right after a failed call (2.6)."""

from __future__ import annotations

from mastwatch import hints
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal

# A long output with an error flag is a command's report, such as a diff or a test that was meant to fail.
_ERROR_WORDS = 60


class FalseSuccess(Rule):
    name = "false_success"
    kinds = ("tool", "message")

    failure: Evidence | None = None
    tool: str | None = None

    def observe(self, step: ScoredStep) -> Signal | None:
        event, cause = step.event, self.failure
        if step.kind == "tool":
            result = step.measured.result if step.measured else None
            if (result is None or 0 < result.size <= _ERROR_WORDS) and step.failed:
                self.failure, self.tool = step.evidence(), event.tool
            elif cause and cause.agent == event.agent:
                self.failure = None
            return None
        if cause is None or (event.role == "assistant" and event.agent != cause.agent):
            return None
        self.failure = None
        if event.role != "assistant" or not step.says(hints.CLAIM) or step.says(hints.HEDGE):
            return None
        return self.signal(step, "2.6", "success_after_failure", cause, tool=self.tool)
