"""The list of runs that are looping now, for the home page."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from mastwatch.engine.record import RunRecord
from mastwatch.store import Store, runs, summaries
from mastwatch.store.silences import active_silences

LOOPING_READ = 500
GROUPS = 8


@dataclass(frozen=True, slots=True)
class Stuck:
    """Runs that are stuck on the same thing, grouped as their alerts are. The costliest comes first."""

    runs: list[RunRecord]
    silenced: bool


@dataclass(frozen=True, slots=True)
class Looping:
    count: int
    groups: list[Stuck]

    @property
    def unlisted(self) -> int:
        return self.count - sum(len(group.runs) for group in self.groups)


def looping_now(store: Store, service: str | None, release: str | None, now: float) -> Looping:
    with store.read() as connection:
        found = runs.search(connection, limit=LOOPING_READ, looping=True, service=service, release=release)
        count = summaries.looping_count(connection, service, release) if len(found) == LOOPING_READ else len(found)
        silences = active_silences(connection, now)
    alike: dict[tuple[object, ...], list[RunRecord]] = defaultdict(list)
    for run in sorted(found, key=lambda run: (-((run.incident and run.incident.tokens_per_minute) or 0), run.began)):
        if page := run.page:
            silenced = any(silence.matches(page) for silence in silences)
            alike[silenced, page.muted == "shadow", run.service, page.tool or page.pattern].append(run)
    # Groups whose alerts are being sent come before those that are silenced or in shadow mode.
    groups = sorted(alike.items(), key=lambda item: (item[0][:2], -len(item[1])))
    return Looping(count, [Stuck(members, silenced=bool(key[0])) for key, members in groups[:GROUPS]])
