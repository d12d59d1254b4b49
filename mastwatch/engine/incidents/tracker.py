"""Open, update and close the incidents of one engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import msgspec

from mastwatch.detectors.early_end import EarlyEnd
from mastwatch.detectors.hung_call import HungCall
from mastwatch.detectors.recovery import LOOP, opens_incident, topic_of
from mastwatch.detectors.suite import Suite
from mastwatch.engine.changes import ChangeLog
from mastwatch.engine.incidents import states, waste
from mastwatch.engine.incidents.incident import Cost, Incident, IncidentState, incident_topic
from mastwatch.engine.incidents.states import Resolution, Transition
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import Finding


class IncidentTracker:
    """An incident is stored with the run on which it was first seen.

    One about a conversation or a service does not depend on that run. If the run is deleted, the incident becomes
    *detached*: it is stored by itself, and goes on firing.
    """

    def __init__(self, log: ChangeLog, silenced: Callable[[Finding], bool]) -> None:
        self.alerts_started = 0
        self._log = log
        self._silenced = silenced
        self._active_runs: dict[str, RunRecord] = {}
        """The runs with an incident that is firing or muted, by id."""
        self._detached: dict[str, Incident] = {}

    def active(self) -> Iterator[tuple[RunRecord | None, Incident, Finding]]:
        """Yield each incident that is firing or muted, with its run and its page. Any thread may call this."""
        held = [(record, incident) for record in list(self._active_runs.values()) for incident in record.incidents_kept]
        for record, incident in (*held, *((None, incident) for incident in list(self._detached.values()))):
            if incident.is_active and (page := incident.page):
                yield record, incident, page

    def reminders(self, now: float) -> list[Transition]:
        """Return every alert that is firing, with its present numbers."""
        return [
            Transition(record, page, incident, incident.firing_since, now)
            for record, incident, page in self.active()
            if incident.firing_since is not None
        ]

    def admit(self, record: RunRecord) -> None:
        """Take over the incidents of a stored run."""
        if record.looping:
            self._active_runs[record.id] = record

    def forget(self, run_id: str) -> None:
        self._active_runs.pop(run_id, None)

    def set_detached(self, incidents: Iterable[Incident], now: float) -> None:
        """Take over the stored incidents whose runs were deleted. Those that were about that run alone resolve."""
        self._detached = {incident.finding: incident for incident in incidents}
        for incident in list(self._detached.values()):
            self._settle(None, incident, now)

    def take(self, record: RunRecord, finding: Finding, now: float, *, reported: bool = False) -> bool:
        """File a finding under its incident, and return whether it is news that should be recorded.

        A `reported` finding comes from outside the run's own detectors.
        """
        if finding.lasts is not None and finding.severity == "page":
            return self.take_shared(record, finding, now)
        if reported and any(finding.id in incident.findings for incident in record.incidents_kept):
            return False
        incident = record.open_incident(incident_topic(finding))
        if finding.severity == "info":
            if incident and incident.reported and incident.detector == finding.detector:
                self._recover(record, incident, now)
            return True
        if not reported and finding.severity == "warning" and _is_part_of_paged_loop(record, finding):
            return False
        if finding.severity == "page":
            if not self._take_page(record, incident, finding, now, reported):
                return False
        elif incident is None and opens_incident(finding):
            record.add_incident(Incident.opened_by(finding, "warned"))
        elif incident and incident.state == "warned" and opens_incident(finding):
            incident.describe(finding)
        elif finding.count > 1 or finding.detector == HungCall.name:
            # Detectors that were rebuilt from stored events do not know which hung calls they have reported.
            if any(kept.finding == finding.id for kept in record.recounted):
                return False
            record.keep_count(finding)
        # The judge looks at a random sample of runs, so what it finds has rates of its own.
        if finding.tokens_wasted and finding.detector != "judge":
            waste.count_finding(self._log.changes, record, finding)
        return True

    def take_shared(self, record: RunRecord | None, page: Finding, now: float) -> bool:
        """Open or renew the incident of a page about many runs, and return whether it is new."""
        if page.id in self._detached:
            record = None
        incident = record.open_incident(page.id) if record else self._detached.get(page.id)
        is_new = incident is None
        counted = Cost(incident.tokens, incident.dollars or 0.0) if incident else Cost(0, 0.0)
        if incident is None:
            incident = Incident.opened_by(page, "warned")
            self._escalate(record, incident, page, reported=True)
            if record:
                record.add_incident(incident)
            else:
                incident.detach()
                self._detached[page.id] = incident
        else:
            incident.describe(page)
            if incident.page and (incident.page.muted == "shadow") != (page.muted == "shadow"):
                incident.page = msgspec.structs.replace(incident.page, muted=page.muted)
        incident.expires = now + (page.lasts or 0.0)
        incident.reported_dollars_per_hour = page.dollars_per_hour
        waste.count_across_runs(self._log.changes, page, counted)
        self._note_change(record, incident)
        self._settle(record, incident, now)
        return is_new

    def follow(self, record: RunRecord, suite: Suite, event: Event, now: float) -> None:
        """Bring the run's open incidents up to date with its latest event, and close those that it has got over."""
        finished = event.kind == "run_end" and record.state == "running" and not (event.error or event.stopped_by)
        index, counted = record.events - 1, False
        for incident in record.open_incidents:
            if incident.scope != "run":
                continue
            if (finished and incident.nudges) or not (incident.reported or suite.still_sees(incident.topic)):
                self._recover(record, incident, now)
            elif wasted := incident.follow(index, event, suite.step):
                # A step that two incidents share is wasted only once.
                if not counted:
                    waste.count_step(self._log.changes, record, incident.mode, wasted, index)
                counted = True

    def withdraw(self, record: RunRecord, topic: str, now: float) -> None:
        """Close an incident because whatever reported it has been switched off."""
        if incident := record.open_incident(topic):
            self._move(record, incident, "closed", "silenced", now)

    def settle(self, record: RunRecord, now: float) -> None:
        """Make each of the run's alerts fire or not, as the run's state and the silences now demand."""
        for incident in record.incidents_kept:
            if incident.page:
                self._settle(record, incident, now)
        if record.looping:
            self._active_runs[record.id] = record
        else:
            self._active_runs.pop(record.id, None)

    def sweep(self, now: float, *, may_expire: bool) -> None:
        """Catch up with what changes without any event: silences begin and end, and shared incidents expire."""
        for record, incident, _ in list(self.active()):
            if may_expire and incident.expires is not None and incident.expires <= now:
                self._move(record, incident, "closed", "ended", now)
            if record:
                self.settle(record, now)
            elif incident.page:
                self._settle(None, incident, now)

    def _take_page(
        self, record: RunRecord, incident: Incident | None, page: Finding, now: float, reported: bool
    ) -> bool:
        """Return whether the page is a new alert, rather than another view of one that there is already."""
        if incident and incident.page:
            if self._is_muted(page) or not self._is_muted(incident.page):
                _merge(incident, page, reported)
                return False
            # A page that wakes nobody must not hide one that would.
            self._move(record, incident, "closed", "silenced", now)
            incident = None
        if incident is None:
            incident = Incident.opened_by(page, "warned")
            record.add_incident(incident)
        self._escalate(record, incident, page, reported=reported)
        self._settle(record, incident, now)
        return True

    def _escalate(self, record: RunRecord | None, incident: Incident, page: Finding, *, reported: bool) -> None:
        """Give an incident its page, and note on the page why it wakes nobody, if it does not."""
        if record:
            record.incidents += 1
            page.incident = record.incidents
        if page.muted is None and record and incident.scope == "run" and record.state in ("ended", "expired"):
            page.muted = "ended"
        elif page.muted is None and self._silenced(page):
            page.muted = "silence"
        incident.describe(page)
        incident.page, incident.reported = page, reported
        incident.reported_dollars_per_hour = page.dollars_per_hour if reported and not page.count else None

    def _recover(self, record: RunRecord, incident: Incident, now: float) -> None:
        if record.opinions and incident.topic == LOOP and not incident.reported:
            record.opinions.note_recovery(paged=incident.page is not None)
        if incident.nudges:
            record.recoveries += 1
            if (saved := incident.dollars_saved) is not None:
                record.dollars_saved = (record.dollars_saved or 0.0) + saved
            self._log.changes.recoveries.append((record, incident))
        self._move(record, incident, "closed", "recovered", now)

    def _is_muted(self, page: Finding) -> bool:
        return page.muted == "shadow" or self._silenced(page)

    def _settle(self, record: RunRecord | None, incident: Incident, now: float) -> None:
        assert incident.page is not None
        state, reason = states.state_for(incident, record, muted=self._is_muted(incident.page))
        if state != incident.state:
            self._move(record, incident, state, reason, now)

    def _move(
        self, record: RunRecord | None, incident: Incident, state: IncidentState, reason: Resolution | None, now: float
    ) -> None:
        if transition := states.move(incident, state, reason, record, now):
            self._log.changes.transitions.append(transition)
            self.alerts_started += state == "firing"
        if record is None and state == "closed":
            del self._detached[incident.finding]
        self._note_change(record, incident)

    def _note_change(self, record: RunRecord | None, incident: Incident) -> None:
        if record:
            self._log.changes.records[record.id] = record
        else:
            self._log.changes.detached[incident.finding] = incident


def _is_part_of_paged_loop(record: RunRecord, warning: Finding) -> bool:
    """Whether a warning only restates a loop that has paged: its repeats, or the error that it ends on."""
    loop = record.open_incident(LOOP)
    return bool(loop and loop.page) and (topic_of(warning) == LOOP or warning.detector == EarlyEnd.name)


def _merge(incident: Incident, page: Finding, reported: bool) -> None:
    """Take a second page for one problem. The alert keeps the first page's labels, so it stays one alert."""
    if incident.reported and not reported:
        # The run's own detectors see every step, so from now on they say when the problem is over.
        incident.reported, incident.reported_dollars_per_hour = False, None
    elif incident.reported and incident.detector == page.detector:
        incident.headline, incident.reasoning = page.summary, page.reasoning
