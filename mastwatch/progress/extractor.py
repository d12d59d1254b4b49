"""Compute the features of each step of one run. `features.py` says what they mean."""

from __future__ import annotations

from array import array
from collections.abc import Collection
from functools import lru_cache
from math import log1p
from operator import attrgetter
from typing import NamedTuple

import msgspec

from mastwatch.bounded import keep_latest
from mastwatch.events import Event
from mastwatch.progress.averages import MovingAverages
from mastwatch.progress.boilerplate import Boilerplate
from mastwatch.progress.features import (
    AVERAGED,
    COMMON_FIELD_USE,
    LONG_RATE,
    RECENT_RATE,
    ROUTE_RATE,
    Features,
    is_plainly_new,
)
from mastwatch.progress.fields import FieldTracker
from mastwatch.progress.fingerprint import sketches_of
from mastwatch.progress.memory import AS_PAIR, IN_ARGUMENTS, IN_INPUT, IN_MESSAGES, History, Totals, Vocabulary
from mastwatch.progress.numbers import Number, NumberTracker
from mastwatch.progress.sketch import Sketch, hash_text, packed, shape_of, sketch
from mastwatch.progress.stamps import Stamps

_ROUTES_KEPT = 16
_OCCURRENCES_KEPT = 3
# A result with more words than this is the same outcome whichever tool gives it. A shorter one, like "ok", is not.
_ACKNOWLEDGEMENT_WORDS = 8
_MAX_ROUTE_STEPS, _MAX_STEPS = 12, 24
# From this `argument_trend` on, a call is one of a numbered series. It is reached at the third step of one.
_NUMBERED_TREND = 0.4
# A step whose content was not captured may have brought anything, so it counts as this many new words.
_UNCAPTURED_WORDS = 20
_WORDS_PER_CHUNK = 6
_BLANK = sketch("")
_averaged = attrgetter(*AVERAGED)


