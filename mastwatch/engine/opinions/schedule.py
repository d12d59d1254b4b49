"""When a run or a series of runs is due for a check, and when an answer of stuck is confirmed."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from mastwatch.engine.opinions.messages import Opinion, Reason

LONGEST_GAP = 50


class Pace(NamedTuple):
    first_check: int
    shortest_gap: int

    def gap_after(self, elapsed: int) -> int:
        """Each gap is half as long as all that came before it, so checks thin out while nothing changes."""
        return min(max(elapsed // 2, self.shortest_gap), LONGEST_GAP)


RUN_PACE = Pace(first_check=16, shortest_gap=4)
"""In steps. Scheduled checks fall at 16, 24, 36, 54, 81, 121 and then every 50."""
SERIES_PACE = Pace(first_check=6, shortest_gap=2)
"""In runs. Scheduled checks fall at 6, 9, 13, 19 and so on."""


class Schedule(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Its positions count a run's steps, or a series' runs, from 1. Zero means none.

    It is stored in the same transaction as the events that it counts, so no check is requested twice, even after a
    crash. A stored format: add fields with defaults, and never rename one.
    """

    steps: int = 0
    next_scheduled: int = 0
    asked_at: int = 0
    answered_at: int = 0
    concern_since: int = 0
    """Where the present suspicion, or the present answers of stuck, began."""
    stuck_at: int = 0
    """Where the latest answer was stuck, unless a later one has cleared it."""
    stuck_since_event: int | None = None
    stuck_after_nudges: int = 0
    """How many nudges the run had been given when the model last found it stuck."""
    patient_until: int = 0
    recovered_at: int = 0
    """Where the rules last saw the run get over a loop."""

    def due(self, pace: Pace, *, suspicious: bool = False, alerting: bool = False) -> Reason | None:
        """Return the reason for a check now, if there is one, and note that it has been requested."""
        steps = self.steps
        scheduled = steps >= (self.next_scheduled or pace.first_check)
        if scheduled:
            self.next_scheduled = steps + pace.gap_after(steps)
        reason: Reason = "schedule"
        if alerting or self.stuck_at or suspicious:
            reason = "recovery" if alerting else "confirmation" if self.stuck_at else "suspicion"
            self.concern_since = self.concern_since or steps
        elif scheduled:
            # Ending a concern only here keeps a suspicion that comes and goes from being checked every few steps.
            self.concern_since = 0
        else:
            return None
        if steps - self.asked_at < (pace.shortest_gap if scheduled else self.follow_up_gap(pace, self.asked_at)):
            return None
        self.asked_at = steps
        return reason

    def follow_up_gap(self, pace: Pace, checked_at: int) -> int:
        return pace.gap_after(checked_at - self.concern_since)

    def check_again_soon(self) -> None:
        """Make the next check fall a few steps from now, and no sooner."""
        self.asked_at = self.concern_since = self.steps

    def note_recovery(self, *, paged: bool) -> None:
        """The rules no longer suspect what came before. If they paged for it, an answer about it has nothing to add."""
        self.recovered_at = self.steps
        if paged:
            self.answered_at = self.steps

    def is_stale(self, opinion: Opinion) -> bool:
        return opinion.request.step <= self.answered_at

    def take(self, opinion: Opinion) -> bool:
        """Note an answer that is not stale, and return whether it is a confirmed stuck."""
        request = opinion.request
        self.answered_at = request.step
        if opinion.verdict != "stuck":
            self.stuck_at, self.stuck_since_event = 0, None
            return False
        # An answer from before a long outage confirms nothing.
        second_in_a_row = bool(self.stuck_at) and request.step - self.stuck_at <= LONGEST_GAP
        if not second_in_a_row:
            self.concern_since = request.step
        self.stuck_at, self.stuck_after_nudges = request.step, request.nudges
        self.stuck_since_event = opinion.loop.first_event if opinion.loop else None
        return second_in_a_row or (request.suspicious and request.step > self.recovered_at)
