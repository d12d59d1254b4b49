"""Describe the steps that the model called stuck, and add up their cost."""

from __future__ import annotations

from collections import Counter

from mastwatch import wording
from mastwatch.detectors.sentences import NO_PROGRESS, named
from mastwatch.engine.opinions.runs import is_step
from mastwatch.events import Event
from mastwatch.findings import SECOND_OPINION, Evidence, Signal
from mastwatch.judge.opinion.view import Excerpt

# The model is told that a loop has at least four rounds, so if it names a later start, that start is moved back.
_FEWEST_STEPS = 4
_CYCLE_STEPS = 8
_EVIDENCE_STEPS = 3
_EXCERPT_CHARS = 200


def describe_loop(run: Excerpt, since: int, earlier_since: int | None, explanation: str) -> Signal:
    """Return a signal of severity `page` for the steps from event `since` on. The engine writes its summary later.

    A loop that an earlier answer placed at `earlier_since` may have begun before the steps that are now shown.
    """
    first_event = max(since, run.shown_steps()[0][0])
    if earlier_since is not None:
        first_event = min(first_event, earlier_since)
    all_steps = [(index, event) for index, event in run.latest if is_step(event)]
    steps = all_steps[-max(_FEWEST_STEPS, sum(index >= first_event for index, _ in all_steps)) :]
    # The model call that led to the loop's first step is part of what the loop cost.
    step_before = max((index for index, _ in all_steps[: -len(steps)]), default=-1)
    spent = [event for index, event in run.latest if index > step_before]
    priced = [event.dollars for event in spent if event.dollars is not None]

    actions = [event for _, event in steps if event.role == "assistant"] or [event for _, event in steps]
    calls = [event for event in actions if event.kind == "tool"]
    # One stray call does not make a stalled conversation a loop on that tool.
    main_call = Counter((call.agent, call.tool) for call in calls).most_common(1) if len(calls) > 1 else []
    caller, tool = main_call[0][0] if main_call else ("", None)
    return Signal(
        detector=SECOND_OPINION,
        severity="page",
        summary="",
        mode="1.3" if tool else "1.5",
        pattern=NO_PROGRESS,
        reasoning=explanation,
        agents=named([caller, *(event.agent for event in actions)]),
        tool=tool,
        cycle=named(map(_label, calls if tool else actions))[:_CYCLE_STEPS],
        count=len(steps),
        first_event=steps[0][0],
        since=steps[0][1].time,
        tokens_wasted=sum(event.input_tokens + event.output_tokens for event in spent),
        dollars_wasted=sum(priced) if priced else None,
        evidence=[
            Evidence(index, event.agent, wording.cut(event.text or event.result or event.args or "", _EXCERPT_CHARS))
            for index, event in steps[-_EVIDENCE_STEPS:]
        ],
    )


def _label(event: Event) -> str:
    if event.kind == "tool":
        return ": ".join(filter(None, (event.agent, event.tool)))
    return " -> ".join(filter(None, (event.agent, event.to)))
