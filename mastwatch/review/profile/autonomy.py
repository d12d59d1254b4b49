"""Rate autonomy: 0 if something is the same in every run, 1 if it is chosen from a set, 2 if it is created in a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from mastwatch.config.profile import AspectName
from mastwatch.review.profile.aspects import Level
from mastwatch.review.profile.shape import Shape
from mastwatch.wording import counted, cut

# Fewer runs than this could all be alike by chance.
MIN_RUNS = 5
# It takes this many names that each appear in only one run to show that names are created on the fly. Fewer could be a
# router's rarely chosen branches, unless every run has its own.
_MANY_NEW_NAMES = 25
_SHINGLE_CHARS = 16
# Prompts that all share about a sentence, or half of the shortest, were filled in from one template.
_TEMPLATE_SHINGLES = 40
_PROMPTS_COMPARED = 20
_PROMPT_CHARS = 4_000


def autonomy_levels(shapes: Sequence[Shape]) -> dict[AspectName, Level]:
    shapes = [shape for shape in shapes if shape.route]
    teams = [shape for shape in shapes if len(set(shape.route)) > 1]
    with_calls = [shape for shape in shapes if shape.calls]
    new_agents, agents_level = made_up_agents(shapes)
    _, tools_level = made_up_tools(shapes)

    def by_new_agents(what: str, names: Callable[[Shape], Collection[str | None]]) -> Level | None:
        runs = sum(not new_agents.isdisjoint(names(shape)) for shape in shapes)
        return Level(2, f"In {runs} of {len(shapes)} runs, an agent made for that run {what}.") if runs else None

    def among(some: Sequence[Shape], missing: str, what: str, value: Callable[[Shape], Hashable]) -> Level:
        # Once any run has the feature, all runs are compared, because going without it is a choice too.
        return _variety(shapes, what, value) if some else Level(None, missing)

    alone, no_calls = "No run has more than one agent.", "No run calls a tool."
    answered = [shape for shape in teams if shape.last_speaker]
    prompts, roles = _prompts(shapes, new_agents)
    offered = [shape for shape in shapes if shape.offered]
    return {
        "decomposition": by_new_agents("delegated further", _delegators)
        or among(
            [shape for shape in shapes if shape.delegations],
            "No run hands a task on.",
            "series of handoffs",
            lambda s: tuple(s.delegations),
        ),
        "orchestration": by_new_agents("was given work", lambda s: s.route[1:])
        or among(teams, alone, "order of agents", lambda s: tuple(s.route)),
        "synthesis": by_new_agents("sent the last message", lambda s: [s.last_speaker] if len(s.route) > 1 else [])
        or (
            _variety(answered, "agent that sends the last message", lambda s: s.last_speaker)
            if answered
            else Level(None, "No run of several agents ends in a message.")
        ),
        "communication protocol": among(teams, alone, "series of turns", lambda s: tuple(s.turns)),
        "prompt engineering": prompts,
        "action management": among(with_calls, no_calls, "series of calls", lambda s: tuple(s.calls)),
        "agent generation": agents_level or _variety(shapes, "set of agents", lambda s: frozenset(s.route)),
        "role definition": roles,
        "memory usage": Level(None, "Traces do not show who decides what an agent remembers."),
        "network management": by_new_agents("joined the network", lambda s: s.route[1:])
        or among(teams, alone, "set of links", lambda s: frozenset(link for link in s.links if link[2] != "calls")),
        "resource integration": tools_level or _tools_given(offered),
        "resource utilisation": (tools_level if tools_level and tools_level.value and with_calls else None)
        or among(with_calls, no_calls, "set of tools called", lambda s: frozenset(s.tools)),
    }


def made_up_agents(shapes: Sequence[Shape]) -> tuple[set[str], Level | None]:
    return _made_up([set(shape.route) for shape in shapes if shape.route], "agent")


def made_up_tools(shapes: Sequence[Shape]) -> tuple[set[str], Level | None]:
    return _made_up([s.tools | {tool for _, tool in s.offered} for s in shapes if s.route], "tool")


def _delegators(shape: Shape) -> set[str]:
    return {agent for agent, to in shape.delegations if shape.route.index(to) > shape.route.index(agent) > 0}


def _variety(shapes: Iterable[Shape], what: str, value: Callable[[Shape], Hashable]) -> Level:
    # Runs are compared only within one release and one first agent, because those change a run without any agent having
    # made a choice.
    groups: dict[tuple[str, str], list[Hashable]] = defaultdict(list)
    for shape in shapes:
        if shape.ended_normally:
            groups[shape.run.release, shape.route[0]].append(value(shape))
    compared = [values for values in groups.values() if len(values) > 1]
    if (runs := sum(map(len, compared))) < MIN_RUNS:
        return Level(None, f"It takes {MIN_RUNS} finished runs that begin alike to compare the {what}.")
    most_varied = max(compared, key=lambda values: len(set(values)))
    if (kinds := len(set(most_varied))) > 1:
        return Level(1, f"The {what} varies: {kinds} kinds in {len(most_varied)} runs that began alike.")
    given = ", given the release and the first agent" if len(groups) > 1 else ""
    return Level(0, f"The {what} is the same in all {runs} runs{given}.")


def _made_up(names_by_run: Sequence[set[str]], noun: str) -> tuple[set[str], Level | None]:
    """Return the names that were made for one run and their level, or no level if the names come from a closed set."""
    seen = Counter(name for names in names_by_run for name in names)
    once = {name for name, count in seen.items() if count == 1}
    runs, with_new = len(names_by_run), sum(not once.isdisjoint(names) for names in names_by_run)
    if runs < MIN_RUNS or with_new * 4 < runs:
        return set(), None
    observed = f"{with_new} of {runs} runs have {noun}s that no other run has"
    if len(once) >= min(_MANY_NEW_NAMES, max(runs, 2 * MIN_RUNS)):
        return once, Level(2, f"{observed}: {counted(len(once), 'such ' + noun)}, as in {cut(min(once), 40)}.")
    if with_new * 2 > runs:
        return set(), Level(None, f"{observed}. It takes more runs to tell a large set from new {noun}s.")
    return set(), None


def _tools_given(shapes: Sequence[Shape]) -> Level:
    lists: dict[tuple[str, str], set[frozenset[str]]] = defaultdict(set)
    for shape in shapes:
        for agent in {agent for agent, _ in shape.offered}:
            lists[shape.run.release, agent].add(frozenset(tool for owner, tool in shape.offered if owner == agent))
    if len(shapes) < MIN_RUNS:
        return Level(None, f"It takes {MIN_RUNS} runs that report the tools that each agent was given.")
    (_, agent), most_varied = max(lists.items(), key=lambda item: len(item[1]))
    if len(most_varied) > 1:
        return Level(1, f"{cut(agent, 40)} was given {len(most_varied)} different sets of tools in one release.")
    return Level(0, f"Each agent was given the same tools throughout {len(shapes)} runs.")


def _prompts(shapes: Sequence[Shape], new_agents: Collection[str]) -> tuple[Level, Level]:
    """Return the levels of prompt engineering and of role definition: the highest that any agent shows."""
    by_agent: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for shape in shapes:
        for agent, prompts in shape.prompts.items():
            by_agent[shape.run.release, None if agent in new_agents else agent] += prompts
    rated = [_rate_prompts(agent, prompts) for (_, agent), prompts in by_agent.items() if len(prompts) >= MIN_RUNS]
    if not rated:
        missing = Level(None, f"It takes {MIN_RUNS} runs that report one agent's system prompt.")
        return missing, missing
    engineering, roles = (max(levels, key=lambda level: level.value or 0) for levels in zip(*rated, strict=True))
    return engineering, roles


def _rate_prompts(agent: str | None, prompts: Sequence[str]) -> tuple[Level, Level]:
    whose = "the agents made for one run" if agent is None else cut(agent, 40) or "the agent"
    distinct = list(dict.fromkeys(prompts))
    if len(distinct) == 1:
        same = Level(0, f"No system prompt changes: that of {whose} is the same {len(prompts)} times.")
        return same, same
    starts = [prompt[:_PROMPT_CHARS] for prompt in distinct[:_PROMPTS_COMPARED]]
    shingles = [{text[at : at + _SHINGLE_CHARS] for at in range(max(len(text) - _SHINGLE_CHARS, 1))} for text in starts]
    if len(set.intersection(*shingles)) >= min(_TEMPLATE_SHINGLES, min(map(len, shingles)) / 2):
        filled = f"The {len(distinct)} system prompts of {whose} are filled in from one template."
        role = Level(1, filled) if agent is None else Level(0, f"The role of {whose} stands in a fixed template.")
        return Level(1, filled), role
    if len(distinct) * 2 <= len(prompts):
        level = Level(1, f"The system prompt of {whose} is one of {len(distinct)}.")
    else:
        level = Level(2, f"The {len(distinct)} system prompts of {whose} have no wording in common.")
    return level, level
