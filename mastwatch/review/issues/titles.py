"""Issue titles: one sentence that is true of each of the issue's runs, and quotes none of them."""

from __future__ import annotations

from itertools import chain

from mastwatch.detectors import sentences
from mastwatch.findings import Finding
from mastwatch.review.issues.grouping import STUCK, roles
from mastwatch.taxonomy import MODES

_BY_DETECTOR = {
    "failing_tool": "{tool} keeps failing.",
    "hung_call": "Calls to {tool} never return.",
    "repeated_write": "{who} repeats a call to {tool} that had already taken effect.",
    "allowed_tools": "{who} calls {tool}, which it is not allowed to use.",
    "required_step": "Runs go without the required call to {tool}.",
    "drift": "{who} keeps to a declared policy early on, and drops it later.",
    "false_success": "{who} reports success after {tool} failed.",
    "spawning": "Agents keep passing the task to new agents.",
    "stutter": "{who} repeats itself within one message.",
    "reset": "{who} starts the conversation over.",
    "asks_again": "{who} asks again for what it was told.",
    "history_loss": "{who} loses part of its history ({pattern}).",
    "provider": "The provider does not answer model calls ({pattern}).",
    "empty_reply": "The model gives empty replies.",
    "early_end": "Runs end with unfinished work ({label}).",
    "ceiling": "Runs pass their ceiling on {pattern}.",
    "budget": "Spending passes the budget for one {pattern}.",
}
_BY_PATTERN = {
    "relaunch": "One task is started again and again, and achieves nothing new.",
    "run_chain": "Each run's output starts the next run, and nothing new comes of it.",
    "unusual_rate": "Runs start far more often than usual.",
    **{f"unusual_{what}": f"Runs go far beyond their usual {what}." for what in ("steps", "tokens", "duration")},
    **{f"release_{what}": f"A release changed the runs' usual {what}." for what in ("steps", "tokens", "duration")},
}


def title(finding: Finding) -> str:
    tool = finding.tool
    # A loop's agents include those that only keep asking for the call, so prefer the agent that makes it.
    callers = (agent for agent in finding.agents if f"{agent}: {tool}" in finding.cycle)
    who = sentences.who(next(chain(callers, finding.agents), ""))
    pattern = (finding.pattern or finding.detector).removeprefix(f"{finding.detector}:").replace("_", " ")
    label = f"{pattern} on {tool}" if tool else pattern
    if sentence := _BY_DETECTOR.get(finding.detector) or _BY_PATTERN.get(finding.pattern):
        return sentence.format(who=who, tool=tool or "the model", pattern=pattern, label=label)
    if finding.detector in STUCK and tool:
        return f"{who} keeps calling {sentences.listed(sentences.tools_in(finding.cycle, tool))} and gets nowhere."
    if finding.detector in STUCK and (names := roles(finding)):
        return f"{sentences.listed(names)} {'go' if len(names) > 1 else 'goes'} round in circles."
    if pattern.startswith("drift:"):
        return f"The check “{pattern.removeprefix('drift:')}” is flagged more often late in a run than early."
    if finding.mode not in MODES:
        return f"Runs are flagged for “{label}”."
    definition = MODES[finding.mode].definition
    return definition if pattern == finding.mode else f"{definition.removesuffix('.')} ({label})."