class Occurrence(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Where a step took place, with the hashes that say whether another step is the same."""

    event: int
    time: float | None
    agent: str
    action: int
    result: int
    result_shape: int


class Repeat(NamedTuple):
    key: int
    """A hash that all occurrences of the step have in common."""
    previous_at: int
    """The index of the latest earlier event with its action."""


class MeasuredStep(msgspec.Struct, gc=False):
    features: Features
    action: Sketch | None
    result: Sketch | None
    route: int
    occurrence: Occurrence
    before: tuple[Occurrence, ...]
    """The last few steps on its route, oldest first."""
    same_action_at: int | None
    """The index of the latest earlier event with the same action or, if there is none, the same but for one field."""
    repeat: Repeat | None = None
    """It is set if the step is an exact repeat of an earlier one."""
    inputs: list[float] | None = None
    """The model's inputs, in the order of `INPUT_NAMES`. `None` if the step is plainly new."""

    @property
    def previous(self) -> Occurrence | None:
        return self.before[-1] if self.before else None


class _Route(msgspec.Struct, array_like=True, gc=False):
    averages: MovingAverages
    steps: int = 0
    latest: tuple[Occurrence, ...] = ()
    action_words: bytes = b""
    """Those of its latest step."""


class FeatureExtractor(msgspec.Struct, gc=False):
    vocabulary: Vocabulary = msgspec.field(default_factory=Vocabulary)
    history: History = msgspec.field(default_factory=History)
    numbers: NumberTracker = msgspec.field(default_factory=NumberTracker)
    boilerplate: Boilerplate = msgspec.field(default_factory=Boilerplate)
    routes: dict[int, _Route] = {}
    totals: Totals = msgspec.field(default_factory=Totals)
    recent_averages: MovingAverages = msgspec.field(default_factory=lambda: MovingAverages(RECENT_RATE))
    long_averages: MovingAverages = msgspec.field(default_factory=lambda: MovingAverages(LONG_RATE))
    fields: FieldTracker = msgspec.field(default_factory=FieldTracker)
    stamps: Stamps = msgspec.field(default_factory=Stamps)
    last_agent: str = ""
    steps_since_call: int = 0
    steps_since_plainly_new: int = 0

    def measure_call(self, index: int, event: Event, time: float | None) -> MeasuredStep | None:
        """Return `None` if too little was captured to tell this call's outcome from another's."""
        self.steps_since_call = 0
        _, action, result = sketches_of(event)
        if result is None and (action is None or not event.error):
            self.totals.result_words += _UNCAPTURED_WORDS
            return None
        route = _route("tool", event.tool or "")
        features = Features(is_call=True, failed=event.error, argument_count=-1)
        keys: list[int] = []
        # Arguments that were not captured equal nothing, so they get a hash that no other step has.
        exact, shape, but_one_field = hash((route, -index)), hash((route, 0)), None
        fields = action.fields() if action else {}
        if action:
            exact, shape = self._measure_action(features, action, route, IN_ARGUMENTS, keys)
            but_one_field = self.fields.measure(features, fields, route, self.history, keys)
        outcome = result or _BLANK
        result_shape = self._measure_result(features, outcome, action or _BLANK, route, (exact, shape), keys)
        # If only a field that every call has is different, the latest such call is the one to compare with.
        is_exact = features.same_action and features.changed_field_use < COMMON_FIELD_USE
        earlier_call = exact if is_exact else but_one_field
        if action and action.values and features.same_result_shape and not features.same_action:
            movement = self.numbers.compare(
                route, action.numbers(), None, self.fields.calls, hidden=not action.has_text
            )
            features.changed_argument_numbers, features.argument_trend = movement[0], max(movement[1:])
        is_known_call = features.same_step_shape or earlier_call
        if outcome.values and not features.same_step and (is_known_call or features.same_result_shape):
            # An error between two readings of a job's progress must not interrupt their trend.
            series = [hash((earlier_call or shape, event.error))] if is_known_call else []
            # Nor must a change in the arguments, such as another timeout, so the result's shape has a series too.
            series += [hash((route, result_shape))] if features.same_result_shape else []
            self._measure_numbers(features, outcome, self.boilerplate.without_counters(outcome.numbers()), series, time)
        occurrence = Occurrence(index, time, event.agent, exact, outcome.exact, result_shape)
        repeat = None
        if (unstamped := self.stamps.hash_without(fields, route)) is not None:
            repeat = self._repeat_but_for_stamps(features, hash((unstamped, outcome.exact)), keys)
        step = self._finish(features, action, result, route, occurrence, keys, earlier_call)
        step.repeat = step.repeat or repeat
        return step

    def measure_turn(self, index: int, event: Event, time: float | None) -> MeasuredStep | None:
        """Measure a message or a handoff. Return `None` for a message whose text was not captured."""
        self.steps_since_call = min(self.steps_since_call + 1, _MAX_STEPS)
        is_handoff = event.kind == "handoff"
        said, passed_on, _ = sketches_of(event)
        text = said or passed_on or (_BLANK if is_handoff else None)
        if text is None:
            self.totals.result_words += _UNCAPTURED_WORDS
            return None
        route = _route(event.kind, event.agent)
        features = Features(is_handoff=is_handoff, from_user=event.role == "user")
        keys: list[int] = []
        # The same words to another receiver are another action.
        addressed = hash((route, _route("to", event.to or "")))
        place = IN_INPUT if features.from_user else IN_MESSAGES
        exact, _ = self._measure_action(features, text, addressed, place, keys)
        features.same_step, features.same_step_shape = features.same_action, features.same_action_shape
        if text.pairs:
            features.new_pair_share = self.vocabulary.add(text.pairs, AS_PAIR)[0] / len(text.pairs)
        elif text.long:
            features.new_pair_share = features.new_action_share
        if text.values and not features.same_action and features.new_action_share < 0.5:
            self._measure_numbers(features, text, text.numbers(), [route], time)
        occurrence = Occurrence(index, time, event.agent, exact, 0, 0)
        return self._finish(features, text, None, route, occurrence, keys, exact if features.same_action else None)

    def count_new_words(self, event: Event) -> int:
        """Add the words of a message that is not a step to the vocabulary, and return how many were new."""
        text = sketches_of(event).text
        if text is None:
            return 0
        new = self.vocabulary.add(text.words, IN_MESSAGES)[0]
        return new * _WORDS_PER_CHUNK if text.long else new

    def _measure_action(
        self, features: Features, action: Sketch, route: int, place: int, keys: list[int]
    ) -> tuple[int, int]:
        """Return the hashes of the action and of its shape, which are also added to `keys`."""
        exact, shape = hash((route, action.exact)), hash((route, action.shape, 1))
        keys += exact, shape
        features.action_size = action.size
        features.same_action_shape = self.history.count(shape)
        if features.same_action_shape:
            features.same_action = self.history.count(exact)
        new_words, features.supplied_words = self.vocabulary.add(action.words, place)
        if new_words and not features.same_action_shape:
            features.new_action_words, features.new_action_share = new_words, new_words / len(action.words)
        if action.values:
            features.new_action_values, features.supplied_values = self.vocabulary.add(action.values, place)
        return exact, shape

    def _measure_result(
        self, features: Features, result: Sketch, action: Sketch, route: int, call: tuple[int, int], keys: list[int]
    ) -> int:
        """`call` holds the hashes of the action and of its shape. Return the hash of the result's shape."""
        history, (action_exact, action_shape) = self.history, call
        # Words that only echo the arguments are not part of the result's shape.
        echoes = not result.long and not action.words.isdisjoint(result.words)
        words_hash = shape_of(result.words - action.words) if echoes else result.shape
        any_tool = features.failed or len(result.words) > _ACKNOWLEDGEMENT_WORDS
        shape, exact = hash((0 if any_tool else route, words_hash, 2)), hash((route, result.exact, 3))
        step, step_shape = hash((action_exact, result.exact)), hash((action_shape, words_hash))
        keys += shape, exact, step, step_shape

        features.same_result_shape = history.count(shape)
        # An identical result may echo other words of other arguments, and so have another shape.
        if features.same_result_shape or not result.long:
            features.same_result = history.count(exact)
            features.same_result_shape = max(features.same_result_shape, features.same_result)
        if features.same_result_shape:
            features.same_step_shape = history.count(step_shape)
            features.same_step = history.count(step) if features.same_action else 0
        self.boilerplate.add(result, is_unlike=not (features.same_action or features.same_result_shape))
        boilerplate = self.boilerplate.known_words
        features.boilerplate_words = len(boilerplate)
        features.result_words = len(result.words) * _WORDS_PER_CHUNK if result.long else len(result.words - boilerplate)
        new_words = self.vocabulary.add(result.words, IN_INPUT)[0]
        # The vocabulary may have forgotten the words of a result that the history still knows.
        if new_words and not features.same_result_shape:
            features.new_result_words, features.new_result_share = new_words, new_words / len(result.words)
        if result.values:
            new_values = self.vocabulary.add(result.values, IN_INPUT)[0]
            if not features.same_result:
                features.new_result_values = new_values
                features.new_value_share = new_values / (len(result.words) + len(result.values))
        return shape

    def _repeat_but_for_stamps(self, features: Features, key: int, keys: list[int]) -> Repeat | None:
        keys.append(key)
        # A stamp is a new value. One that a result or a user gave is the next item of a list.
        earlier = self.history.latest(key) if features.new_action_values and not features.supplied_values else None
        return Repeat(key, earlier[1].event) if earlier else None

    def _measure_numbers(
        self, features: Features, text: Sketch, numbers: list[Number], series: list[int], time: float | None
    ) -> None:
        """Add the numbers to each series of readings, and take the features from the one that advances most."""
        hidden = features.numbers_hidden = not text.has_text
        movements = [self.numbers.compare(key, numbers, time, self.fields.calls, hidden=hidden) for key in series]
        movement = max(movements, key=lambda each: each.advancing_trend + each.trend_to_an_end)
        features.changed_numbers, features.advancing_trend, features.trend_to_an_end, features.counting_trend = movement

    def _finish(
        self,
        features: Features,
        action: Sketch | None,
        result: Sketch | None,
        route_key: int,
        occurrence: Occurrence,
        keys: list[int],
        same_action_key: int | None,
    ) -> MeasuredStep:
        """Add what depends on the steps before this one, and remember it."""
        route = self.routes.get(route_key) or _Route(MovingAverages(ROUTE_RATE))
        keep_latest(self.routes, route_key, route, _ROUTES_KEPT)
        step = MeasuredStep(features, action, result, route_key, occurrence, route.latest, None)
        words = (action or _BLANK).words
        features.route_steps = min(route.steps, _MAX_ROUTE_STEPS)
        earlier = None if same_action_key is None else self.history.latest(same_action_key)
        if features.same_action and same_action_key != occurrence.action:
            same = self.history.latest(occurrence.action)
        else:
            same = earlier
        if same:
            step.same_action_at = same[1].event
            if features.same_step:
                step.repeat = Repeat(hash((occurrence.action, occurrence.result)), step.same_action_at)

        if is_plainly_new(features):
            self.steps_since_plainly_new = 0
            route.averages.plainly_new_steps += 1
            self.recent_averages.plainly_new_steps += 1
            self.long_averages.plainly_new_steps += 1
        else:
            features.steps_since_call = self.steps_since_call
            features.steps_since_plainly_new = min(self.steps_since_plainly_new, _MAX_STEPS)
            self.steps_since_plainly_new += 1
            if route.steps:
                _compare_with_previous(features, words, array("H", route.action_words))
            if earlier := earlier or self.history.latest(route_key):
                _measure_between(features, *earlier, self.totals)
            values = list(map(log1p, _averaged(features)))
            step.inputs = [
                *msgspec.structs.astuple(features),
                *route.averages.add(values),
                *self.recent_averages.add(values),
                *self.long_averages.add(values),
            ]

        route.steps, route.action_words = route.steps + 1, packed(words)
        route.latest = (*route.latest[1 - _OCCURRENCES_KEPT :], occurrence)
        self._add_to_totals(features, occurrence)
        self.history.add(self.totals, [route_key, *keys])
        return step

    def _add_to_totals(self, features: Features, occurrence: Occurrence) -> None:
        totals = self.totals
        totals.event = occurrence.event
        totals.result_words += features.new_result_words
        totals.trend += features.advancing_trend + features.trend_to_an_end
        totals.numbered_calls += features.argument_trend >= _NUMBERED_TREND
        totals.agent_changes += occurrence.agent != self.last_agent
        self.last_agent = occurrence.agent
        # What is new in a field that every call has, such as an explanation, does not make the call a new one.
        if not features.same_action and features.changed_field_use < COMMON_FIELD_USE:
            totals.action_words += features.new_action_words + features.supplied_words
            totals.new_calls += features.is_call and not features.failed


def _compare_with_previous(features: Features, words: set[int], previous_words: Collection[int]) -> None:
    shared = len(words.intersection(previous_words))
    features.overlap = shared / (max(len(words), len(previous_words)) or 1)
    features.reused_words = max(len(words) - shared - features.new_action_words - features.supplied_words, 0)


def _measure_between(features: Features, steps: int, then: Totals, now: Totals) -> None:
    features.steps_between = steps
    features.action_words_between = now.action_words - then.action_words
    features.result_words_between = now.result_words - then.result_words
    features.new_calls_between = now.new_calls - then.new_calls
    features.numbered_calls_between = now.numbered_calls - then.numbered_calls
    features.other_agents_between = now.agent_changes > then.agent_changes
    features.trend_between = now.trend - then.trend


@lru_cache(maxsize=4096)
def _route(kind: str, name: str) -> int:
    return hash_text(f"{kind} {name}")
