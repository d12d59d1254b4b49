"""`ScoredStep` is an event as the built-in detectors see it, and `Rule` is their base class."""

from __future__ import annotations

from typing import Any, ClassVar

import msgspec

from mastwatch import hints
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors import sentences
from mastwatch.detectors.loop.decision import Counts, Decision
from mastwatch.events import Event
from mastwatch.findings import Evidence, Likeness, Signal
from mastwatch.progress.extractor import MeasuredStep
from mastwatch.progress.fingerprint import sketches_of
from mastwatch.progress.sketch import Details, Sketch
from mastwatch.wording import cut

_EXCERPT_CHARS = 160
_EVIDENCE_KEPT = 6


class ScoredStep(msgspec.Struct, gc=False):
    index: int
    event: Event
    rules: DetectionConfig
    """The settings that hold for this event's service, agent and tool."""
    kind: str
    time: float | None

    # The stepper sets these.
    idle: float | None = None
    """Seconds before this step in which no model and no tool was working."""
    tokens: int = 0
    dollars: float | None = None
    """What its agent has spent since its last step."""
    remark: bool = False
    """It is something that an agent says between its own calls. A remark neither makes nor breaks a loop."""
    new_words_in_remark: int = 0
    measured: MeasuredStep | None = None
    """`None` for a remark, a framework's own message, content that was not captured, and an event that is no step."""
    score: float = 0.0
    """The loop model's score, from 0 to 1."""

    # The suite sets these.
    paged: bool = False
    """Someone has been paged for this run, which has not recovered."""
    patience: float = 1.0
    """How many times the usual number of rounds a loop may run before it is reported."""

    # The loop detector, which runs first, sets these.
    progress: bool = False
    """The run learned or changed something with this step."""
    fruitless: bool = False
    """It counts as a round of a possible loop."""
    waiting: bool = False
    """It is fruitless, but a wait rule applies."""
    ends_wait: bool = False
    """The call that was being repeated has got the new result that the run was waiting for."""
    counts: Counts | None = None
    decision: Decision | None = None
    likeness: Likeness = "same"
    """How alike the results of its streak have been."""

    occasions: tuple[tuple[str, bool, str, str | None], ...] = ()
    """Each declared policy that applied at this step, with whether it was kept, and its mode and tool."""

    @property
    def is_step(self) -> bool:
        """Whether it is a call, a handoff or a message, other than a remark or a framework's own message."""
        return self.kind in ("tool", "message", "handoff") and not self.remark and self.event.role != "system"

    @property
    def text(self) -> Sketch | None:
        return self.measured.action if self.measured else sketches_of(self.event).text

    @property
    def failed(self) -> bool:
        """Whether the call failed, or its result reads like an error. This reads words, so no alert depends on it."""
        return self.event.error or self.says(hints.FAILURE)

    @property
    def content(self) -> str | Details | None:
        """A turn's text or a call's result, or what a fingerprint tells of it."""
        event = self.event
        if event.fingerprint is None:
            return event.text if event.kind in ("message", "handoff") else event.result
        text, _, result = sketches_of(event)
        part = text or result
        return part.source if part else None

    def says(self, hint: int) -> bool:
        content = self.content
        return hints.says(content, hint) if isinstance(content, str) else bool(content and content.hints & hint)

    def evidence(self) -> Evidence:
        event = self.event
        if event.tool is None:
            excerpt = cut(event.text or event.result or (f"to {event.to}" if event.to else ""), _EXCERPT_CHARS)
        else:
            excerpt = f"{event.tool}({cut(event.args or '', _EXCERPT_CHARS // 2)})"
            excerpt += "" if event.result is None else f" -> {cut(event.result, _EXCERPT_CHARS // 2)}"
        return Evidence(self.index, event.agent, excerpt)


def add_evidence(evidence: list[Evidence], item: Evidence) -> None:
    """Append to a list that keeps only the first few items and the latest few."""
    evidence.append(item)
    if len(evidence) > _EVIDENCE_KEPT:
        del evidence[_EVIDENCE_KEPT // 2]


class Rule(msgspec.Struct, omit_defaults=True, gc=False):
    """A built-in detector. Its fields are its state for one run, which must stay small."""

    name: ClassVar[str]
    kinds: ClassVar[tuple[str, ...]]

    def observe(self, step: ScoredStep) -> Signal | None:
        raise NotImplementedError

    def stuck(self, rules: DetectionConfig) -> bool:
        """Whether the problem that this detector pages for is still going on."""
        return False

    def signal(
        self, step: ScoredStep, mode: str | None, pattern: str, cause: Evidence | None = None, **facts: Any
    ) -> Signal:
        """Return a warning about this event. `cause` is an earlier event that shows why it is wrong.

        `facts` are further fields of the signal, and the values that its sentence needs.
        """
        event = step.event
        fields = {
            "severity": "warning",
            "agents": sentences.named([event.agent or (cause.agent if cause else "")]),
            "evidence": [*([cause] if cause else []), step.evidence()],
            "count": 1,
            "first_event": cause.event if cause else step.index,
            "since": None if cause else event.time,
        } | facts
        return sentences.worded(self.name, mode, pattern, fields)
