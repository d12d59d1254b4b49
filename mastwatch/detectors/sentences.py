"""What a finding says, for each pattern. An open incident is worded here again with its present numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from mastwatch import wording
from mastwatch.detectors.compliance import DRIFT_FIX
from mastwatch.events import Event
from mastwatch.findings import Likeness, Signal

_NAMES_SHOWN = 4

NO_PROGRESS = "no_progress"
"""The pattern of a loop that the second opinion found, in which every step counts as a repeat."""

LOOPS = {
    NO_PROGRESS: "{who} took {count} steps without progress",
    "repeated_call": "{who} called {tool} {count} times with {same} result",
    "repeated_failure": "{who} called {tool} {count} times with {same} error",
    "reworded_call": "{who} called {tool} {count} times with varied arguments and no new result",
    "failing_variations": "{who} called {tool} {count} times with varied arguments and {same} error",
    "cycle": "{who} went round the same calls to {tools} with nothing new, calling {tool} {count} times",
    "endless_polling": "{who} kept waiting on {tool}, with {same} result {count} times",
    "endless_retry": "{who} kept waiting on {tool}, with {same} error {count} times",
    "deadlock": "{who} each waited for the other, calling {tool} {count} times",
    "cut_off": "{who} had {count} replies cut off at the output limit, with no progress between,",
    "handoff_ping_pong": "{who} handed the task on {count} times with no work between",
    "blank_turns": "{who} took {count} turns that were blank or about a blank",
    "endless_thanks": "{who} exchanged {count} thanks and farewells",
    "repeated_messages": "{who} sent {count} messages that said nothing new",
    "stalled_talk": "{who} sent {count} messages while nothing changed outside the talk",
    "spawn_chain": "{count} agents each passed the task to a new agent without working on it",
}
_SAME: dict[Likeness, str] = {"same": "the same", "similar": "nearly the same", "varied": "no new"}
_OTHERS = {
    "old_fingerprints": "Upgrade the client: its fingerprints are another release's, so only exact repeats are found.",
    "failing_tool": "{who} called {tool} {count} times in a row, and each call failed.",
    "repeated_write": "{who} called {tool} {times} with {arguments}, though the first call succeeded.",
    "self_repeating_message": "{who} repeated one passage {count} times within a single message.",
    "opening_repeated": "{who} {what}.",
    "asks_again": "{who} asked again for what it had been told and had used.",
    "input_shrank": "The model input of {whom} shrank from {before:,} to {after:,} characters.",
    "old_steps_redone": "{who} redid steps that it had finished {when}.",
    "success_after_failure": "{who} reported success right after its call to {tool} failed.",
    "unhandled_error": "The run ended on {error}.",
    "unanswered_handoff": "The run ended after {whom} handed it to {receiver}, who never answered.",
    "tool_not_allowed": "{who} called {tool}, which is not among its allowed tools.",
    "required_step_missing": "{what} with no successful call to {tool} {when}.",
    "policy_drift": "Compliance with {policy} fell {fall} in the {scope}.",
    "refusal": "The provider of {model} refused a request from {whom}{in_a_row}.",
    "rate_limit": "The provider of {model} rate-limited {whom}{in_a_row}.",
    "outage": "The provider of {model} failed to answer {whom}{in_a_row}.",
    "empty_reply": "{whom} got an empty reply from {model}{in_a_row}.",
    "hung_call": "A call by {whom} to {callee} {had} no answer for {wait}.",
    "nested_calls": "{count} identical calls by {whom} to {tool} are waiting, each made after the one before.",
    **dict.fromkeys(("steps", "tokens", "time"), "The run has passed its ceiling of {limit}."),
}
_FIXES = {
    "old_fingerprints": "Install the same release of mastwatch where the agents run as on the service.",
    "deadlock": "Decide which agent goes first, and give each wait a limit after which the agent reports back.",
    "policy_drift": DRIFT_FIX,
    "cut_off": "Raise the output limit, or have the agent write its output in parts.",
    "repeated_write": "Give the tool an idempotency key, and tell the agent plainly when a write has succeeded.",
    "self_repeating_message": "Cap the reply's length, and retry a reply that repeats itself instead of passing it on.",
    "refusal": "Review the prompt and its inputs, and give the agent a path for a refusal.",
    "rate_limit": "Back off as the provider asks, lower the concurrency, or raise the quota.",
    "outage": "Retry with back-off, and fall back to another model or region.",
    "empty_reply": "Check the output token limit and the stop reason, and do not pass an empty reply on as a turn.",
    "nested_calls": "Pass a hop count with each request and refuse past a limit, or let one service own the request.",
    "hung_call": "Give the call a timeout, and tell the agent when it has expired.",
    **dict.fromkeys(
        ("steps", "tokens", "time"), "Stop the run if it is not making progress, or raise the ceiling for this service."
    ),
}


class LoopFacts(Protocol):
    """A loop's signal, or its incident."""

    pattern: str
    count: int
    likeness: Likeness
    cycle: list[str]
    agents: list[str]
    tool: str | None
    since: float | None
    reasoning: str | None

    @property
    def first_event(self) -> int | None: ...


