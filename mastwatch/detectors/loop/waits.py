"""Wait rules: the reasons for which a healthy run repeats itself, and how long each is believed.

The model sees only content. These rules see only timing and who acted, and never a text's meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from itertools import pairwise
from typing import NamedTuple

import msgspec

from mastwatch.bounded import keep_latest
from mastwatch.detectors.step import ScoredStep
from mastwatch.progress.extractor import Occurrence

# Idle time of this length is deliberate. If the run does not report its model calls, the gap between two steps includes
# the model's time, so it must be longer.
PAUSE_SECONDS = 8
PAUSE_SECONDS_WITH_MODEL_TIME = 20
_LONG_PAUSE_SECONDS = 120
# Idle time of this length before a message from outside shows a timer. Without such a message, it takes the longer one.
TIMER_SECONDS, _SILENT_TIMER_SECONDS = 45, 600
# A call that waits on a timeout lasts at least this long, and nearly the same time in each round.
_BLOCKING_SECONDS, _BLOCKING_TOLERANCE = 3, 0.05
_SLOW_CALL_SECONDS = 10
# In a back-off each interval is at least this many times the one before.
_BACK_OFF_GROWTH = 1.4
# Without model calls to go by, steps by different agents that are this close together were started side by side.
_SIDE_BY_SIDE_SECONDS = 1
_OUTPUT_WORDS = 30
_AGENTS_KEPT = 32


class Moment(NamedTuple):
    event: int
    time: float | None


class Activity(msgspec.Struct, gc=False):
    """When the run last did each thing that a wait rule asks about, as the index of the event."""

    pause: int = -1
    long_pause: int = -1
    timer: int = -1
    person: int = -1
    """A user's message, after a pause."""
    slow_call: int = -1
    blocking_call: int = -1
    output: int = -1
    """An agent's message with enough new words to be work in itself."""
    progress: dict[str, Moment] = {}
    """By agent."""
    model_calls: dict[str, Moment] = {}
    """By agent, with the time at which the call began."""
    model_time_known: bool = False
    last_long_duration: float = 0.0

    def note_model_call(self, step: ScoredStep) -> None:
        duration = step.event.duration
        self.model_time_known |= duration is not None
        began = None if step.time is None else step.time - (duration or 0.0)
        keep_latest(self.model_calls, step.event.agent, Moment(step.index, began), _AGENTS_KEPT)

    def note_step(self, step: ScoredStep) -> None:
        event, idle = step.event, step.idle or 0.0
        if idle >= PAUSE_SECONDS:
            if self.model_time_known or idle >= PAUSE_SECONDS_WITH_MODEL_TIME:
                self.pause = step.index
            if event.role == "user":
                self.person = step.index
            if idle >= _LONG_PAUSE_SECONDS:
                self.long_pause = step.index
            if idle >= (_SILENT_TIMER_SECONDS if event.role == "assistant" else TIMER_SECONDS):
                self.timer = step.index
        if (duration := event.duration or 0.0) >= _BLOCKING_SECONDS and step.kind == "tool" and not event.error:
            if abs(duration - self.last_long_duration) <= _BLOCKING_TOLERANCE * duration:
                self.blocking_call = step.index
            if duration >= _SLOW_CALL_SECONDS:
                self.slow_call = step.index
            self.last_long_duration = duration
        said = step.measured.features.new_action_words if step.measured else step.new_words_in_remark
        if said >= _OUTPUT_WORDS and step.kind == "message" and event.role == "assistant":
            self.output = step.index

    def note_progress(self, step: ScoredStep) -> None:
        keep_latest(self.progress, step.event.agent, Moment(step.index, step.time), _AGENTS_KEPT)

    def progress_by_others(self, agents: Container[str]) -> Moment | None:
        return next((moment for agent, moment in reversed(self.progress.items()) if agent not in agents), None)


class Round(NamedTuple):
    """A repeated step, and what has happened since it last occurred."""

    step: ScoredStep
    began: int
    """The index of the event at which it last occurred."""
    previous: Occurrence | None
    """The previous step on its route."""
    agents: Container[str]
    """Those who have taken part in its streak."""
    intervals: tuple[float, ...]
    """The seconds between the latest steps of its streak."""
    activity: Activity


