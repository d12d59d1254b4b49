"""The events and findings of a run that is to be judged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mastwatch.events import Event
from mastwatch.findings import SEVERITIES, Finding

DETECTOR = "judge"
EARLIER_TURNS = 8
_RULE_FINDINGS = 20

Placed = tuple[int, Event]
"""An event with its index in the run."""


@dataclass(frozen=True, slots=True)
class Example:
    """A finding in another run of the service, and whether a person marked it right."""

    finding: Finding
    right: bool


@dataclass(frozen=True, slots=True)
class Case:
    run_id: str
    events: Sequence[Placed]
    """The events in order. There is at least one, and the middle of a very long run may be missing."""
    findings: Sequence[Finding]
    """What has been found in the run so far."""
    over: bool
    """No more events are expected, whether or not the run said that it ended."""
    expired: bool = False
    """The run is over because no event arrived for too long."""
    failed: bool = False
    earlier_turns: Sequence[Sequence[Event]] = ()
    """The conversation's previous runs, oldest first."""
    examples: Sequence[Example] = ()

    @property
    def last_index(self) -> int:
        return self.events[-1][0]

    @property
    def service(self) -> str:
        return self.events[0][1].service

    @property
    def paged(self) -> bool:
        return any(finding.severity == "page" for finding in self.findings)

    @property
    def stopped_by(self) -> str | None:
        return next((event.stopped_by for _, event in reversed(self.events) if event.stopped_by), None)

    @property
    def waiting(self) -> bool:
        """The last thing that the run did was to wait for a person."""
        return self._last_step.kind == "pause"

    @property
    def ended_by_provider(self) -> bool:
        """The last thing that the run did was a model call that failed, which is no agent's mistake."""
        return self._last_step.kind == "model" and self._last_step.error

    @property
    def _last_step(self) -> Event:
        return next((event for _, event in reversed(self.events) if event.kind != "run_end"), self.events[-1][1])


def is_action(event: Event) -> bool:
    return event.kind in ("tool", "handoff") or (event.kind == "message" and event.role == "assistant")


def is_from_user(event: Event) -> bool:
    return event.kind == "message" and event.role == "user" and bool(event.text)


def rule_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return the rules' findings, the most severe first.

    The judge's own findings are left out, because showing them would lead it to repeat them.
    """
    by_rules = [finding for finding in findings if finding.detector != DETECTOR]
    by_rules.sort(key=lambda finding: (-SEVERITIES.index(finding.severity), finding.event))
    return by_rules[:_RULE_FINDINGS]


def cited_events(findings: Iterable[Finding]) -> set[int]:
    return {
        index
        for finding in rule_findings(findings)
        for index in (finding.event, finding.first_event, *(evidence.event for evidence in finding.evidence))
        if index is not None
    }
