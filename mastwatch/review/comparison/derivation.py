"""Derive releases for a service that names none, from its agents' prompts, tools and models.

One run cannot show whether new words in a prompt are an edit or a customer's name. The runs that follow can, because an
edit is in all of them. So each agent has a set of usual phrases. A release begins when some phrase has been added or
removed in so many runs in a row that chance does not explain it, given how often that phrase has differed before.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Mapping

import msgspec

from mastwatch.bounded import keep_latest

PREFIX = "auto-"

# A change must be in at least this many runs in a row to begin a release.
MIN_RUNS_IN_A_ROW = 5
# A phrase must have been usual for this many runs before its removal counts as a change.
MIN_RUNS_BEFORE = 5
# The probability that a phrase differs in so many runs in a row by chance must be below this, divided by the square of
# the agent's number of runs. Each run is another chance of a false release, and the division keeps the sum of those
# chances small however many runs there are.
FALSE_CHANCE = 0.001
# Phrases are hashed into this many counters, which bounds the memory. A collision cannot cause a false release: it only
# means that more runs in a row are needed.
COUNTERS = 4_096
MAX_AGENTS = 50
MAX_RELEASES = 20
# The turns of one conversation, or of one user, share details such as a name, so they count as one run for an hour. An
# "asker" is that conversation or user.
RECENT_ASKERS = 4
SAME_ASKER_SECONDS = 3_600


class PhraseChange(msgspec.Struct, array_like=True):
    """The phrases of one agent that a release added and removed."""

    added: set[int]
    removed: set[int]

    def votes(self, phrases: set[int]) -> int:
        """Return a positive number if the phrases are more like those after the change than those before it."""
        as_after = len(self.added & phrases) + len(self.removed - phrases)
        return 2 * as_after - len(self.added) - len(self.removed)


class Release(msgspec.Struct, array_like=True):
    number: int
    began: float
    changes: dict[str, PhraseChange]


class PhraseStreak(msgspec.Struct, array_like=True, gc=False):
    """The latest runs in a row in which one phrase differed from what is usual."""

    runs: int
    began: float
    run_before: float
    """When the last run before them began."""


class AgentHistory(msgspec.Struct):
    usual: set[int]
    runs: int = 0
    latest_run: float = 0.0
    differences: dict[int, int] = {}
    """For each counter, how many times one of its phrases has differed from what is usual."""
    first_differed: dict[int, float] = {}
    streaks: dict[int, PhraseStreak] = {}
    askers: dict[str, float] = {}

    def count(self, phrases: set[int], began: float) -> None:
        streaks = {}
        for phrase in phrases ^ self.usual:
            streak = streaks[phrase] = self.streaks.get(phrase) or PhraseStreak(0, began, self.latest_run)
            streak.runs += 1
            counter = phrase % COUNTERS
            self.differences[counter] = self.differences.get(counter, 0) + 1
            self.first_differed.setdefault(counter, began)
        self.streaks, self.runs, self.latest_run = streaks, self.runs + 1, began

    def was_established(self, phrase: int) -> bool:
        """Whether the phrase had its usual state in most of the earlier runs, and in at least `MIN_RUNS_BEFORE`."""
        runs, differed = self._before_streak(phrase)
        return runs - differed >= MIN_RUNS_BEFORE and differed <= runs / 2

    def is_beyond_chance(self, phrase: int) -> bool:
        runs, differed = self._before_streak(phrase)
        chance_in_one_run = (differed + 0.5) / (runs + 1)
        return self.streaks[phrase].runs * math.log(chance_in_one_run) < math.log(FALSE_CHANCE / self.runs**2)

    def accept(self, phrase: int, *, edited: bool) -> None:
        """Make the phrase's presence or absence in the latest runs the usual state."""
        runs, differed = self._before_streak(phrase)
        # After an edit, the phrase's count of differences starts from zero. Otherwise our idea of what is usual was
        # wrong, and the runs that had seemed usual are the ones that differed.
        self.differences[phrase % COUNTERS] = 0 if edited else runs - differed
        self.first_differed.pop(phrase % COUNTERS, None)
        self.usual ^= {phrase}
        del self.streaks[phrase]

    def _before_streak(self, phrase: int) -> tuple[int, int]:
        """Return the number of runs before the phrase began to differ, and in how many it may have differed."""
        streak = self.streaks[phrase].runs
        runs = self.runs - streak
        return runs, min(runs, max(0, self.differences[phrase % COUNTERS] - streak))


