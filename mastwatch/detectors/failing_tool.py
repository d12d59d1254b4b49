"""One tool that fails many times in a row, whatever its arguments and even if no content was captured (1.3)."""

from __future__ import annotations

import msgspec

from mastwatch.bounded import keep_latest
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal

_STREAKS_KEPT = 8


class FailingTool(Rule):
    name = "failing_tool"
    kinds = ("tool", "message")

    streaks: dict[tuple[str, str | None], tuple[int, int]] = msgspec.field(default_factory=dict)
    """For each agent and tool, how many calls have failed in a row, and where the first was."""

    def observe(self, step: ScoredStep) -> Signal | None:
        event = step.event
        if step.kind == "message" or not event.error:
            # Tests that still fail after each edit are being worked on.
            if event.role == "user" or (step.kind == "tool" and step.progress):
                self.streaks.clear()
            self.streaks.pop((event.agent, event.tool), None)
            return None
        key = (event.agent, event.tool)
        count, first = self.streaks.pop(key, (0, step.index))
        # A wait rule excuses a failure, and so does a new result for a call that was made before.
        if step.waiting or (step.progress and step.measured and step.measured.features.same_action):
            return None
        keep_latest(self.streaks, key, (count + 1, first), _STREAKS_KEPT)
        # This takes two more calls than a loop does, since these calls need not be alike.
        if count + 1 < step.rules.repeats + 2:
            return None
        return self.signal(step, "1.3", "failing_tool", Evidence(first, event.agent), tool=event.tool, count=count + 1)
