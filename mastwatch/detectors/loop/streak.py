"""A streak is the series of steps on one route that have each repeated something and brought nothing new."""

from __future__ import annotations

from itertools import takewhile

import msgspec

from mastwatch import hints
from mastwatch.bounded import keep_latest
from mastwatch.detectors.loop.waits import WaitRule
from mastwatch.detectors.step import ScoredStep, add_evidence
from mastwatch.findings import Evidence, Likeness
from mastwatch.progress.extractor import MeasuredStep, Occurrence

_AGENTS_KEPT = 8
_INTERVALS_KEPT = 3


class Streak(msgspec.Struct, omit_defaults=True, gc=False):
    kind: str
    tool: str | None
    to: str | None
    agents: dict[str, int]
    """Those who have taken part, each with the index of its latest step."""
    first: Occurrence
    """The step that was then repeated if that is known, and otherwise the first repeat."""
    last: Occurrence
    count: int
    """Its steps, `first` included."""
    evidence: list[Evidence]

    # These feed the decision.
    rounds: float = 0.0
    """See `Counts.rounds`."""
    deferred_rounds: float = 0.0
    """What the timed wait rules have held back. It counts once the wait has gone on for too long."""
    intervals: tuple[float, ...] = ()
    unchanged: int = 0
    """How many of its latest steps in a row have had the shape of result that the one before had."""
    progress_since: float = 0.0
    """Steps of progress since its latest repeat."""
    suspicious: bool = False
    """Its latest step got at least that verdict."""
    alerted: bool = False
    """It has reached a warning or a page."""

    # These feed the description.
    same_action: bool = True
    likeness: Likeness = "same"
    failing: bool = False
    reworded: int = 0
    blank: int = 0
    polite: int = 0
    waits: int = 0
    tokens: int = 0
    dollars: float | None = None

    @classmethod
    def starting_at(cls, step: ScoredStep, measured: MeasuredStep, last_recovery: int) -> Streak:
        """Return a streak to which `step` can be added, with the steps that it repeats already counted.

        The model lets the first repeats of a loop pass, so the streak reaches back over those too. It stops at
        `last_recovery`, since the steps before that were counted in an earlier loop.
        """
        event, now = step.event, measured.occurrence
        before = [each for each in measured.before if each.event >= last_recovery]
        repeated = list(takewhile(lambda each: each.action == now.action, reversed(before)))[::-1]
        repeated = repeated if all(each.result_shape == now.result_shape for each in repeated) else repeated[-1:]
        if not repeated and before and before[-1].result_shape == now.result_shape != 0:
            repeated = [before[-1]]
        if not repeated:
            return cls(step.kind, event.tool, event.to, {}, now, now, 0, [])
        first = repeated[0]
        # No text is kept of a step until it recurs, so only an exact repeat can supply the first one's excerpt.
        exact = (first.action, first.result) == (now.action, now.result)
        evidence = [Evidence(first.event, first.agent, step.evidence().excerpt if exact else "")]
        agents = {each.agent: each.event for each in repeated}
        streak = cls(step.kind, event.tool, event.to, agents, first, repeated[-1], len(repeated), evidence)
        if any(each.result != first.result for each in repeated):
            streak.likeness = "similar"
        return streak

    def add(self, step: ScoredStep, measured: MeasuredStep) -> None:
        """Count a repeat. `add_round` then says how much it weighs."""
        event, now, first = step.event, measured.occurrence, self.first
        if self.count and now.time is not None and self.last.time is not None:
            self.intervals = (*self.intervals[1 - _INTERVALS_KEPT :], now.time - self.last.time)
        self.unchanged = self.unchanged + 1 if now.result_shape == self.last.result_shape else 0
        self.last, self.to, self.progress_since = now, event.to, 0.0
        self.count += 1
        keep_latest(self.agents, event.agent, step.index, _AGENTS_KEPT)
        self.same_action &= now.action == first.action
        if now.result_shape != first.result_shape and now.result != first.result:
            self.likeness = "varied"
        elif now.result != first.result and self.likeness == "same":
            self.likeness = "similar"
        self.tokens += step.tokens
        if step.dollars is not None:
            self.dollars = (self.dollars or 0.0) + step.dollars
        add_evidence(self.evidence, step.evidence())
        if step.kind == "tool":
            self.failing = step.failed
        elif step.kind == "message":
            self.reworded += measured.features.new_pair_share > 0.5
            self.blank += not measured.features.action_size
            self.polite += step.says(hints.COURTESY)

    def add_round(self, weight: float, wait: WaitRule | None) -> None:
        """Add the latest step to `rounds`. A wait rule divides its weight by the rule's limit."""
        counted = weight / wait.limit if wait else weight
        self.rounds += counted
        if wait and wait.timed:
            self.deferred_rounds += weight - counted
            self.waits += 1

    @property
    def is_a_wait(self) -> bool:
        return 2 * self.waits >= self.count
