"""What is known about a run, apart from its detectors' state."""

from __future__ import annotations

from typing import Literal
from urllib.parse import quote

import msgspec

from mastwatch.config.trace_url import PLACEHOLDER
from mastwatch.detectors.recovery import LOOP
from mastwatch.detectors.suite import WARNINGS_COUNTED
from mastwatch.engine.incidents.incident import Incident
from mastwatch.engine.opinions.schedule import Schedule
from mastwatch.events import MAX_TAGS, Event
from mastwatch.findings import Finding, Signal

State = Literal["running", "idle", "paused", "ended", "expired"]

# A run that spawns agents without end must not grow its record without end.
MAX_AGENTS = 50
MAX_TOOLS = 50
MAX_INCIDENTS = 32
_URGENCY = ("warned", "suspended", "muted", "firing")
_MAX_CLOCK_LEAD_SECONDS = 86_400


class RunRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A stored format: add fields with defaults, and never change the name that one is stored under."""

    id: str
    service: str
    name: str
    execution: str = ""
    release: str = ""
    conversation: str = ""
    user: str = ""
    tags: tuple[str, ...] = ()
    trace_id: str = ""
    """The first trace id that the run reported."""
    state: State = "running"
    failed: bool = False
    stopped_by: Literal["guard", "operator"] | None = None
    """A stopped run has ended, and has not failed."""
    stoppable: bool = False

    first_arrival: float = 0.0
    last_arrival: float = 0.0
    pace: float = 0.0
    """The longest recent wait between arrivals, so that a slow run is not taken for an idle one."""
    first_time: float | None = None
    last_time: float | None = None
    paused_seconds: float = 0.0
    ended_at: float | None = None
    """When the run reported its end, by its sender's clock. Work that begins later makes it a running run again."""
    events_after_end: int = 0
    last_event_id: str = ""
    call_deadline: float | None = None
    """The arrival time at which an open call counts as hung."""

    events: int = 0
    messages: int = 0
    tool_calls: int = 0
    tool_errors: int = 0
    model_calls: int = 0
    handoffs: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    dollars: float | None = None
    """The cost of the calls whose price is known, or `None` if there is none."""
    unpriced_calls: int = 0
    unpriced_tokens: int = 0
    dollars_estimated: float = 0.0
    """What budgets have counted for those calls. It is no part of `dollars`."""
    last_call: tuple[str, int, float] | None = None
    """The latest model call's agent, tokens and dollars, until a tool is charged with them."""
    agents: list[str] = []
    tools: list[str] = []

    affected: dict[str, list[str]] = {}
    """Each mode that a rule warned of or paged for, with the agents involved."""
    tokens_wasted: int = 0
    dollars_wasted: float | None = None
    """`None` if no call has a known price."""
    wasted_until: int = -1
    """The last event of the latest wasted stretch. The next two are its cost, so that overlaps can count once."""
    wasted_stretch: int = 0
    wasted_stretch_dollars: float = 0.0

    nudges: int = 0
    """How many nudges from the guard, and notes from operators, the run has been given."""
    recoveries: int = 0
    """How many loops ended after a nudge."""
    dollars_saved: float | None = None
    """An estimate: see `Incident.dollars_saved`."""

    incidents: int = 0
    """How many times the run has paged."""
    incidents_kept: list[Incident] = msgspec.field(default_factory=list, name="loops")
    """Its incidents in order, of any kind and state: all that are open, and the latest that are closed."""
    recounted: list[Incident] = []
    """The latest warnings that count something other than a loop, such as a write that is repeated."""

    opinions: Schedule | None = None
    """Where the run stands with the second opinion, if that is on."""
    limits_passed: list[str] = []
    """The budgets and baselines that the run has had a finding for."""
    digested: bool = False
    """The run's summary has been recorded for the fleet."""
    inherited: bytes = b""
    """What the conversation's last run handed over, kept so that the detectors can be rebuilt."""

    @property
    def open_incidents(self) -> list[Incident]:
        return [incident for incident in self.incidents_kept if incident.state != "closed"]

    @property
    def incident(self) -> Incident | None:
        """The open incident to show first: the most urgent, and of those the latest."""
        by_urgency = sorted(self.open_incidents, key=lambda incident: _URGENCY.index(incident.state))
        return by_urgency[-1] if by_urgency else None

    @property
    def page(self) -> Finding | None:
        """The finding of severity `page` in `incident`, if it has one."""
        return incident.page if self.incidents_kept and (incident := self.incident) else None

    @property
    def alerting_since(self) -> float | None:
        """Since when the alert of `incident` has been firing, if it is."""
        return incident.firing_since if (incident := self.incident) else None

    def open_incident(self, topic: str) -> Incident | None:
        return next((incident for incident in self.open_incidents if incident.topic == topic), None)

    def incident_of(self, finding: Finding) -> Incident:
        """Return the finding's incident, or, where none is kept, a closed one that ends at the finding."""
        kept = (each for each in (*reversed(self.incidents_kept), *self.recounted) if finding.id in each.findings)
        return next(kept, None) or Incident.opened_by(finding)

    def add_incident(self, incident: Incident) -> None:
        """Past the limit, the oldest closed incident makes room. An open one is never dropped."""
        kept = self.incidents_kept
        if len(kept) >= MAX_INCIDENTS:
            oldest_closed = next((each for each in kept if each.state == "closed"), None)
            kept = [each for each in kept if each is not oldest_closed]
        # This makes a new list, because the thread that serves metrics may be reading the old one.
        self.incidents_kept = [*kept, incident]

    def keep_count(self, warning: Finding) -> None:
        self.recounted = [*self.recounted[1 - WARNINGS_COUNTED :], Incident.opened_by(warning)]

    def recount(self, again: Signal) -> None:
        """Bring a warning up to date, since the latest event did the same once more."""
        for kept in self.recounted:
            if (kept.pattern, kept.tool, kept.first_event) == (again.pattern, again.tool, again.first_event):
                kept.headline, kept.count = again.summary, again.count
                kept.last_event, kept.until = self.events - 1, self.last_time

    @property
    def live(self) -> bool:
        """Whether an engine must keep watching the run."""
        return self.state in ("running", "idle") or self.looping

    @property
    def looping(self) -> bool:
        """Whether one of its incidents is firing or muted. That incident may be a budget's rather than a loop's."""
        return bool(self.incidents_kept) and any(incident.is_active for incident in self.incidents_kept)

    @property
    def began(self) -> float:
        """When the run began by its sender's clock, since spans can arrive late or many runs' in one batch.

        A run cannot begin after it has arrived. If the sender's clock is ahead, this is just after the arrival, by
        a thousandth of the difference, which keeps the runs of one batch in order.
        """
        time, arrival = self.first_time, self.first_arrival
        if time is None or time <= 0:
            return arrival
        return time if time <= arrival else arrival + min(time - arrival, _MAX_CLOCK_LEAD_SECONDS) / 1_000

    @property
    def seconds(self) -> float:
        """How long the run has taken by its sender's clock, less its pauses."""
        if self.first_time is None or self.last_time is None:
            return 0.0
        return max(0.0, self.last_time - self.first_time - self.paused_seconds)

    @property
    def dollars_partial(self) -> bool:
        """Whether `dollars` leaves out calls whose price or tokens are unknown."""
        return self.dollars is not None and self.unpriced_calls > 0

    def sender_time(self, now: float) -> float:
        """Return what the sender's clock, which may be wrong, reads at the arrival time `now`."""
        return (self.last_time or 0.0) + max(0.0, now - self.last_arrival)

    def count(self, event: Event) -> None:
        self.events += 1
        kind = event.kind
        if kind == "tool":
            self.tool_calls += 1
            self.tool_errors += event.error
            if self.last_call and self.last_call[0] == event.agent:
                self.last_call = None
            if event.tool and event.tool not in self.tools and len(self.tools) < MAX_TOOLS:
                self.tools.append(event.tool)
        elif kind == "message":
            self.messages += 1
        elif kind == "model":
            self.model_calls += 1
            self.last_call = event.agent, event.input_tokens + event.output_tokens, event.dollars or 0.0
            self.unpriced_calls += is_unpriced(event)
        elif kind == "handoff":
            self.handoffs += 1
        elif kind == "nudge":
            self.nudges += 1
            if incident := self.open_incident(LOOP):
                incident.nudges += 1
        elif kind == "run_end":
            self.stopped_by = event.stopped_by or self.stopped_by
            self.failed = event.error and not self.stopped_by
        if event.input_tokens or event.output_tokens or event.dollars is not None:
            self._count_usage(event)
        if event.conversation or event.user or event.tags:
            self.conversation, self.user = event.conversation or self.conversation, event.user or self.user
            self.tags = tuple(dict.fromkeys((*self.tags, *event.tags)))[:MAX_TAGS]
        if not self.trace_id:
            self.trace_id = event.trace_id
        self.last_event_id = event.id
        if event.stoppable:
            self.stoppable = True
        if event.time is not None:
            if self.first_time is None:
                self.first_time = event.time
            if self.state == "paused" and self.last_time is not None:
                self.paused_seconds += max(0.0, event.time - self.last_time)
            self.last_time = event.time

    def _count_usage(self, event: Event) -> None:
        self.input_tokens += event.input_tokens
        self.output_tokens += event.output_tokens
        self.cache_read_tokens += event.cache_read_tokens
        self.cache_write_tokens += event.cache_write_tokens
        self.reasoning_tokens += event.reasoning_tokens
        if event.dollars is not None:
            self.dollars = (self.dollars or 0.0) + event.dollars
            self.dollars_wasted = self.dollars_wasted or 0.0
        else:
            self.unpriced_tokens += event.input_tokens + event.output_tokens


def is_unpriced(call: Event) -> bool:
    """Whether a model call has a cost that is not known. One with neither a model nor tokens says nothing of cost."""
    return call.dollars is None and not call.error and bool(call.model or call.input_tokens or call.output_tokens)


def trace_link(template: str | None, record: RunRecord) -> str | None:
    """Fill in the `trace_url` setting. There is no link for a run that lacks something that it names."""
    values = {name: getattr(record, "name" if name == "run" else name) for name in PLACEHOLDER.findall(template or "")}
    if not (template and all(values.values())):
        return None
    return PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), template)
