"""A dialogue that starts over from its opening (2.1)."""

from __future__ import annotations

import msgspec

from mastwatch import hints
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal
from mastwatch.progress.sketch import packed, unpacked

_OPENINGS_KEPT = 3
_OPENING_WORDS = 80
# An opening that comes again is a reset only after this many steps of progress.
_PROGRESS_BEFORE = 3
_SAME_WORDS = 0.85
_AWAY_SECONDS = 300


class _Opening(msgspec.Struct, gc=False):
    to: str | None
    first: bool
    """It was among the run's first three steps, and came before any call."""
    words: bytes
    values: bytes
    greets: bool
    evidence: Evidence | None
    progress: int


class Reset(Rule):
    name = "reset"
    kinds = ("message", "tool")

    openings: dict[str, _Opening | None] = msgspec.field(default_factory=dict)
    steps: int = 0
    progress: int = 0
    called: bool = False
    invited: bool = False
    """The latest message from outside called for a new opening."""
    suspect: str | None = None
    """The agent whose opening has just come again."""

    def observe(self, step: ScoredStep) -> Signal | None:
        event = step.event
        self.steps += 1
        self.progress += step.progress
        suspect, self.suspect = self.suspect, None
        if suspect is not None and event.role == "assistant" and step.measured and step.measured.features.same_step:
            return self._restart(
                step, suspect, "sent its opening message again, and the run began to retrace its steps"
            )
        if step.kind != "message":
            self.called = True
            return None
        # If a user says hello or comes back after a while, or a timer fires, a new opening is the right reply.
        away = (step.idle or 0) >= _AWAY_SECONDS
        if event.role != "assistant":
            self.invited = away or event.role == "system" or step.says(hints.GREETING)
            return None
        if event.agent not in self.openings:
            self._keep(step)
            return None
        opening = self.openings[event.agent]
        if opening is None or event.to != opening.to or (step.remark and not opening.greets):
            return None
        greets = opening.greets and step.says(hints.GREETING)
        text = step.text if greets or not step.remark else None
        if text is None or not 5 <= text.size <= _OPENING_WORDS:
            return None
        words = unpacked(opening.words)
        same = len(words & text.words) >= _SAME_WORDS * max(len(words), len(text.words))
        if not (same or greets):
            return None
        progress, opening.progress = self.progress - opening.progress, self.progress
        # An opening that mentions a number or an id from the conversation has not forgotten it.
        if self.invited or away or progress < _PROGRESS_BEFORE or not unpacked(opening.values) >= text.values:
            return None
        if greets or (opening.first and event.to == "user"):
            return self._restart(step, event.agent, "opened the conversation again in the middle of it")
        # A fixed prompt for the next item looks the same, so this is a reset only if the next step repeats too.
        if opening.first and event.to and text.size >= 8 and progress > _PROGRESS_BEFORE:
            self.suspect = event.agent
        return None

    def carry_on(self, earlier: Reset) -> None:
        for opening in filter(None, earlier.openings.values()):
            opening.evidence = None
        self.openings |= earlier.openings
        self.steps += earlier.steps
        self.progress += earlier.progress

    def _keep(self, step: ScoredStep) -> None:
        if len(self.openings) < _OPENINGS_KEPT:
            text, opening = step.text, None
            if text and text.size <= _OPENING_WORDS:
                codes, first = (packed(text.words), packed(text.values)), self.steps <= 3 and not self.called
                greets = step.says(hints.GREETING)
                opening = _Opening(step.event.to, first, *codes, greets, step.evidence(), self.progress)
            self.openings[step.event.agent] = opening

    def _restart(self, step: ScoredStep, agent: str, what: str) -> Signal:
        opening = self.openings[agent]
        cause = opening.evidence if opening else None
        return self.signal(step, "2.1", "opening_repeated", cause, agents=[agent] if agent else [], what=what)
