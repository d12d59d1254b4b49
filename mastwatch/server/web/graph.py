"""Who talks to whom and calls what, laid out for an SVG that fits a phone.

Agents stand in one column and tools in another, so that no size of run makes boxes overlap.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mastwatch.review.outline import OutlineStep, Stretch

MAX_NODES = 8
"""The most agents that are drawn, and also the most tools."""
# A link that a loop's agents used this many times during the loop is drawn as part of the cycle, even if the finding
# names only tool calls.
CYCLE_USES = 3

WIDTH = 360
BOX_WIDTH, BOX_HEIGHT = 118, 32
_PITCH = 78
_MARGIN = 8
_ARC_ROOM = 52

LinkKind = Literal["talks", "follows", "calls"]


class Link(NamedTuple):
    source: str
    target: str
    kind: LinkKind
    """`follows` means that the source's turn named no receiver, and that the target acted next."""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    tool: bool
    in_cycle: bool
    x: float
    y: float


@dataclass(frozen=True, slots=True)
class Edge:
    link: Link
    count: int
    in_cycle: bool
    path: str
    label_x: float
    label_y: float


@dataclass(frozen=True, slots=True)
class Graph:
    nodes: list[Node]
    edges: list[Edge]
    height: float
    left_out: int


def graph_of(steps: Sequence[OutlineStep], loop: Stretch | None) -> Graph:
    return draw(_count_links(steps, loop.incident.cycle if loop else ()), _cycle(loop) if loop else ())


def draw(counts: Counter[Link], cycle: Sequence[Link] = ()) -> Graph:
    # The cycle's parties come first and in its order, which makes them neighbours.
    ranked = list(dict.fromkeys([*cycle, *(link for link, _ in counts.most_common())]))
    agents = list(dict.fromkeys(name for link in ranked for name in link[: 1 if link.kind == "calls" else 2]))
    shown_agents = agents[:MAX_NODES]
    tools = list(dict.fromkeys(link.target for link in ranked if link.kind == "calls"))
    callers = {
        link.target: link.source for link in reversed(ranked) if link.kind == "calls" and link.source in shown_agents
    }
    shown_tools = [tool for tool in tools if tool in callers][:MAX_NODES]
    # Each tool stands near its main caller, so that few lines cross.
    shown_tools.sort(key=lambda tool: shown_agents.index(callers[tool]))

    height = max((len(shown_agents) - 1) * _PITCH, (len(shown_tools) - 1) * (BOX_HEIGHT + 12), 0)
    left = _ARC_ROOM if shown_tools else (WIDTH - BOX_WIDTH) / 2
    hot_agents = {link.source for link in cycle} | {link.target for link in cycle if link.kind != "calls"}
    hot_tools = {link.target for link in cycle if link.kind == "calls"}
    agent_nodes = {name: Node(name, False, name in hot_agents, left, y) for name, y in _spread(shown_agents, height)}
    right = WIDTH - BOX_WIDTH - 2
    tool_nodes = {name: Node(name, True, name in hot_tools, right, y) for name, y in _spread(shown_tools, height)}

    edges = []
    # The links are drawn in reverse order, so that the cycle is painted on top.
    for link in reversed(ranked):
        source = agent_nodes.get(link.source)
        target = (tool_nodes if link.kind == "calls" else agent_nodes).get(link.target)
        if source and target:
            neighbours = not target.tool and abs(shown_agents.index(link.source) - shown_agents.index(link.target)) == 1
            edges.append(Edge(link, counts[link], link in cycle, *_route(source, target, neighbours)))
    nodes = [*agent_nodes.values(), *tool_nodes.values()]
    return Graph(nodes, edges, height + BOX_HEIGHT + 2 * _MARGIN, len(agents) + len(tools) - len(nodes))


