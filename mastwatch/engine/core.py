"""Turn each run's events into findings, and hand those to the tracker of incidents."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from functools import lru_cache

import msgspec

from mastwatch.config.detection import DetectionConfig
from mastwatch.config.service import RunsConfig
from mastwatch.detectors.hung_call import HungCall
from mastwatch.detectors.overrides import rules_for
from mastwatch.detectors.recovery import LOOP, topic_of
from mastwatch.detectors.step import ScoredStep
from mastwatch.detectors.suite import Suite
from mastwatch.engine import hung_calls, prices
from mastwatch.engine.changes import ChangeLog, Changes
from mastwatch.engine.fleet import budgets
from mastwatch.engine.fleet.recorder import FleetRecorder
from mastwatch.engine.incidents.incident import is_cap
from mastwatch.engine.incidents.tracker import IncidentTracker
from mastwatch.engine.live_run import LiveRun
from mastwatch.engine.opinions import runs as opinions
from mastwatch.engine.opinions.messages import Effect, Opinion, Request
from mastwatch.engine.record import MAX_AGENTS, RunRecord
from mastwatch.events import Event, run_id, stable_id
from mastwatch.findings import Finding, Signal
from mastwatch.taxonomy import MODES

logger = logging.getLogger("mastwatch")

# A run is idle only after this many of its own usual waits, or a slow loop's page would flap.
IDLE_PACES = 2.5
PACE_DECAY = 0.9
_TRAILING_MESSAGES = 2
_NO_RESUMPTION = ("pause", "nudge", "instructions", "run_end")

_run_id = lru_cache(maxsize=4096)(run_id)


class Engine:
    """Feed it cleaned events, in order and without duplicates. It is not thread-safe."""

    def __init__(
        self,
        config: DetectionConfig,
        *,
        silenced: Callable[[Finding], bool] = lambda _: False,
        track_changes: bool = False,
        price_calls: bool = True,
        recorder: FleetRecorder | None = None,
        second_opinion: bool = False,
        on_step: Callable[[ScoredStep], None] | None = None,
    ) -> None:
        """Without `price_calls`, only a budget makes the engine load the prices.

        Without a `recorder`, each run is taken by itself. With `second_opinion`, the caller must `take_requests`.
        `on_step` is given each event as the detectors saw it.
        """
        self.config = config
        self._recorder = recorder
        self._price_calls = price_calls
        self.runs: dict[str, LiveRun] = {}
        self._log = ChangeLog(tracked=track_changes)
        self.incidents = IncidentTracker(self._log, silenced)
        self._broken_detectors: set[str] = set()
        self._second_opinion = second_opinion
        self._on_step = on_step
        self.requests: list[Request] = []

    def feed(self, event: Event, now: float | None = None) -> list[Finding]:
        """Take the run's next event, which arrived at `now`, or else at its own time."""
        now = (event.time or 0.0) if now is None else now
        key = _run_id(event.service, event.run, event.execution)
        run = self.runs.get(key) or self._begin(key, event, now)
        record, suite = run.record, run.suite
        assert suite is not None, "resume a run before feeding it"

        has_tokens = event.input_tokens or event.output_tokens
        if has_tokens and (self._price_calls or self.config.budgets):
            event.dollars = prices.price(event, self.config.prices)
        recorder = self._recorder
        if recorder and event.conversation and not record.conversation:
            recorder.join_conversation(run, event.conversation)
        index = record.events
        self._arrive(record, event, now)
        paged = bool(record.incidents_kept) and _is_paged_by_detectors(record)
        if self._second_opinion:
            suite.patience = opinions.patience(record)
        signals = suite.observe(index, event, self.config, self._detector_failed, paged=paged)
        for again in suite.recounts:
            record.recount(again)
        if run.replayed_pages:
            signals = [*(page for page in run.replayed_pages if suite.still_sees(topic_of(page))), *signals]
            run.replayed_pages = ()
        if record.incidents_kept:
            self.incidents.follow(record, suite, event, now)
        findings = self._raise(record, [_place(signal, record) for signal in signals], now) if signals else []
        if self.config.budgets and (event.kind == "model" or has_tokens or event.dollars):
            findings += self._spend(record, event, now)
        if record.recounted:
            hung_calls.update_durations(record, now, suite)

        if event.kind == "pause" and record.state != "ended":
            record.state = "paused"
        # A run that is closed while it waits for a person has not finished: another run will take it up.
        elif event.kind == "run_end" and (record.state != "paused" or event.resumed or event.error or event.stopped_by):
            record.state, record.ended_at, record.events_after_end = "ended", event.time, 0
        if recorder:
            if unusual := recorder.follow(run, event, self.config):
                findings += self._raise(record, [unusual], now)
            if record.state != "running":
                self.close(run, now)
        if self._on_step and suite.step:
            self._on_step(suite.step)
        suite.step = None
        self._watch_open_calls(record, suite)
        if record.incidents_kept:
            self._take_caps_out_of_shadow(record)
            self.incidents.settle(record, now)
        if self._second_opinion and opinions.count(record, event):
            self._request_opinion(record, suspicious=suite.suspicious)
        if event.quiet_for and record.call_deadline is not None:
            findings += self.check_open_calls(run, record.last_arrival + event.quiet_for)
        return findings

    def report(self, key: str, signal: Signal, now: float) -> Finding | None:
        """Take a signal that was raised outside the run's own detectors, and return its finding if that is news.

        A `Finding` keeps its id and its place in the run.

        - A page opens an incident. With mode 1.3 or 1.5 it is about the run's loop, and is one alert with any that
          the detectors raise. If it has a `count`, each further step is counted and costed.
        - A further page from the same detector updates the incident's summary.
        - An `info` signal from the same detector, with the same mode, closes the incident, unless the run's own
          detectors have paged for it too.
        - A page that `lasts` is about many runs. Reporting it again renews it, even if its run has been deleted.
        """
        run = self.runs.get(key)
        if run is None:
            if isinstance(signal, Finding) and signal.severity == "page" and signal.lasts is not None:
                self.incidents.take_shared(None, signal, now)
            return None
        finding = signal if isinstance(signal, Finding) else _place(signal, run.record)
        raised = self._raise(run.record, [finding], now, reported=True)
        self._changed(run.record, now)
        return finding if raised else None

    def take_requests(self) -> list[Request]:
        """Return the requests for a second opinion that have been made since the last call."""
        requests, self.requests = self.requests, []
        return requests

    def take_opinion(self, opinion: Opinion, now: float) -> tuple[Effect, list[Finding]]:
        """Act on the answer to a request, and return its effect and any new finding."""
        if (run := self.runs.get(opinion.request.run_id)) is None:
            return "none", []
        record = run.record
        self._changed(record, now)
        if opinion.request.runs:
            if self._recorder:
                self._recorder.add_opinion(record, opinion, now)
            return "none", []
        effect, signal = opinions.weigh(record, opinion, self.config)
        finding = self.report(record.id, signal, now) if signal else None
        # A fast run may already have taken the steps after which the answer is to be confirmed.
        self._request_opinion(record, suspicious=False)
        return effect, [finding] if finding else []

    def forget(self, key: str) -> None:
        """Let go of a run. This resolves no alert: `IncidentTracker.set_detached` does that for a deleted run."""
        self.runs.pop(key, None)
        self.incidents.forget(key)

    def take_changes(self) -> Changes:
        return self._log.take()

    def admit(self, record: RunRecord) -> LiveRun:
        """Take over a stored run, without its detectors' state."""
        run = self.runs[record.id] = LiveRun(record, None)
        self.incidents.admit(record)
        return run

    def resume(self, run: LiveRun, suite: Suite | None, later: Iterable[tuple[int, Event]]) -> None:
        """Rebuild the detectors' state from a snapshot, if any, and the events after it. Raises no finding."""
        suite = suite or Suite()
        pages: dict[str, Signal] = {}
        run.suite, run.sample = suite, None
        # With the second opinion switched off, no steps are counted, so patience from before would never run out.
        suite.patience = opinions.patience(run.record) if self._second_opinion else 1.0
        # Nor would any answer come to resolve an alert from before, and that alert would hide the run's next loop.
        if not self._second_opinion and opinions.is_alerting(run.record):
            self.incidents.withdraw(run.record, LOOP, run.record.last_arrival)
        if self._recorder:
            self._recorder.reopen(run)
        for index, event in later:
            paged = LOOP in pages and not pages[LOOP].muted
            signals = suite.observe(index, event, self.config, self._detector_failed, paged=paged)
            if signals or pages:
                pages |= {topic_of(signal): signal for signal in signals if signal.severity == "page"}
                pages = {topic: page for topic, page in pages.items() if suite.still_sees(topic)}
            if self._recorder:
                self._recorder.add_to_sample(run, index, event)
        suite.step = None
        run.replayed_pages = list(pages.values())

    def sweep(self, now: float, timing: RunsConfig, listening_since: float) -> list[LiveRun]:
        """Mark quiet runs idle or expired, and return the runs with an open call that is overdue.

        Silence from before `listening_since` does not count: it may be ours, not the run's.
        """
        overdue = []
        quiet_before = now - min(timing.idle_seconds, timing.forget_seconds)
        for run in self.runs.values():
            record = run.record
            if record.recounted and record.state in ("running", "idle") and hung_calls.update_durations(record, now):
                self._changes.records[record.id] = record
            if record.call_deadline is not None and record.call_deadline <= now and record.live:
                overdue.append(run)
            elif record.last_arrival < quiet_before and record.state in ("running", "idle"):
                quiet = now - max(record.last_arrival, listening_since)
                if quiet >= timing.forget_seconds:
                    self.expire(record, now)
                elif record.state == "running" and quiet >= max(timing.idle_seconds, IDLE_PACES * record.pace):
                    # Work that outlived the run's end reports no end of its own.
                    record.state = "idle" if record.ended_at is None or record.call_deadline else "ended"
                    self.close(run, now)
                    self._changed(record, now)
        # A shared incident may have gone without news only because this engine was not listening.
        self.incidents.sweep(now, may_expire=listening_since <= now - timing.idle_seconds)
        return overdue

    def expire(self, record: RunRecord, now: float) -> None:
        """Stop waiting for a run. An incident about many runs that was seen on it goes on."""
        if record.state in ("running", "idle"):
            record.state = "expired" if record.ended_at is None else "ended"
            self.close(self.runs[record.id], now)
        self._changed(record, now)

    def check_open_calls(self, run: LiveRun, now: float) -> list[Finding]:
        record, suite = run.record, run.suite
        assert suite is not None, "resume a run before checking it"
        signals = suite.tick(record.sender_time(now), self.config, self._detector_failed)
        findings = self._raise(record, [_place(signal, record) for signal in signals], now)
        hung_calls.update_durations(record, now)
        self._watch_open_calls(record, suite)
        self._changed(record, now)
        return findings

    @property
    def _changes(self) -> Changes:
        return self._log.changes

    def _begin(self, key: str, event: Event, now: float) -> LiveRun:
        record = RunRecord(
            id=key,
            service=event.service,
            name=event.run,
            execution=event.execution,
            release=event.release,
            first_arrival=now,
            last_arrival=now,
        )
        run = self.runs[key] = LiveRun(record, Suite())
        self._changes.new_runs.append(record)
        return run

    def _arrive(self, record: RunRecord, event: Event, now: float) -> None:
        if changes := self._log.tracked:
            changes.add_event(record, event)
        record.count(event)
        paused = record.state == "paused"
        if now > record.last_arrival:
            if not paused:
                record.pace = max(now - record.last_arrival, record.pace * PACE_DECAY)
            record.last_arrival = now
        if record.state == "ended":
            if _goes_on_after_end(record, event):
                record.state = "running"
        elif not (paused and event.kind in _NO_RESUMPTION):
            record.state = "running"
        agent = event.agent
        if agent and agent not in record.agents and (event.kind != "message" or event.role == "assistant"):
            if len(record.agents) < MAX_AGENTS:
                record.agents.append(agent)
                self._changes.new_agents.append((record, agent))
            else:
                self._changes.agents_dropped += 1

    def _request_opinion(self, record: RunRecord, *, suspicious: bool) -> None:
        if request := opinions.request_if_due(record, self.config, suspicious=suspicious):
            self.requests.append(request)

    def _spend(self, record: RunRecord, event: Event, now: float) -> list[Finding]:
        """Count a model call towards the budgets of its service."""
        own = budgets.budgets_of(rules_for(self.config, record.service, "", None), record.service)
        if not own:
            return []
        estimate = prices.cautious_price(event, self.config.prices) if event.dollars is None else 0.0
        record.dollars_estimated += estimate
        if self._recorder and (dollars := event.dollars or estimate):
            self._recorder.spend(record, dollars, own, now, is_estimate=estimate > 0)
        return self._raise(record, budgets.check_run(record, own), now, reported=True)

    def close(self, run: LiveRun, now: float) -> None:
        """Tell the fleet recorder that the run has paused, ended or gone idle."""
        if self._recorder:
            try:
                self._recorder.close(run, now)
            except Exception as error:
                self._detector_failed("across_runs", error)

    def _watch_open_calls(self, record: RunRecord, suite: Suite) -> None:
        deadline = suite.open_call_deadline
        if deadline is None or record.last_time is None or record.state == "paused":
            record.call_deadline = None
        else:
            record.call_deadline = record.last_arrival + deadline - record.last_time

    def _raise(
        self, record: RunRecord, findings: Iterable[Finding], now: float, *, reported: bool = False
    ) -> list[Finding]:
        """Record and return the findings that are news. `reported` ones were not made by the run's own detectors."""
        raised = []
        for finding in findings:
            if reported and finding.severity == "page" and self._is_in_shadow(finding):
                finding.muted = "shadow"
            if self.incidents.take(record, finding, now, reported=reported):
                raised.append(finding)
                # The judge's rates come from its random sample.
                if finding.severity != "info" and finding.detector != "judge":
                    self._count_failure(record, finding)
        self._changes.findings.extend(raised)
        return raised

    def _is_in_shadow(self, finding: Finding) -> bool:
        agent = finding.agents[0] if finding.agents else ""
        return rules_for(self.config, finding.service, agent, finding.tool).shadow

    def _take_caps_out_of_shadow(self, record: RunRecord) -> None:
        """A run passes each of its limits only once, so no later page would show that shadow mode has ended."""
        for incident in record.incidents_kept:
            page = incident.page
            in_shadow = page and page.muted == "shadow" and incident.scope == "run"
            if page and in_shadow and is_cap(page) and not self._is_in_shadow(page):
                incident.page = msgspec.structs.replace(page, muted=None)

    def _count_failure(self, record: RunRecord, finding: Finding) -> None:
        changes = self._changes
        if finding.mode is None:
            return
        if finding.mode not in record.affected:
            record.affected[finding.mode] = []
            changes.new_modes.append((record, finding.mode))
        involved = record.affected[finding.mode]
        for agent in finding.agents:
            if agent in record.agents and agent not in involved:
                involved.append(agent)
                changes.new_agent_modes.append((record, agent, finding.mode))

    def _changed(self, record: RunRecord, now: float) -> None:
        """Note a change to a run that came with no event."""
        self._changes.records[record.id] = record
        self.incidents.settle(record, now)

    def _detector_failed(self, name: str, error: Exception) -> None:
        self._changes.detector_errors[name] += 1
        if name not in self._broken_detectors:
            self._broken_detectors.add(name)
            logger.error("detector %s failed; the others go on", name, exc_info=error)


