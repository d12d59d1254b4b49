"""One problem, from when it is first seen until it is over. Alerts, web pages and reports read its numbers here."""

from __future__ import annotations

from typing import Literal, NamedTuple, get_args

import msgspec

from mastwatch.detectors import sentences
from mastwatch.detectors.ceiling import Ceiling
from mastwatch.detectors.hung_call import HungCall
from mastwatch.detectors.recovery import LOOP, topic_of
from mastwatch.detectors.step import ScoredStep
from mastwatch.events import Event
from mastwatch.findings import Finding, Likeness, Severity

IncidentState = Literal["warned", "firing", "muted", "suspended", "closed"]
"""`warned`: a loop has had its warning, and no page yet.
`firing`: people are being alerted.
`muted`: it would be firing, but for a silence or shadow mode.
`suspended`: its run is idle, paused or over. It fires again if the run goes on.
`closed`: the problem is over. If it comes back, that is a new incident.
"""
Scope = Literal["run", "conversation", "service"]

BUDGET = "budget"
_EARLIER_FINDINGS_KEPT = 8
# What a recovery saved is a guess: that the loop would have run until a person answered its page.
UNATTENDED_HOURS = 0.25


class Cost(NamedTuple):
    tokens: int
    dollars: float


def is_cap(finding: Finding) -> bool:
    """Whether the finding says that a limit which the user set, on money, steps, tokens or time, has been passed."""
    return finding.detector in (BUDGET, Ceiling.name)


def incident_topic(finding: Finding) -> str:
    """Each budget, and each problem that many runs share, is a topic by itself."""
    return finding.id if finding.detector == BUDGET or finding.lasts is not None else topic_of(finding)


