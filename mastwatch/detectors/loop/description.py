"""Say what a loop consists of: what repeated, how often, since when and at what cost. Nothing here decides anything."""

from __future__ import annotations

from collections.abc import Iterable

from mastwatch.detectors import sentences
from mastwatch.detectors.loop.streak import Streak
from mastwatch.findings import Severity, Signal

# These patterns show that an agent does not know when to stop (1.5), even if it is alone. So does any loop of several.
_NEVER_ENDING = ("endless_polling", "endless_retry", "handoff_ping_pong", "blank_turns", "endless_thanks")


def describe(severity: Severity, latest: Streak, streaks: Iterable[Streak]) -> Signal:
    """Describe the loop that `latest` is part of, together with those of `streaks` that keep pace with it."""
    cycle = [each for each in streaks if each.last.event >= latest.first.event and 2 * each.count >= latest.count]
    cycle = sorted((each for each in cycle if each.count > 1 or each is latest), key=lambda each: each.first.event)
    calls = [each for each in cycle if each.kind == "tool"]
    if calls:
        lead = max(calls, key=lambda each: (each.failing, each.count, each.first.event))
        pattern, count = _call_pattern(lead, calls), lead.count
    else:
        lead = max(cycle, key=lambda each: each.count)
        pattern, count = _talk_pattern(cycle)
    agents = sentences.named(agent for each in calls or cycle for agent in each.agents)
    start = cycle[0].first
    end = max((each.last for each in cycle), key=lambda occurrence: occurrence.event)
    priced = [each.dollars for each in cycle if each.dollars is not None]
    evidence = {item.event: item for item in (*lead.evidence, *(each.evidence[-1] for each in cycle))}
    facts = {
        "severity": severity,
        "agents": agents if calls else sorted(agents),
        "evidence": [evidence[at] for at in sorted(evidence)],
        "tool": lead.tool if calls else None,
        "cycle": _steps(cycle),
        "count": count,
        "first_event": start.event,
        "since": start.time,
        "seconds": None if start.time is None or end.time is None else max(end.time - start.time, 0.0),
        "likeness": lead.likeness,
        "tokens_wasted": sum(each.tokens for each in cycle),
        "dollars_wasted": sum(priced) if priced else None,
    }
    mode = "1.5" if len(agents) > 1 or pattern in _NEVER_ENDING else "1.3"
    return sentences.worded("loop" if calls else "dialogue", mode, pattern, facts)


def _call_pattern(lead: Streak, calls: list[Streak]) -> str:
    if lead.is_a_wait:
        return "endless_retry" if lead.failing else "endless_polling"
    if len(calls) > 1 or not (lead.same_action or lead.likeness != "varied" or lead.failing):
        return "cycle"
    if lead.same_action:
        return "repeated_failure" if lead.failing else "repeated_call"
    return "failing_variations" if lead.failing else "reworded_call"


def _talk_pattern(cycle: list[Streak]) -> tuple[str, int]:
    """Return the pattern, and the number of turns that its sentence counts."""
    handoffs = sum(each.count for each in cycle if each.kind == "handoff")
    messages = sum(each.count for each in cycle if each.kind == "message")
    if 2 * handoffs >= messages:
        return "handoff_ping_pong", handoffs
    if 3 * sum(each.blank for each in cycle) >= messages:
        return "blank_turns", messages
    if 2 * sum(each.polite for each in cycle) >= messages:
        return "endless_thanks", messages
    mostly_reworded = 4 * sum(each.reworded for each in cycle) > 3 * messages
    return "stalled_talk" if mostly_reworded else "repeated_messages", messages


def _steps(cycle: list[Streak]) -> list[str]:
    """Write each step as "agent: tool" or "agent -> receiver". A turn with no receiver goes to whoever acts next."""
    speakers = [each.last.agent for each in cycle]
    steps = []
    for at, (streak, speaker) in enumerate(zip(cycle, speakers, strict=True)):
        if streak.kind == "tool":
            steps.append(f"{speaker}: {streak.tool}" if speaker else str(streak.tool))
        else:
            receiver = streak.to or next((other for other in speakers[at:] + speakers if other != speaker), None)
            steps.append(f"{speaker} -> {receiver}" if receiver else speaker)
    return list(dict.fromkeys(steps))