def _goes_on_after_end(record: RunRecord, event: Event) -> bool:
    """Whether the event shows new work in a run that has ended, as when a queue's worker takes over its request.

    A span that merely arrives late began before the end. A message or two may also follow from a call that did.
    """
    if record.ended_at is None or event.time is None or event.kind in _NO_RESUMPTION:
        return False
    if event.time - (event.duration or 0.0) <= record.ended_at:
        return False
    record.events_after_end += 1
    return event.kind in ("call_start", "tool", "model") or record.events_after_end > _TRAILING_MESSAGES


def _is_paged_by_detectors(record: RunRecord) -> bool:
    """Whether the detectors have nothing more to tell of the run's loop, because their page for it was not muted."""
    loop = record.open_incident(LOOP)
    return loop is not None and loop.state in ("firing", "suspended") and not loop.reported


def _place(signal: Signal, record: RunRecord) -> Finding:
    index = record.events - 1
    anchor = record.last_event_id or str(index)
    if signal.detector == HungCall.name:
        # Several calls can be found hung after the same event, so each is known by its own start.
        anchor = f"call {signal.first_event}"
    finding = Finding(
        **msgspec.structs.asdict(signal),
        id=stable_id(record.id, anchor, signal.detector, signal.severity, signal.pattern),
        run=record.name,
        run_id=record.id,
        service=record.service,
        release=record.release,
        event=index,
        time=record.last_time,
    )
    if finding.dollars_wasted is None and finding.tokens_wasted and record.dollars is not None:
        # A detector that counted only tokens: price them at the run's average.
        share = finding.tokens_wasted / max(finding.tokens_wasted, record.input_tokens + record.output_tokens)
        finding.dollars_wasted = record.dollars * share
    if not finding.fix and finding.mode in MODES:
        finding.fix = MODES[finding.mode].fix
    return finding
