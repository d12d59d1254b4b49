"""The loop detector. It signs its findings as `loop` if calls are involved, and as `dialogue` if there is only talk."""

from __future__ import annotations

import msgspec

from mastwatch import hints
from mastwatch.bounded import keep_latest
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.loop.decision import SUSPICIOUS, Counts, decide
from mastwatch.detectors.loop.description import describe
from mastwatch.detectors.loop.streak import Streak
from mastwatch.detectors.loop.waits import Activity, Round, WaitRule, wait_rule_for
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Signal
from mastwatch.progress.extractor import MeasuredStep
from mastwatch.progress.memory import STEPS_KEPT

_STREAKS_KEPT = 16
_STEADY_ROUNDS = 2
# A streak ends after this many steps of progress with no repeat between them. Progress by an agent that is not part of
# the streak counts for less, since one agent can be stuck while the others work.
_PROGRESS_TO_END = 3
_OTHER_AGENTS_PROGRESS = 1 / 8
# A run may be told how long a job will take in one of the last few texts before it starts to wait. It may then wait
# for twice that time, up to ten times `max_wait_seconds`.
_TEXTS_KEPT, _TEXT_CHARS = 3, 200
_ESTIMATE_OVERRUN, _MAX_WAIT_EXTENSION = 2, 10