def worded(detector: str, mode: str | None, pattern: str, facts: dict[str, Any]) -> Signal:
    """Return a signal with its summary and fix. `facts` are its other fields, and the values for its sentence."""
    fields = {name: value for name, value in facts.items() if name in Signal.__struct_fields__}
    signal = Signal(detector=detector, mode=mode, pattern=pattern, summary="", fix=_FIXES.get(pattern, ""), **fields)
    if pattern in LOOPS:
        describe_loop(signal, facts["seconds"])
    else:
        agents, count = listed(signal.agents), signal.count
        in_a_row = f", {count:,} times in a row" if count > 1 else ""
        common = {"who": who(agents), "whom": agents or "an agent", "times": times(count), "in_a_row": in_a_row}
        signal.summary = _OTHERS[pattern].format_map(common | facts)
    return signal


def describe_loop(signal: Signal, seconds: float | None) -> None:
    """Fill in the summary and the rates of a loop that has lasted this long."""
    signal.summary = loop(signal, seconds, signal.tokens_wasted)
    signal.tokens_per_minute = per_minute(signal.tokens_wasted, seconds)
    if signal.dollars_wasted is not None and seconds is not None and seconds >= 1:
        signal.dollars_per_hour = signal.dollars_wasted * 3600 / seconds


def with_reason(summary: str, reasoning: str | None) -> str:
    return f"{summary} Second opinion: {reasoning}" if reasoning else summary


def loop(facts: LoopFacts, seconds: float | None, tokens: int) -> str:
    """Say what repeated, how often, since when and at what cost."""
    sentence = LOOPS[facts.pattern].format(
        who=who(listed(facts.agents)),
        tool=facts.tool or "a tool",
        tools=listed(tools_in(facts.cycle, None) or facts.cycle),
        count=f"{facts.count:,}",
        same=_SAME[facts.likeness],
    )
    # Outside these years the sender's clock is an offset or is wrong.
    if facts.since is not None and 1e9 < facts.since < 1e10:
        sentence += f" since {wording.moment(facts.since, '%H:%M:%S UTC')}"
    else:
        sentence += f" since event {facts.first_event}"
    if seconds is not None and seconds >= 1:
        sentence += f" ({wording.duration(seconds)})"
    return with_reason(f"{sentence}, wasting {tokens:,} tokens." if tokens else f"{sentence}.", facts.reasoning)


def is_counted(facts: LoopFacts, event: Event) -> bool:
    """Whether this fruitless step is one of those that the loop's sentence counts."""
    if facts.pattern == NO_PROGRESS:
        return True
    if facts.pattern == "cut_off":
        return event.kind == "model"
    if facts.pattern == "handoff_ping_pong":
        return event.kind == "handoff"
    return event.kind == "message" if facts.tool is None else event.tool == facts.tool


def tools_in(cycle: Sequence[str], first: str | None) -> list[str]:
    calls = [step.partition(": ")[2] for step in cycle if ": " in step]
    # Where agents have no names, a call is written as its tool alone.
    return named([first or "", *(calls or (step for step in cycle if first in cycle and " -> " not in step))])


def per_minute(tokens: int, seconds: float | None) -> float | None:
    return round(tokens * 60 / seconds, 1) if tokens and seconds is not None and seconds >= 1 else None


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def who(agent: str) -> str:
    return agent or "An agent"


def named(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))


def listed(names: Iterable[str]) -> str:
    names = named(names)
    if len(names) > _NAMES_SHOWN:
        names[_NAMES_SHOWN - 1 :] = [f"{len(names) - _NAMES_SHOWN + 1} others"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
