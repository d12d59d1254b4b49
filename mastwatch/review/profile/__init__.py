"""A service's design, as its stored runs show it: how free its agents are, and how far people can steer them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

import sqlalchemy as sa

from mastwatch.config import Settings
from mastwatch.config.profile import AspectName, DeclaredLevels
from mastwatch.review.profile.alignment import alignment_levels
from mastwatch.review.profile.aspects import ASPECTS, LEVEL_NAMES, Aspect, Axis, Level
from mastwatch.review.profile.autonomy import autonomy_levels, made_up_agents, made_up_tools
from mastwatch.review.profile.judged import Gap, judged_levels
from mastwatch.review.profile.shape import Link, Shape, shape_of
from mastwatch.store import Store, events, runs, summaries
from mastwatch.store.schema import findings
from mastwatch.store.summaries import Scope

# Only the first events of the latest runs are read. They are enough to show a design, and keep the web page fast.
RUNS_READ = 100
EVENTS_READ = 1_000
_RELEASES_READ = 1_000
# In the team's graph, one node stands for all the agents, and one for all the tools, that were made for a run.
NEW_AGENTS, NEW_TOOLS = "(new agents)", "(new tools)"


@dataclass(frozen=True, slots=True)
class Rating:
    name: AspectName
    autonomy: Level
    alignment: Level
    modes_seen: dict[str, int]
    """Those of the aspect's failure modes that were found, each with its number of runs."""

    @property
    def aspect(self) -> Aspect:
        return ASPECTS[self.name]

    @property
    def levels(self) -> dict[Axis, Level]:
        return {"autonomy": self.autonomy, "alignment": self.alignment}

    @property
    def at_risk(self) -> bool:
        """Whether autonomy is higher than alignment. Autonomy 1 counts only if one of the aspect's modes was found."""
        freedom = self.autonomy.value or 0
        uncontrolled = freedom >= self.aspect.risky_from and freedom > (self.alignment.value or 0)
        return uncontrolled and (freedom == 2 or bool(self.modes_seen))


@dataclass(frozen=True, slots=True)
class Profile:
    service: str
    run_ids: list[str]
    """Newest first."""
    ratings: list[Rating]
    links: Counter[Link]

    @property
    def risks(self) -> list[Rating]:
        at_risk = [rating for rating in self.ratings if rating.at_risk]
        return sorted(at_risk, key=lambda r: (-sum(r.modes_seen.values()), -(r.autonomy.value or 0)))

    @property
    def gaps(self) -> list[Gap]:
        return [(r.name, axis) for r in self.ratings for axis, level in r.levels.items() if level.value is None]


def services(store: Store, since: float) -> list[str]:
    with store.read() as connection:
        return sorted({service for service, _ in summaries.releases(connection, since, _RELEASES_READ)})


def profile_of(store: Store, scope: Scope, settings: Settings) -> Profile:
    """Profile `scope.service` from its runs that are over."""
    service = scope.service or ""
    with store.read() as connection:
        search = partial(
            runs.search, connection, service=service, release=scope.release, since=scope.since, until=scope.until
        )
        over = [*search(limit=RUNS_READ, state="ended"), *search(limit=RUNS_READ, state="expired")]
        latest = sorted(over, key=lambda run: -run.first_arrival)[:RUNS_READ]
        seen = _modes_seen(connection, [run.id for run in latest])
        judged = judged_levels(connection, service)
    shapes: list[Shape] = []
    for run in latest:
        with store.read() as connection:
            read = events.of_run(connection, run.id, limit=EVENTS_READ)
        # Skip a run whose first events have been removed by retention.
        if read and read[0][0] == 0:
            shapes.append(shape_of(run, (event for _, event in read), whole=run.events <= EVENTS_READ))
    autonomy = autonomy_levels(shapes)
    alignment = alignment_levels(service, shapes, settings.detection, autonomy)
    declared = [levels for levels in settings.profile if fnmatchcase(service, levels.service)]

    def settled(name: AspectName, axis: Axis, observed: Level) -> Level:
        filled = judged.get((name, axis), observed) if observed.value is None else observed
        return _declared(declared, name, axis, observed) or filled

    ratings = [
        Rating(
            name,
            settled(name, "autonomy", autonomy[name]),
            settled(name, "alignment", alignment[name]),
            {mode: seen[mode] for mode in aspect.modes if mode in seen},
        )
        for name, aspect in ASPECTS.items()
    ]
    return Profile(service, [shape.run.id for shape in shapes], ratings, _links(shapes))


def _declared(declared: Sequence[DeclaredLevels], name: AspectName, axis: Axis, observed: Level) -> Level | None:
    for levels in reversed(declared):
        if levels.aspect == name and (value := getattr(levels, axis)) is not None:
            evidence = levels.note or "Declared in the settings."
            if observed.value is not None and observed.value != value:
                evidence += (
                    f" The runs suggest {observed.value}, {LEVEL_NAMES[axis][observed.value]}: {observed.evidence}"
                )
            return Level(value, evidence, "declared")
    return None


def _modes_seen(connection: sa.Connection, run_ids: Sequence[str]) -> dict[str, int]:
    table = findings.c
    counted = table.run_id.in_(run_ids), table.severity != "info", table.feedback.is_distinct_from("wrong")
    query = sa.select(table.mode, sa.func.count(table.run_id.distinct())).where(*counted).group_by(table.mode)
    return {row[0]: row[1] for row in connection.execute(query)}


def _links(shapes: Sequence[Shape]) -> Counter[Link]:
    agents = dict.fromkeys(made_up_agents(shapes)[0], NEW_AGENTS)
    tools = dict.fromkeys(made_up_tools(shapes)[0], NEW_TOOLS)
    links: Counter[Link] = Counter()
    for shape in shapes:
        for (source, target, kind), count in shape.links.items():
            links[agents.get(source, source), (tools if kind == "calls" else agents).get(target, target), kind] += count
    # If one agent both addresses another and is followed by it, merge the two links into one.
    for source, target, kind in list(links):
        if kind == "follows" and (source, target, "talks") in links:
            links[source, target, "talks"] += links.pop((source, target, kind))
    return links
