"""Services that pass one request back and forth, each waiting for the other (1.3).

None of their calls ever returns, so there is no repeated result for the loop rule to see. The hook counts how many
identical calls are waiting in its process, and this rule pages when there are too many.
"""

from __future__ import annotations

from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Signal


class NestedCalls(Rule):
    name = "nested_calls"
    kinds = ("call_start", "tool", "handoff")

    paged_call: str | None = None
    """The id of the latest call that was paged for, until it ends."""

    def stuck(self, rules: DetectionConfig) -> bool:
        return self.paged_call is not None

    def observe(self, step: ScoredStep) -> Signal | None:
        event = step.event
        if step.kind != "call_start":
            if event.call_id == self.paged_call:
                self.paged_call = None
            return None
        # Each call may be a run of its own, so a page at every further level would be a flood.
        waiting = event.identical_calls_waiting + 1
        if waiting % (2 * step.rules.repeats):
            return None
        self.paged_call = event.call_id
        return self.signal(step, "1.3", self.name, severity="page", tool=event.tool, count=waiting)
