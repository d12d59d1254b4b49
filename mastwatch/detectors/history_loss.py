"""An agent whose input has shrunk, and that then redoes what it had finished (1.4, 2.1)."""

from __future__ import annotations

import msgspec

from mastwatch import hints
from mastwatch.bounded import keep_latest
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal

_AGENTS_KEPT = 4
# An input has shrunk when, after this many calls that each grew, it loses half its size and this many characters.
_GROWING_CALLS = 3
_SHRINK_CHARS = 1000
# For this many steps after the history was cut, old work that is done again is blamed on the cut.
_AFTERMATH_STEPS = 8
# The warning takes this many points. A write that is done again scores two, and any other step one.
_REDONE = 3


class HistoryLoss(Rule):
    name = "history_loss"
    kinds = ("message", "tool", "model", "handoff")

    inputs: dict[tuple[str, str | None], tuple[int, int, int]] = msgspec.field(default_factory=dict)
    """For each agent and model: the size of the first input and of the latest, and how many in a row have grown."""
    last_agent: str = ""
    opening: int | None = None
    """The shape of the first thing that an agent said."""
    continues: bool = False
    """The run is a later turn of a conversation, so its user's message is no reason for a smaller input."""
    cut: Evidence | None = None
    """The event at which the history was last cut, while that is recent."""
    from_the_start: bool = False
    """The cut left no more input than the first call had."""
    said_again: bool = False
    """Since the cut, an agent has repeated something that it said before."""
    last_request: int = 0
    """The index of the user's latest new request."""
    steps: int = 0
    """Steps since the cut."""
    redone: int = 0

    def observe(self, step: ScoredStep) -> Signal | None:
        event = step.event
        if step.kind == "model":
            return self._model(step) if event.input_size and not event.error else None
        if step.kind == "handoff":
            # After a handoff, an agent may rightly start with an empty history.
            self.inputs.clear()
        elif event.role == "assistant":
            if self.opening is None and step.kind == "message" and step.measured and step.measured.action:
                self.opening = step.measured.action.shape
            return self._step(step) if self.cut or self.last_request else None
        elif event.role == "user":
            if not self.continues:
                self.inputs.clear()
            self.cut, self.redone, self.last_request = None, 0, step.index if step.progress else 0
        elif step.says(hints.COMPACTION):
            self._note_cut(step, from_the_start=False)
        return None

    def carry_on(self, earlier: HistoryLoss) -> None:
        if not self.inputs:
            self.inputs, self.last_agent, self.continues = earlier.inputs, earlier.last_agent, True

    def _note_cut(self, step: ScoredStep, *, from_the_start: bool) -> None:
        self.cut, self.from_the_start, self.said_again = step.evidence(), from_the_start, False
        self.steps = self.redone = 0

    def _model(self, step: ScoredStep) -> Signal | None:
        event = step.event
        # Sizes are in characters, because a provider may leave cached tokens out of its count.
        size, key = event.input_size or 0, (event.agent, event.model)
        first, last, grown = self.inputs.get(key, (size, size, -1))
        called_anew, self.last_agent, self.continues = event.agent != self.last_agent, event.agent, False
        keep_latest(self.inputs, key, (first, size, grown + 1 if size >= last else 0), _AGENTS_KEPT)
        if grown < _GROWING_CALLS or called_anew or size > min(last // 2, last - _SHRINK_CHARS):
            return None
        self._note_cut(step, from_the_start=size <= first * 1.05)
        mode = "2.1" if self.from_the_start else "1.4"
        return self.signal(step, mode, "input_shrank", severity="info", before=last, after=size)

    def _step(self, step: ScoredStep) -> Signal | None:
        self.steps += 1
        if self.steps > _AFTERMATH_STEPS:
            self.cut = None
        cut, measured, event = self.cut, step.measured, step.event
        if measured is None or event.error:
            # A remark is not measured, so it is compared here with the first thing that an agent said.
            self.said_again |= bool(cut and step.remark and (text := step.text) and text.shape == self.opening)
            return None
        earlier = measured.same_action_at if measured.features.same_action else None
        if step.kind == "message":
            if not cut or measured.features.new_action_share > 0.3 or measured.features.action_size < 6:
                return None
            self.redone += not self.said_again
            self.said_again = True
        elif earlier is not None and earlier < (cut.event if cut else self.last_request):
            # After a summary it is normal to read a file again, so reads count only along with other signs.
            wrote = hints.effect_of(event.tool or "") is not None and measured.features.action_size >= 4
            believed = not self.redone or (cut is not None and (self.from_the_start or self.said_again))
            self.redone += 2 if wrote else believed
            if not (cut or wrote):
                return None
        elif step.progress:
            self.redone = 0
        if self.redone < _REDONE:
            return None
        self.cut, self.redone, self.last_request = None, 0, 0
        when = f"before its history was cut at event {cut.event}" if cut else "for an earlier request"
        mode = "2.1" if cut and self.from_the_start else "1.4"
        return self.signal(step, mode, "old_steps_redone", cut, tool=event.tool, when=when)
