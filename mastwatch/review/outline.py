"""A run's events without their text, and the ranges of them that repeat. The timeline and the graph draw these."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mastwatch.engine.incidents.incident import Incident
from mastwatch.events import Event, Kind

_REPETITION_MODES = ("1.3", "1.5")
_CALL_ENDS = ("tool", "model", "handoff")
_UNNAMED = "agent"


class Action(NamedTuple):
    """Who did what in a step, without its text."""

    kind: Kind
    agent: str
    tool: str | None
    to: str | None
    error: bool


class OutlineStep(NamedTuple):
    position: int
    action: Action
    ends_at: int | None = None
    """For a call that ends after the outlined events, the position of its end. `action` then describes that end."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """The steps of an incident, as far as they were read."""

    incident: Incident
    steps: Sequence[OutlineStep]
    parties: frozenset[str]
    """The incident's agents, and any other agent that addresses them during the incident."""

    @property
    def first(self) -> int:
        return self.steps[0].position

    @property
    def last(self) -> int:
        return self.steps[-1].position

    def involves(self, step: OutlineStep) -> bool:
        """Whether the step is part of the loop. Other agents may be doing useful work at the same time."""
        return self.first <= step.position <= self.last and step.action.agent in self.parties


def _concerns(incident: Incident, action: Action) -> bool:
    return not incident.agents or action.agent in incident.agents or action.to in incident.agents


def _parties(event: Event, agents: Collection[str]) -> tuple[str, str | None]:
    """Return who acted, and towards whom."""
    if event.kind in ("run_start", "run_end", "pause"):
        return "", None
    if event.kind in ("nudge", "instructions"):
        return "", event.agent or None
    if event.kind != "message" or event.role == "assistant":
        return event.agent or _UNNAMED, event.to
    sender, to = event.agent, event.to
    if to is None and sender in agents:
        # Some senders file a message from outside under the agent that received it.
        sender, to = "", sender
    if event.role == "system":
        # Instructions and nudges have no sender, unless a named party such as a scheduler sends them.
        return "" if sender == "system" else sender, to
    return sender or "user", to


def outline(events: Iterable[tuple[int, Event]], agents: Collection[str], end: float = math.inf) -> list[OutlineStep]:
    """Return the steps before `end`, in order. Later events are read only for the ends of calls still open.

    A call's start is left out once the call has ended, since it then adds nothing.
    """
    steps: dict[int, OutlineStep] = {}
    started: dict[object, int] = {}
    actions: dict[Action, Action] = {}
    for position, event in events:
        if position >= end and not started:
            break
        agent, to = _parties(event, agents)
        action = Action(event.kind, agent, event.tool, to, event.error)
        action = actions.setdefault(action, action)
        call = event.call_id or (event.agent, event.tool)
        start = started.pop(call, None) if event.kind in _CALL_ENDS else None
        if position < end:
            steps[position] = OutlineStep(position, action)
            if event.kind == "call_start":
                started[call] = position
            elif start is not None:
                del steps[start]
        elif start is not None:
            steps[start] = OutlineStep(start, action, position)
    return list(steps.values())


def stretches(steps: Sequence[OutlineStep], incidents: Iterable[Incident]) -> list[Stretch]:
    """Return the repeated stretches in order. Steps that two incidents share go to the one that lasted longer."""
    found: list[Stretch] = []
    before = len(steps)
    for incident in sorted(incidents, key=lambda one: (one.last_event, one.severity == "page"), reverse=True):
        start, end = place_of(steps, incident.first_event), min(before, place_of(steps, incident.last_event + 1))
        if start < end and incident.mode in _REPETITION_MODES and incident.count > 1 and not incident.runs:
            actions = {step.action for step in steps[start:end]}
            parties = frozenset(action.agent for action in actions if _concerns(incident, action))
            found.insert(0, Stretch(incident, steps[start:end], parties))
            before = start
    return found


def place_of(steps: Sequence[OutlineStep], position: int) -> int:
    return bisect_left(steps, position, key=lambda step: step.position)
