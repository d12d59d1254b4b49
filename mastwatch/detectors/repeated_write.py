"""A write that succeeded and is then done again, in the same words or in others, such as a second refund (1.3)."""

from __future__ import annotations

import msgspec

from mastwatch import hints
from mastwatch.detectors.loop.waits import TIMER_SECONDS
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal
from mastwatch.progress.extractor import MeasuredStep
from mastwatch.progress.features import COMMON_FIELD_USE
from mastwatch.progress.numbers import Number

_WRITES_KEPT = 8
# A write answers with a short confirmation. A call with a longer result is taken to be a read.
_CONFIRMATION_TOKENS = 32
# A reworded write names the same ids or amounts as the first, and has at least this share of its words.
_SHARED_WORDS = 0.5
# Shorter arguments, or ones that differ in fewer words, are more likely the next item of a batch.
_MIN_WORDS, _MIN_DIFFERENT_WORDS = 10, 7


class _Write(msgspec.Struct, gc=False):
    tool: str | None
    action: int
    words: set[int]
    values: set[int]
    numbers: list[Number]
    first: Evidence
    last_event: int
    count: int = 1


class RepeatedWrite(Rule):
    name = "repeated_write"
    kinds = ("tool", "message")

    writes: list[_Write] = msgspec.field(default_factory=list)

    def observe(self, step: ScoredStep) -> Signal | None:
        event, measured = step.event, step.measured
        if step.kind == "message":
            if event.role == "user":
                self.writes = []
            return None
        effect = hints.effect_of(event.tool or "")
        # A failure, an edit or a long pause is a reason to do a write again.
        if self.writes and (event.error or effect == "changes" or (step.idle or 0) >= TIMER_SECONDS):
            self.writes = []
        arguments = measured.action if measured else None
        if not (measured and arguments) or arguments.size < 2 or not _adds_something(step, measured, effect):
            return None
        action, numbers = measured.occurrence.action, arguments.numbers()
        write = _Write(event.tool, action, arguments.words, arguments.values, numbers, step.evidence(), step.index)
        earlier = next((each for each in self.writes if _is_same(each, write, measured)), None)
        if earlier is None:
            self.writes = [*self.writes[1 - _WRITES_KEPT :], write]
            return None
        earlier.count, earlier.last_event = earlier.count + 1, step.index
        wording = "the same arguments" if earlier.action == action else "much the same arguments"
        facts = {"tool": event.tool, "count": earlier.count, "arguments": wording}
        return self.signal(step, "1.3", "repeated_write", earlier.first, **facts)


def _adds_something(step: ScoredStep, measured: MeasuredStep, effect: str | None) -> bool:
    """Whether making the call twice has twice the effect: its name says so, or it confirms success with a new id."""
    result = measured.result
    if effect is None and result and len(result.values) == 1 and result.size <= 4:
        return measured.features.new_result_values > 0 and step.says(hints.CLAIM) and not step.failed
    return effect == "adds" and (result is None or result.size <= _CONFIRMATION_TOKENS) and not step.failed


def _is_same(earlier: _Write, write: _Write, measured: MeasuredStep) -> bool:
    features = measured.features
    if earlier.tool != write.tool:
        return False
    if earlier.action == write.action:
        return True
    # The two may differ only in an id that every call of the run carries, such as an idempotency key.
    same_content = (earlier.words, earlier.numbers) == (write.words, write.numbers)
    differs_in_an_id = same_content and features.changed_field_use >= COMMON_FIELD_USE
    if differs_in_an_id and measured.same_action_at == earlier.last_event and not features.supplied_values:
        return True
    # An item that was taken from a list which the run was given is a new item, however alike the two calls are.
    if features.supplied_words or features.supplied_values or earlier.first.agent != write.first.agent:
        return False
    size = min(len(earlier.words), len(write.words))
    return (
        bool(write.values)
        and earlier.values == write.values
        and size >= _MIN_WORDS
        and len(earlier.words ^ write.words) >= _MIN_DIFFERENT_WORDS
        and len(earlier.words & write.words) >= _SHARED_WORDS * size
    )
