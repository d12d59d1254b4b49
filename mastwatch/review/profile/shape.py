"""The shape of one run: who took part, in what order, with what prompts and tools, and whether people stepped in."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from mastwatch.engine.record import MAX_AGENTS, RunRecord
from mastwatch.events import Event, as_value

T = TypeVar("T")
Intervention = Literal["approval", "pause", "reply", "nudge", "operator", "guard"]
Link = tuple[str, str, Literal["talks", "follows", "calls"]]

_PROMPTS_PER_AGENT = 3


@dataclass(slots=True)
class Shape:
    """The structure of one run. In every list except `calls`, consecutive duplicates are stored once."""

    run: RunRecord
    route: list[str] = field(default_factory=list)
    delegations: list[tuple[str, str]] = field(default_factory=list)
    turns: list[tuple[str, str, str | None]] = field(default_factory=list)
    """Each message and handoff, as its sender, kind and receiver."""
    calls: list[tuple[str, str]] = field(default_factory=list)
    last_speaker: str | None = None
    prompts: dict[str, list[str]] = field(default_factory=dict)
    offered: set[tuple[str, str]] = field(default_factory=set)
    """Each agent with each tool that it was given."""
    links: Counter[Link] = field(default_factory=Counter)
    interventions: set[Intervention] = field(default_factory=set)

    @property
    def tools(self) -> set[str]:
        return {tool for _, tool in self.calls}

    @property
    def ended_normally(self) -> bool:
        """Whether the run ended normally. A failed or stopped run differs from others without any agent choosing so."""
        return not self.run.failed and not self.interventions & {"operator", "guard"}


def shape_of(run: RunRecord, events: Iterable[Event], whole: bool = True) -> Shape:
    shape = Shape(run)
    paused = False
    repliers: set[str] = set()
    for event in events:
        if event.stopped_by:
            shape.interventions.add(event.stopped_by)
        elif event.kind == "pause":
            shape.interventions.add("pause")
            paused = True
        elif event.kind == "instructions" or (event.kind == "message" and event.role == "system"):
            _add_instructions(shape, event)
        elif event.role == "user":
            if event.kind == "nudge":
                shape.interventions.add("nudge")
            elif event.kind == "message" and shape.route:
                repliers.add(event.agent)
        elif event.agent and event.kind in ("message", "handoff", "tool"):
            if paused and event.kind == "tool":
                shape.interventions.add("approval")
            paused = False
            _add_step(shape, event)
    # Some teams pass one agent's message to the next in the `user` role. Such a message is not from a person.
    if repliers and (len(shape.route) == 1 or repliers.isdisjoint(shape.route)):
        shape.interventions.add("reply")
    if not whole:
        shape.last_speaker = None
    return shape


def _add_instructions(shape: Shape, event: Event) -> None:
    if event.text and (event.agent in shape.prompts or len(shape.prompts) < MAX_AGENTS):
        prompts = shape.prompts.setdefault(event.agent, [])
        # A run's several system messages are one prompt.
        if event.kind == "message" and prompts:
            return
        if len(prompts) < _PROMPTS_PER_AGENT:
            prompts.append(sys.intern(event.text))
    if isinstance(tools := as_value(event.args), list):
        shape.offered.update((event.agent, str(t.get("name") if isinstance(t, dict) else t)) for t in tools)


def _add_step(shape: Shape, event: Event) -> None:
    agent = event.agent
    if shape.route and (previous := shape.route[-1]) != agent:
        addressed = shape.turns and shape.turns[-1][0] == previous and shape.turns[-1][2] == agent
        if not addressed:
            shape.links[previous, agent, "follows"] += 1
    _append(shape.route, agent)
    if event.kind == "tool":
        if event.tool:
            shape.calls.append((agent, event.tool))
            shape.links[agent, event.tool, "calls"] += 1
        return
    _append(shape.turns, (agent, event.kind, event.to))
    if event.to:
        shape.links[agent, event.to, "talks"] += 1
    if event.kind == "message":
        shape.last_speaker = agent
    elif event.to:
        _append(shape.delegations, (agent, event.to))
        _append(shape.route, event.to)


def _append(items: list[T], item: T) -> None:
    if not items or items[-1] != item:
        items.append(item)