class LoopDetector(Rule):
    name = "loop"
    kinds = ("tool", "message", "handoff", "model")

    streaks: dict[int, Streak] = msgspec.field(default_factory=dict)
    """By route."""
    exact_repeats: dict[int, int] = msgspec.field(default_factory=dict)
    """For each step that has recurred exactly, how many times in a row it has done so."""
    last_new_step: int = -1
    """The index of the last step that was not an exact repeat."""
    last_new_call_or_input: int = -1
    """The same, but counting only calls and users' messages."""
    last_recovery: int = -1
    """The index of the step that last ended a streak which had been reported."""
    activity: Activity = msgspec.field(default_factory=Activity)
    texts_before_waiting: list[str] = msgspec.field(default_factory=list)

    @property
    def suspicious(self) -> bool:
        return any(streak.suspicious for streak in self.streaks.values())

    def stuck(self, rules: DetectionConfig) -> bool:
        return any(streak.alerted for streak in self.streaks.values())

    def observe(self, step: ScoredStep) -> Signal | None:
        if step.kind == "model":
            self.activity.note_model_call(step)
            return None
        self.activity.note_step(step)
        measured = step.measured
        if measured is None:
            # Remarks and a framework's own messages are bookkeeping. Content that was not captured may be anything.
            if step.is_step:
                self._note_new_step(step)
                self._note_progress(step)
            return None
        exact_repeats = self._count_exact_repeats(step, measured)
        if self.streaks and self._ends_wait(step, measured):
            self._end_streak(measured.route, step)
            step.progress = step.ends_wait = True
            self._note_progress(step)
            return None
        if step.score >= SUSPICIOUS or exact_repeats:
            step.progress, step.fruitless = False, True
            name = "loop" if step.kind == "tool" else "dialogue"
            return None if name in step.rules.disabled else self._note_repeat(step, measured, exact_repeats)
        # An exact repeat amid new steps is routine, like running the tests after each edit, and is neither.
        step.progress = not measured.repeat
        if step.progress:
            self._note_progress(step)
        return None

    def _count_exact_repeats(self, step: ScoredStep, measured: MeasuredStep) -> int:
        """The exact-repeat rule: count how often this step has recurred with only other exact repeats between."""
        if not measured.repeat:
            self._note_new_step(step)
            return 0
        # Talk may be what a successful call is for, but talk alone cannot mend a call that fails.
        last_new = self.last_new_call_or_input if step.event.error else self.last_new_step
        key, previous_at = measured.repeat
        count = self.exact_repeats.get(key, 0) + 1 if previous_at >= last_new else 0
        keep_latest(self.exact_repeats, key, count, STEPS_KEPT)
        return count

    def _note_new_step(self, step: ScoredStep) -> None:
        self.last_new_step = step.index
        if step.kind == "tool" or step.event.role == "user":
            self.last_new_call_or_input = step.index

    def _ends_wait(self, step: ScoredStep, measured: MeasuredStep) -> bool:
        """Whether the call that was being repeated has now got what the run was waiting for."""
        streak, now = self.streaks.get(measured.route), measured.occurrence
        if streak is None or step.kind != "tool" or step.event.error or now.action != streak.last.action:
            return False
        if step.score < SUSPICIOUS and not measured.repeat:
            return True
        # A result that had stopped changing has changed. That ends a wait even if an earlier one ended the same way.
        changed = streak.unchanged >= _STEADY_ROUNDS and now.result_shape != streak.last.result_shape
        return changed and (streak.is_a_wait or not measured.features.same_result_shape)

    def _note_repeat(self, step: ScoredStep, measured: MeasuredStep, exact_repeats: int) -> Signal | None:
        streak = self.streaks.get(measured.route) or Streak.starting_at(step, measured, self.last_recovery)
        keep_latest(self.streaks, measured.route, streak, _STREAKS_KEPT)
        began = _start_of_round(step, measured, streak)
        streak.add(step, measured)
        wait = wait_rule_for(Round(step, began, measured.previous, streak.agents, streak.intervals, self.activity))
        streak.add_round(1.0 if exact_repeats else step.score, wait)

        step.counts = self._counts(step, streak, exact_repeats, wait)
        step.decision = decide(step.counts, step.rules.repeats, step.patience)
        step.waiting, step.likeness = step.counts.wait is not None, streak.likeness
        verdict = step.decision.verdict
        streak.suspicious = verdict != "working"
        if verdict == "working" or verdict == "suspicious":
            return None
        # A loop gets one warning and one page, however many routes it runs through.
        is_news = not step.paged and (verdict == "page" or not self.stuck(step.rules))
        streak.alerted = True
        return describe(verdict, streak, self.streaks.values()) if is_news else None

    def _counts(self, step: ScoredStep, streak: Streak, exact_repeats: int, wait: WaitRule | None) -> Counts:
        if wait is None:
            # Several steps that all repeat are a surer sign than one, so a cycle of three or more needs fewer rounds.
            rounds = max(streak.rounds, sum(each.rounds for each in self.streaks.values()) / 2)
            return Counts(step.score, exact_repeats, rounds, None)
        if wait.timed and self._has_waited_too_long(step, streak):
            return Counts(step.score, exact_repeats, streak.rounds + streak.deferred_rounds, None, overdue=True)
        return Counts(step.score, exact_repeats, streak.rounds, wait.name)

    def _has_waited_too_long(self, step: ScoredStep, streak: Streak) -> bool:
        # An agent that waits for another has not waited in vain for as long as the other makes progress.
        progress = self.activity.progress_by_others(streak.agents)
        since = progress.time if progress and progress.event > streak.first.event else streak.first.time
        if step.time is None or since is None:
            return False
        waited, limit = step.time - since, step.rules.max_wait_seconds
        if waited < limit:
            return False
        estimate = max(map(hints.stated_seconds, self.texts_before_waiting), default=0.0)
        return waited >= min(_ESTIMATE_OVERRUN * estimate, _MAX_WAIT_EXTENSION * limit)

    def _note_progress(self, step: ScoredStep) -> None:
        event = step.event
        self.activity.note_progress(step)
        if text := event.result or event.text:
            self.texts_before_waiting = [*self.texts_before_waiting[1 - _TEXTS_KEPT :], text[:_TEXT_CHARS]]
        if not self.streaks:
            return
        for route, streak in list(self.streaks.items()):
            involved = event.agent in streak.agents or event.role == "user" or streak.kind != "tool"
            streak.progress_since += 1 if involved else _OTHER_AGENTS_PROGRESS
            streak.suspicious &= streak.progress_since < _PROGRESS_TO_END - 1
            # What repeats between calls that make progress is bookkeeping, such as a task list, and not a loop.
            is_own_call = step.kind == "tool" and event.agent in streak.agents
            if is_own_call or (step.measured and step.measured.route == route):
                streak.rounds /= 2
            if streak.progress_since >= _PROGRESS_TO_END:
                self._end_streak(route, step)

    def _end_streak(self, route: int, step: ScoredStep) -> None:
        if self.streaks.pop(route).alerted:
            self.last_recovery = step.index


def _start_of_round(step: ScoredStep, measured: MeasuredStep, streak: Streak) -> int:
    """Return the index of the event at which this step, or else one on its route, was last taken."""
    began = measured.same_action_at
    if began is None:
        began = measured.previous.event if measured.previous else step.index
    # Where several agents take the same step, each one's round began when it last took the step itself.
    return min(began, streak.agents.get(step.event.agent, began))
