"""Turn a run's events into steps, each with its features, its score, the idle time before it and what it cost."""

from __future__ import annotations

import math
from collections.abc import Callable

import msgspec

from mastwatch.bounded import keep_latest
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.loop import model
from mastwatch.detectors.step import ScoredStep
from mastwatch.events import Event
from mastwatch.progress.extractor import FeatureExtractor

_AGENTS_KEPT = 16
# After a call, this many messages to nobody in particular are remarks on it. Further ones are steps of their own.
_REMARKS_PER_CALL = 2


class Stepper(msgspec.Struct, gc=False):
    extractor: FeatureExtractor = msgspec.field(default_factory=FeatureExtractor)
    time: float | None = None
    """That of the previous event."""
    latest_time: float = 0.0
    """This is later than `time` where hosts' clocks disagree, or events come out of order."""
    idle: float | None = None
    """Idle seconds since the previous step."""
    spent: dict[str, tuple[int, float | None]] = {}
    """For each agent, the tokens and dollars of its model calls since its last step."""
    callers: dict[str, tuple[bool, int]] = {}
    """For each agent whose last step was a call: whether it was a repeat, and how many remarks may yet follow."""

    def step(
        self,
        index: int,
        event: Event,
        rules: DetectionConfig,
        failed: Callable[[str, Exception], None],
        *,
        scored: bool = True,
    ) -> ScoredStep:
        """Without `scored` the model is not run. Fitting a new model needs that."""
        kind = event.kind
        step = ScoredStep(index, event, rules, kind, self._advance_clock(event))
        if event.input_tokens or event.output_tokens:
            self._add_spending(event)
        if kind not in ("tool", "message", "handoff"):
            return step
        step.idle, self.idle = self.idle, None
        try:
            self._measure(step)
            if step.measured and scored:
                step.score = model.score(step.measured)
        except Exception as error:
            # If only the model failed, the step keeps its features, and exact repeats are still found.
            failed("features", error)
        if self.spent and not step.remark:
            step.tokens, step.dollars = self.spent.pop(event.agent if event.agent in self.spent else "", (0, None))
        return step

    def _measure(self, step: ScoredStep) -> None:
        """Compute the step's features, unless it is a remark or a framework's own message."""
        event = step.event
        if step.kind == "tool":
            step.measured = self.extractor.measure_call(step.index, event, step.time)
            repeated = step.measured is not None and step.measured.same_action_at is not None
            keep_latest(self.callers, event.agent, (repeated, _REMARKS_PER_CALL), _AGENTS_KEPT)
            return
        if event.role == "system":
            return
        repeated, remarks_left = self.callers.pop(event.agent, (False, 0))
        step.remark = remarks_left > 0 and step.kind == "message" and event.role == "assistant" and not event.to
        if not step.remark:
            step.measured = self.extractor.measure_turn(step.index, event, step.time)
            return
        self.callers[event.agent] = repeated, remarks_left - 1
        # Beside a repeated call, the remark may be the real work. Otherwise it need not be read.
        if repeated:
            step.new_words_in_remark = self.extractor.count_new_words(event)
        step.progress = not repeated or step.new_words_in_remark > 0

    def _advance_clock(self, event: Event) -> float | None:
        time = event.time
        if time is None or not math.isfinite(time):
            return None
        if self.time is not None:
            # A model call of unknown length may have taken the whole gap.
            busy = (math.inf if event.kind == "model" else 0.0) if event.duration is None else event.duration
            gap = time - (self.latest_time if self.latest_time <= time else self.time) - busy
            self.idle = (self.idle or 0.0) + (gap if gap > 0 else 0.0)
        self.time, self.latest_time = time, max(self.latest_time, time)
        return time

    def _add_spending(self, event: Event) -> None:
        tokens, dollars = self.spent.get(event.agent, (0, None))
        if event.dollars is not None:
            dollars = (dollars or 0.0) + event.dollars
        tokens += max(event.input_tokens + event.output_tokens, 0)
        keep_latest(self.spent, event.agent, (tokens, dollars), _AGENTS_KEPT)