class ReleaseHistory(msgspec.Struct):
    """What has been learned about one service. A stored format: add fields with defaults, and never rename one."""

    releases: list[Release] = []
    agents: dict[str, AgentHistory] = {}

    def learn(self, agent: str, phrases: set[int], began: float, asker: str) -> float | None:
        """Learn from one agent's phrases in the next run.

        If that confirms a change, return the time from which earlier runs must be assigned to a release again.
        """
        history = self.agents.get(agent) or AgentHistory(set(phrases))
        keep_latest(self.agents, agent, history, MAX_AGENTS)
        if not self.releases:
            self.releases.append(Release(1, began, {}))
            history.count(phrases, began)
            return began
        if asker:
            if began - history.askers.get(asker, -math.inf) < SAME_ASKER_SECONDS:
                return None
            keep_latest(history.askers, asker, began, RECENT_ASKERS)
        history.count(phrases, began)

        lasting = {phrase for phrase, streak in history.streaks.items() if streak.runs >= MIN_RUNS_IN_A_ROW}
        if not lasting:
            return None
        established = {phrase for phrase in lasting if history.was_established(phrase)}
        for phrase in lasting - established:
            history.accept(phrase, edited=False)
        # While old and new processes both run, the latest change comes and goes. That is not a further release.
        confirmed = [phrase for phrase in established - self._latest_change(agent) if history.is_beyond_chance(phrase)]
        return self._begin_release(agent, history, confirmed, established) if confirmed else None

    def release_of(self, setups: Mapping[str, set[int]], began: float) -> str:
        """Return the release whose phrases are most like the run's, and among equals the one nearest in time."""
        if not self.releases:
            return ""
        current = max((place for place, release in enumerate(self.releases) if release.began <= began), default=0)
        likeness, ranked = 0, []
        for place, release in enumerate(self.releases):
            likeness += sum(change.votes(setups[agent]) for agent, change in release.changes.items() if agent in setups)
            ranked.append((likeness, -abs(place - current), release.number))
        return f"{PREFIX}{max(ranked)[2]}"

    @property
    def changed_agents(self) -> set[str]:
        """Only these agents' phrases can tell one release from another."""
        return {agent for release in self.releases for agent in release.changes}

    def covers(self, began: float) -> bool:
        """Whether the release that was current at that time is still remembered."""
        return not self.releases or self.releases[0].number == 1 or self.releases[0].began <= began

    def _latest_change(self, agent: str) -> set[int]:
        changes = [release.changes[agent] for release in self.releases if agent in release.changes]
        return changes[-1].added | changes[-1].removed if changes else set()

    def _begin_release(self, agent: str, history: AgentHistory, confirmed: list[int], changed: set[int]) -> float:
        streak = max((history.streaks[phrase] for phrase in confirmed), key=lambda streak: streak.runs)
        # A canary may have had the change long before it was in every run.
        first_seen = max(history.first_differed.get(phrase % COUNTERS, streak.began) for phrase in confirmed)
        change = PhraseChange(added=changed - history.usual, removed=changed & history.usual)
        latest = self.releases[-1]
        if latest.changes and agent not in latest.changes and streak.run_before < latest.began:
            # The agent has not run unchanged since another agent changed, so one deployment changed both.
            latest.changes[agent] = change
        else:
            new = Release(latest.number + 1, streak.began, {agent: change})
            self.releases = [*self.releases[1 - MAX_RELEASES :], new]
        for phrase in changed:
            history.accept(phrase, edited=True)
        return min(first_seen, streak.began)


def pack(phrases: Iterable[int]) -> bytes:
    return array("I", phrases).tobytes()


def unpack(packed: bytes) -> set[int]:
    return set(array("I", packed))