def _count_links(steps: Sequence[OutlineStep], cycle: Sequence[str]) -> Counter[Link]:
    declared = {f"{action.agent} -> {action.to}" for action in {step.action for step in steps} if action.to}
    counts = Counter(_links(steps, set(cycle) - declared))
    # If one agent both addresses another and is followed by it, merge the two arrows into one.
    for source, target, kind in list(counts):
        if kind == "follows" and (source, target, "talks") in counts:
            counts[source, target, "talks"] += counts.pop((source, target, kind))
    return Counter({Link(*link): count for link, count in counts.items()})


def _links(steps: Sequence[OutlineStep], implied: set[str]) -> Iterator[tuple[str, str, LinkKind]]:
    previous, spoke = None, False
    for step in steps:
        kind, agent, tool, to, _ = step.action
        if not agent:
            continue
        # A handoff that is made by calling a tool looks like any other call. Only the finding's cycle identifies it.
        if previous and previous != agent and (spoke or f"{previous} -> {agent}" in implied):
            yield previous, agent, "follows"
        previous, spoke = None if to else agent, kind in ("message", "handoff")
        if to:
            yield agent, to, "talks"
        elif tool and kind != "handoff":
            yield agent, tool, "calls"


def _cycle(loop: Stretch) -> list[Link]:
    incident = loop.incident

    def belongs(link: Link, uses: int) -> bool:
        if link.kind == "calls":
            named = f"{link.source}: {link.target}" in incident.cycle or link.target in incident.cycle
            return named or (link.target == incident.tool and link.source in (incident.agents or [link.source]))
        if f"{link.source} -> {link.target}" in incident.cycle:
            return True
        return uses >= CYCLE_USES and (link.source in incident.agents or link.target in incident.agents)

    return [link for link, uses in _count_links(loop.steps, incident.cycle).items() if belongs(link, uses)]


def _spread(names: Sequence[str], height: float) -> Iterator[tuple[str, float]]:
    pitch = min(_PITCH, height / max(1, len(names) - 1))
    top = _MARGIN + (height - pitch * (len(names) - 1)) / 2
    return ((name, top + place * pitch) for place, name in enumerate(names))


def _route(source: Node, target: Node, neighbours: bool) -> tuple[str, float, float]:
    """Return a curve between two boxes, and the place for its label."""
    down = 1 if target.y > source.y else -1
    start_y, end_y = source.y + BOX_HEIGHT / 2, target.y + BOX_HEIGHT / 2
    if target.tool:
        start_x, end_x = source.x + BOX_WIDTH, target.x - 2
        bends = [((start_x + end_x) / 2, start_y), ((start_x + end_x) / 2, end_y)]
    elif neighbours:
        # Downward arrows are on the left and upward ones on the right, so that a back-and-forth looks like a ring.
        start_x = end_x = source.x + BOX_WIDTH / 2 - down * 20
        start_y, end_y = start_y + down * BOX_HEIGHT / 2, end_y - down * (BOX_HEIGHT / 2 + 2)
        bends = [(start_x - down * 10, start_y + (end_y - start_y) * share) for share in (1 / 3, 2 / 3)]
    else:
        start_x, end_x = source.x, source.x - 2
        start_y, end_y = start_y + 7, end_y - 7
        bulge = min(_ARC_ROOM + 4, 22 + abs(target.y - source.y) / 12 + (down < 0) * 14)
        bends = [(start_x - bulge, start_y), (start_x - bulge, end_y)]
    points = [(start_x, start_y), *bends, (end_x, end_y)]
    start, *rest = (f"{x:.0f},{y:.0f}" for x, y in points)
    # Opposite arcs run side by side, so their labels are moved off the middle, where they would overlap.
    t = 0.5 if neighbours or target.tool else 0.38
    weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3)
    x, y = (
        sum(weight * value for weight, value in zip(weights, axis, strict=True)) for axis in zip(*points, strict=True)
    )
    return f"M{start} C{' '.join(rest)}", round(x), round(y)