def _asked_together(round_: Round) -> bool:
    step, previous, calls = round_.step, round_.previous, round_.activity.model_calls
    if previous is None or step.event.role != "assistant":
        return False
    asked = calls.get(step.event.agent) or calls.get("")
    # A model has no reason to ask for the very same thing twice in one reply. If it seems to, then more likely some of
    # its calls go unreported.
    is_duplicate = asked and step.measured and step.measured.repeat and round_.began > asked.event
    if asked and asked.event < previous.event and not (is_duplicate and step.event.agent == previous.agent):
        return True
    if step.time is None or previous.time is None:
        return False
    if step.event.agent == previous.agent:
        # The two calls overlap by more than clocks can differ.
        return 2 * abs(step.time - previous.time) < (step.event.duration or 0.0)
    if asked and asked.time is not None:
        return asked.time < previous.time
    return step.time - (step.event.duration or 0.0) - previous.time < _SIDE_BY_SIDE_SECONDS


def _paused(round_: Round) -> bool:
    return max(round_.activity.pause, round_.activity.blocking_call) > round_.began


def _polling(round_: Round) -> bool:
    activity, measured = round_.activity, round_.step.measured
    if activity.blocking_call == round_.step.index or activity.long_pause > round_.began:
        return True
    # In a round of many steps by several agents, a short pause is more likely one agent being slow than a wait.
    is_team_round = measured and measured.features.other_agents_between and measured.features.steps_between > 1
    return _paused(round_) and not is_team_round


def _backing_off(round_: Round) -> bool:
    intervals = round_.intervals
    growing = all(later >= _BACK_OFF_GROWTH * earlier for earlier, later in pairwise(intervals))
    return (growing and len(intervals) == 3 and intervals[-1] >= 2) or (round_.step.event.error and _paused(round_))


def _others_at_work(round_: Round) -> bool:
    progress = round_.activity.progress_by_others(round_.agents)
    return round_.step.kind == "tool" and progress is not None and progress.event > round_.began


class WaitRule(NamedTuple):
    name: str
    reason: str
    limit: float
    """The loop is reported after this many times the usual number of rounds."""
    timed: bool
    """The rule also stops applying after `max_wait_seconds`."""
    covers_failures: bool
    applies: Callable[[Round], bool]


# The first rule that applies is used, so the most patient come first.
WAIT_RULES = (
    WaitRule(
        "timer",
        "A scheduler or a user started this round after a long idle time.",
        limit=200,
        timed=False,
        covers_failures=False,
        applies=lambda round_: round_.activity.timer > round_.began,
    ),
    WaitRule(
        "polling",
        "The run paused during this round, or a call blocked until its timeout.",
        limit=2000,
        timed=True,
        covers_failures=False,
        applies=_polling,
    ),
    WaitRule(
        "asked together",
        "The model asked for this step before it could have seen how the previous one turned out.",
        limit=16,
        timed=False,
        covers_failures=True,
        applies=_asked_together,
    ),
    WaitRule(
        "person",
        "A user spoke during this round, after a pause long enough to be a person's.",
        limit=8,
        timed=False,
        covers_failures=True,
        applies=lambda round_: round_.activity.person > round_.began,
    ),
    WaitRule(
        "output",
        "An agent wrote a message with plenty of new words during this round.",
        limit=8,
        timed=False,
        covers_failures=False,
        applies=lambda round_: round_.step.kind == "tool" and round_.activity.output > round_.began,
    ),
    WaitRule(
        "others at work",
        "Another agent made progress during this round, so the call may be watching it.",
        limit=4,
        timed=False,
        covers_failures=False,
        applies=_others_at_work,
    ),
    WaitRule(
        "back-off",
        "The run paused before it tried again, or the intervals between its tries are growing.",
        limit=4,
        timed=True,
        covers_failures=True,
        applies=_backing_off,
    ),
    WaitRule(
        "slow call",
        "A call in this round took ten seconds or more, so it may be worth making again.",
        limit=4,
        timed=True,
        covers_failures=False,
        applies=lambda round_: round_.activity.slow_call > round_.began,
    ),
)


def wait_rule_for(round_: Round) -> WaitRule | None:
    failed = round_.step.event.error
    return next((rule for rule in WAIT_RULES if (rule.covers_failures or not failed) and rule.applies(round_)), None)