class Incident(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Opened by a loop's warning or by any page. Only `states.move` changes its state.

    A stored format: add fields with defaults, and never rename one.
    """

    state: IncidentState = "closed"
    scope: Scope = "run"
    topic: str = ""
    """Findings of one run with the same topic are one incident for as long as it is open."""
    finding: str
    """The id of its page, or of its latest warning until it has one."""
    earlier_findings: list[str] = []
    """The ids of the warnings that came before `finding`."""
    page: Finding | None = None
    """The finding that gives the alert its labels. It is kept here until the incident closes."""
    firing_since: float | None = None
    expires: float | None = None
    """An incident about many runs closes at this arrival time, unless its page is reported again before then."""

    severity: Severity
    detector: str
    pattern: str = ""
    mode: str | None = None
    headline: str = ""
    """The finding's own summary, for a pattern that we have no sentence for."""
    reasoning: str | None = None
    """Why a model took it for a problem, if one did."""
    first_event: int
    last_event: int
    since: float | None = None
    until: float | None = None
    count: int = 0
    likeness: Likeness = "same"
    cycle: list[str] = []
    agents: list[str] = []
    tool: str | None = None
    tokens: int = 0
    tokens_pending: int = 0
    """Spent since `last_event`. They are wasted only if the step that they lead to is fruitless too."""
    dollars: float | None = None
    """`None` where no price is known."""
    dollars_pending: float = 0.0
    reported_dollars_per_hour: float | None = None
    runs: list[str] = []
    """In a loop across runs, the ids of the latest of them."""
    nudges: int = 0
    is_waiting: bool = False
    """It is about a hung call that has still not ended."""
    reported: bool = False
    """Raised from outside the run's own detectors, which therefore cannot say that it is over."""

    @classmethod
    def opened_by(cls, finding: Finding, state: IncidentState = "closed") -> Incident:
        shared: Scope = "conversation" if finding.pattern == "conversation" else "service"
        incident = cls(
            state=state,
            scope="run" if finding.lasts is None else shared,
            topic=incident_topic(finding),
            finding=finding.id,
            severity=finding.severity,
            detector=finding.detector,
            is_waiting=finding.detector == HungCall.name,
            first_event=finding.event,
            last_event=finding.event,
        )
        incident.describe(finding)
        return incident

    def describe(self, finding: Finding) -> None:
        """Take the description and the numbers of the latest finding about this problem."""
        if finding.id != self.finding:
            self.earlier_findings = [*self.earlier_findings[1 - _EARLIER_FINDINGS_KEPT :], self.finding]
        self.finding, self.severity, self.detector = finding.id, finding.severity, finding.detector
        self.pattern, self.mode, self.headline = finding.pattern, finding.mode, finding.summary
        self.first_event = finding.event if finding.first_event is None else finding.first_event
        self.last_event, self.since, self.until = finding.event, finding.since, finding.time
        self.count, self.likeness, self.cycle, self.runs = finding.count, finding.likeness, finding.cycle, finding.runs
        self.agents, self.tool, self.reasoning = finding.agents, finding.tool, finding.reasoning
        self.tokens, self.dollars = finding.tokens_wasted, finding.dollars_wasted
        self.tokens_pending, self.dollars_pending = 0, 0.0

    def detach(self) -> None:
        """Drop the name of the run on which an incident about many runs was seen, because that run is deleted."""
        if self.page and self.scope != "run":
            self.page = msgspec.structs.replace(self.page, run="")

    @property
    def findings(self) -> list[str]:
        """The ids of its findings, oldest first. A loop that was warned of and then paged has both here."""
        return [*self.earlier_findings, self.finding]

    @property
    def is_active(self) -> bool:
        """Whether it has paged and is still going on, whether or not anyone is being alerted."""
        return self.state in ("firing", "muted")

    @property
    def recovered(self) -> bool:
        return self.state == "closed"

    @property
    def counts_steps(self) -> bool:
        """Whether the run's further steps can add to what it has wasted. Passing a limit is no sign of waste."""
        if self.reported:
            return self.topic == LOOP and self.count > 0
        return self.detector != Ceiling.name

    @property
    def tools(self) -> list[str]:
        """Every tool in the loop, the most involved first."""
        return sentences.tools_in(self.cycle, self.tool)

    @property
    def seconds(self) -> float | None:
        return None if self.since is None or self.until is None else max(0.0, self.until - self.since)

    @property
    def tokens_per_minute(self) -> float | None:
        return sentences.per_minute(self.tokens, self.seconds)

    @property
    def dollars_per_hour(self) -> float | None:
        seconds = self.seconds
        if self.reported_dollars_per_hour is not None or self.dollars is None or seconds is None or seconds < 1:
            return self.reported_dollars_per_hour
        return self.dollars * 3600 / seconds

    @property
    def dollars_saved(self) -> float | None:
        """An estimate of what the loop would have gone on to cost, and at least as much again."""
        if self.dollars is None:
            return None
        return max(self.dollars, (self.dollars_per_hour or 0.0) * UNATTENDED_HOURS)

    @property
    def summary(self) -> str:
        if self.pattern not in sentences.LOOPS:
            return self.headline
        return sentences.loop(self, self.seconds, self.tokens)

    def involves(self, event: Event) -> bool:
        """Other agents may be doing useful work beside the loop. One that keeps asking for its call is part of it."""
        if not (self.agents and event.agent) or event.agent in self.agents:
            return True
        return any(step.startswith(f"{event.agent} -> ") for step in self.cycle)

    def follow(self, index: int, event: Event, step: ScoredStep | None) -> Cost | None:
        """Take the run's next event, and return what it shows to be wasted.

        `step` is the event as the detectors saw it, if they did. In a reported loop every step is wasted, since such a
        loop is one that the detectors cannot see.
        """
        if not (self.counts_steps and self.involves(event)):
            return None
        self.tokens_pending += event.input_tokens + event.output_tokens
        self.dollars_pending += event.dollars or 0.0
        if step is None or not (step.is_step or step.fruitless):
            return None
        spent = Cost(self.tokens_pending, self.dollars_pending)
        self.tokens_pending, self.dollars_pending = 0, 0.0
        if not (step.fruitless or self.reported):
            return None
        self.last_event, self.until = index, event.time or self.until
        self.tokens += spent.tokens
        if spent.dollars:
            self.dollars = (self.dollars or 0.0) + spent.dollars
        counts_every_step = self.topic == LOOP and self.pattern not in sentences.LOOPS
        if counts_every_step or sentences.is_counted(self, event):
            self.count += 1
            self.likeness = max(self.likeness, step.likeness, key=get_args(Likeness).index)
        return spent
