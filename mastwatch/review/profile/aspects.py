"""The twelve aspects and two axes of Händler, "Balancing Autonomy and Alignment", arXiv 2310.03659.

The failure modes and the advice that go with each aspect are this project's own.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from mastwatch.config.profile import AspectName

Axis = Literal["autonomy", "alignment"]

LEVEL_NAMES: dict[Axis, tuple[str, str, str]] = {
    "autonomy": ("scripted", "adapts within a frame", "organises itself"),
    "alignment": ("built in", "set before a run", "adjustable in a run"),
}


@dataclass(frozen=True, slots=True)
class Level:
    value: int | None
    """`None` is "not observed", and the evidence then says what is missing."""
    evidence: str
    source: Literal["runs", "settings", "declared", "judge"] = "runs"


class Aspect(NamedTuple):
    viewpoint: str
    meaning: str
    modes: tuple[str, ...]
    """The failure modes that high autonomy in this aspect tends to cause."""
    advice: str
    risky_from: int = 1
    """The lowest autonomy that is a risk. Choosing from a fixed list of agents or tools, for example, is not one."""


_TASKS, _COLLABORATION, _AGENTS, _CONTEXT = (
    "Task management",
    "Collaboration",
    "Agent composition",
    "Context interaction",
)

ASPECTS: dict[AspectName, Aspect] = {
    "decomposition": Aspect(
        _TASKS,
        "how the goal is split into tasks",
        ("1.1", "2.2", "2.3"),
        "Have the plan checked against the goal before work starts, and limit how deep delegation may go.",
    ),
    "orchestration": Aspect(
        _TASKS,
        "who is given which task, and in what order",
        ("1.3", "1.5", "3.1"),
        "Add a verifier with the right to end the run, and a budget for each run.",
    ),
    "synthesis": Aspect(
        _TASKS,
        "how results are put together and accepted",
        ("3.1", "3.2", "3.3"),
        "Let one named agent accept the result, after a check that the workflow enforces.",
    ),
    "communication protocol": Aspect(
        _COLLABORATION,
        "who speaks when, and in what form",
        ("1.5", "2.4", "2.5"),
        "Cap the rounds of each exchange, and give handoffs required fields.",
    ),
    "prompt engineering": Aspect(
        _COLLABORATION,
        "how the agents' prompts are written",
        ("1.1", "2.3"),
        "Keep the goal and the policies in a fixed part of every prompt, which no agent can rewrite.",
    ),
    "action management": Aspect(
        _COLLABORATION,
        "which agent takes which action, and when",
        ("1.3", "2.6", "3.2"),
        "Cap the attempts at each action, and ask for approval before those that cannot be undone.",
    ),
    "agent generation": Aspect(
        _AGENTS,
        "how agents come to exist",
        ("1.3", "1.5"),
        "Cap how many agents a run may start, and let only one agent start them.",
        risky_from=2,
    ),
    "role definition": Aspect(
        _AGENTS,
        "how each agent's role is decided",
        ("1.2",),
        "Have new agents take a role from a reviewed list, each with its own tools.",
        risky_from=2,
    ),
    "memory usage": Aspect(
        _AGENTS,
        "what agents remember, and who decides that",
        ("1.4", "2.1"),
        "Pin the request and the facts gathered so far, so that no agent can drop them.",
    ),
    "network management": Aspect(
        _AGENTS,
        "which agents are connected",
        ("1.5", "2.4", "2.5"),
        "List the handoffs that each agent may make, and forbid handing a task straight back.",
    ),
    "resource integration": Aspect(
        _CONTEXT,
        "how tools and data come to be available",
        ("1.2", "2.6"),
        "Admit new tools only from a reviewed list.",
        risky_from=2,
    ),
    "resource utilisation": Aspect(
        _CONTEXT,
        "which of the available tools and data are used",
        ("1.2", "1.3", "2.6"),
        "Give each agent only the tools of its role, and limit the calls to each.",
    ),
}
