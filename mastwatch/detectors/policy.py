"""What the user declared: the tools that an agent may use (1.2), and steps that must come first (3.2)."""

from __future__ import annotations

from fnmatch import fnmatchcase

import msgspec

from mastwatch.config.detection import Requirement
from mastwatch.detectors import sentences
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal
from mastwatch.values import matches


class AllowedTools(Rule):
    name = "allowed_tools"
    kinds = ("tool",)

    def observe(self, step: ScoredStep) -> Signal | None:
        event, allowed = step.event, step.rules.allowed_tools
        if allowed == ("*",) or event.tool is None:
            return None
        kept = matches(event.tool, allowed)
        step.occasions += ((f"the allowed tools of {event.agent or 'the agent'}", kept, "1.2", None),)
        return None if kept else self.signal(step, "1.2", "tool_not_allowed", tool=event.tool)


class RequiredStep(Rule):
    name = "required_step"
    kinds = ("tool", "pause", "run_end")

    owed: dict[tuple[str, str, tuple[str, ...]], Evidence | bool] = msgspec.field(default_factory=dict)
    """Whether each step is still to do, or the call that made it necessary again.

    By the requirement's own text, so that the state outlives a reload that adds or reorders them.
    """
    paused: bool = False

    def observe(self, step: ScoredStep) -> Signal | None:
        signal = None
        for requirement in step.rules.require:
            if fnmatchcase(step.event.service, requirement.service):
                signal = self._check(requirement, step) or signal
        self.paused = step.kind == "pause"
        return signal

    def carry_on(self, earlier: RequiredStep) -> None:
        self.owed = {key: bool(owed) for key, owed in earlier.owed.items()} | self.owed

    def _check(self, requirement: Requirement, step: ScoredStep) -> Signal | None:
        event = step.event
        key = (requirement.tool, requirement.args, requirement.after)
        owed, tool = self.owed.get(key, not requirement.after), event.tool or ""
        if step.kind != "tool":
            due = step.kind == "run_end" and not (requirement.before or event.error or event.stopped_by or self.paused)
        # Arguments that were not captured get the benefit of the doubt.
        elif fnmatchcase(tool, requirement.tool) and (event.args is None or fnmatchcase(event.args, requirement.args)):
            if not step.failed:
                self.owed[key] = False
            return None
        else:
            due = matches(tool, requirement.before)
            if matches(tool, requirement.after) and not step.failed:
                self.owed[key] = step.evidence()
        if due and (key in self.owed or not requirement.after):
            step.occasions += ((_named(requirement), not owed, "3.2", requirement.tool),)
        if not (due and owed):
            return None
        cause = owed if isinstance(owed, Evidence) else None
        what = "The run ended" if step.kind == "run_end" else f"{sentences.who(event.agent)} called {tool}"
        when = f"since the change at event {cause.event}" if cause else "before it"
        return self.signal(step, "3.2", "required_step_missing", cause, tool=requirement.tool, what=what, when=when)


def _named(requirement: Requirement) -> str:
    args = "" if requirement.args == "*" else f" with {requirement.args}"
    after = f" after {' or '.join(requirement.after)} and" if requirement.after else ""
    return f"the required {requirement.tool}{args}{after} before {' or '.join(requirement.before) or 'the end'}"
