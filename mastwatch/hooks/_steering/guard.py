"""The guard: it runs the service's engine in this process, and decides when to nudge or stop a run.

It works on the calling thread, so that a loop is found before the next model call is made.
"""

from __future__ import annotations

import copy
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from pydantic import ValidationError

from mastwatch.config import describe
from mastwatch.config.detection import DetectionConfig, Override
from mastwatch.detectors.loop import model as loop_model
from mastwatch.detectors.overrides import rules_for
from mastwatch.detectors.recovery import LOOP
from mastwatch.detectors.sentences import LOOPS
from mastwatch.detectors.suite import detector_names
from mastwatch.engine import Engine, prices
from mastwatch.engine.incidents.incident import is_cap
from mastwatch.engine.opinions.messages import ConfirmedLoop
from mastwatch.engine.opinions.runs import is_overridden
from mastwatch.engine.record import RunRecord
from mastwatch.engine.silences import Silence
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.hooks._safety.faults import RunStopped, logger
from mastwatch.hooks._steering.advice_text import NudgeText
from mastwatch.privacy.redact import Redactor

NUDGES = 2
MAX_FINDINGS = 200
# Repeats with no model call between them count as one batch that the model requested together. If there are more than
# this, the application is assumed not to report its model calls.
_LARGEST_BATCH = 16
# An excerpt may be cut in the middle of a secret, which no pattern would then recognise. So a cut word is removed.
_CUT_WORD = re.compile(r"[^\s\"]{1,200}…")


class Guard:
    """The settings that the guards of all runs in this process share."""

    def __init__(
        self,
        detection: Mapping[str, Any],
        redactor: Redactor,
        *,
        callback: Callable[[Finding], object] | None = None,
        nudge: NudgeText | None = None,
    ) -> None:
        try:
            self.config = self._own_config = DetectionConfig.model_validate(detection)
        except ValidationError as error:
            raise ValueError(describe(error)) from None
        detector_names(self.config)
        loop_model.load()
        if self.config.budgets:
            # Loading the prices takes a second, which should not delay the application in the middle of a run.
            prices.load()
        self.redactor, self.callback, self.nudge = redactor, callback, nudge
        self.on_finding: Callable[[Finding], None] | None = None
        self._silences: list[Silence] = []
        self.confirmed_loops: Mapping[str, ConfirmedLoop] = {}
        """By run id, the loops that the service's second opinion has found."""
        self.reset()

    def reset(self) -> None:
        """Make a new lock, because another thread may have held the old one when the process forked."""
        self.lock = threading.RLock()

    def follow_service(self, overrides: Sequence[Mapping[str, Any]], silences: Sequence[Mapping[str, Any]]) -> None:
        """Take the service's overrides, which win over this process's own, and its silences."""
        # A newer service may know keys that this hook does not.
        known = [{key: value for key, value in each.items() if key in Override.model_fields} for each in overrides]
        combined = (*self._own_config.overrides, *map(Override.model_validate, known))
        if combined != self.config.overrides:
            self.config = self._own_config.model_copy(update={"overrides": combined})
        self._silences = msgspec.convert(silences, list[Silence])

    def follow_loops(self, loops: Mapping[str, Mapping[str, Any]]) -> None:
        self.confirmed_loops = msgspec.convert(loops, dict[str, ConfirmedLoop])

    def is_silenced(self, finding: Finding) -> bool:
        """A silence keeps the guard from acting on a loop. It never lifts a budget or a ceiling."""
        if is_cap(finding):
            return False
        return any(silence.expires > time.time() and silence.matches(finding) for silence in self._silences)

    def is_muted(self, finding: Finding) -> bool:
        """Whether a silence, shadow mode or the end of its run keeps the guard from acting on the finding."""
        if finding.muted in ("shadow", "ended") or self.is_silenced(finding):
            return True
        agent = finding.agents[0] if finding.agents else ""
        return finding.severity != "page" and rules_for(self.config, finding.service, agent, finding.tool).shadow

    def for_run(self, run_id: str) -> RunGuard:
        return RunGuard(self, run_id)


class RunGuard:
    """Watches one run, with an engine of its own that is freed with it."""

    def __init__(self, guard: Guard, run_id: str) -> None:
        self.findings: list[Finding] = []
        self.stop: Finding | None = None
        """The finding that the run must stop for."""
        self._guard = guard
        self._engine = Engine(guard.config, silenced=guard.is_silenced, price_calls=False)
        self._silenced_pages: list[Finding] = []
        self._nudging: _Nudging | None = None
        self._run_id = run_id
        self._confirmed: ConfirmedLoop | None = None
        """The service's latest confirmation that the guard has acted on."""

    def inspect(self, event: Event) -> None:
        guard = self._guard
        event = _for_detectors(event)
        with guard.lock:
            self._engine.config = guard.config
            findings = self._engine.feed(event)
            confirmed = guard.confirmed_loops.get(self._run_id)
            if not (findings or self._nudging or self._silenced_pages or confirmed):
                return
            for finding in findings:
                _redact(finding, guard.redactor)
            record = next(iter(self._engine.runs.values())).record
            if guard.nudge and (record.open_incident(LOOP) or not confirmed):
                self._steer(record, event, findings)
            if confirmed:
                findings += self._take_confirmation(record, event, confirmed)
            self.findings = (self.findings + findings)[-MAX_FINDINGS:]
            pages = self._pages_to_act_on(record, findings)
        # The user's code runs outside the lock, which all runs share.
        if guard.on_finding:
            for finding in findings:
                guard.on_finding(finding)
        self.stop = self.stop or next(filter(self._wants_stop, pages), None)

    def take_nudge(self, agent: str | None) -> str | None:
        nudging, text = self._nudging, self._guard.nudge
        if not (nudging and nudging.is_due and text) or self.stop:
            return None
        with self._guard.lock:
            if not nudging.is_due or (agent and nudging.loop.agents and agent not in nudging.loop.agents):
                return None
            nudging.is_due = False
            nudging.given += 1
        loop = msgspec.structs.replace(nudging.loop, count=nudging.count)
        step = copy.copy(nudging.step)
        self._guard.redactor.clean(step)
        return text.write(loop, step, last=nudging.given >= NUDGES)

    def _pages_to_act_on(self, record: RunRecord, findings: list[Finding]) -> list[Finding]:
        """Return the `page` findings that stop the run directly: new ones, and earlier ones whose silence has ended.

        With nudges on, loops are left out, because `_escalate` decides when they stop the run.
        """
        pages = [finding for finding in findings if finding.severity == "page"]
        if self._guard.nudge:
            pages = [page for page in pages if page.pattern not in LOOPS]
        pages = [page for page in self._silenced_pages if not record.incident_of(page).recovered] + pages
        self._silenced_pages = [page for page in pages if self._guard.is_silenced(page)]
        return [page for page in pages if not self._guard.is_muted(page)]

    def _take_confirmation(self, record: RunRecord, event: Event, confirmed: ConfirmedLoop) -> list[Finding]:
        """Count each new "stuck" verdict of the second opinion as one more round. Return its finding the first time.

        The guard cannot see this loop itself, so it cannot tell whether the model heeded a nudge. It therefore waits
        for a verdict on steps that came after its last nudge.
        """
        guard, page, earlier = self._guard, confirmed.page, self._confirmed
        if (earlier and confirmed.step <= earlier.step) or confirmed.nudges < record.nudges:
            return []
        agent = page.agents[0] if page.agents else ""
        in_shadow = rules_for(guard.config, page.service, agent, page.tool).shadow
        if in_shadow or guard.is_muted(page) or is_overridden(page, record, guard.config):
            return []
        self._confirmed = confirmed
        if guard.nudge:
            self._nudging = self._nudging or _Nudging(page, event)
            self._nudging.loop = page
            self._escalate(self._nudging, event, page.count)
        return [] if earlier and earlier.page.id == page.id else [page]

    def _steer(self, record: RunRecord, event: Event, findings: list[Finding]) -> None:
        """Follow the run's open loop, and escalate if it has gone on since the model read the last nudge."""
        incident = record.open_incident(LOOP)
        if incident is None:
            self._nudging = None
            return
        raised = next((found for found in findings if found.id == incident.finding and found.pattern in LOOPS), None)
        if raised:
            self._nudging = self._nudging or _Nudging(raised, event)
            self._nudging.loop = raised
        nudging = self._nudging
        if nudging is None:
            return
        if self._guard.is_muted(nudging.loop):
            nudging.is_due = False
        elif event.kind == "model" and not nudging.model_has_replied:
            # The model requested the repeats so far before it could read the nudge, so they do not count against it.
            nudging.model_has_replied, nudging.count = True, max(nudging.count, incident.count)
        elif raised or (incident.count > nudging.count and incident.last_event == record.events - 1):
            in_same_batch = record.model_calls and incident.count <= nudging.count + _LARGEST_BATCH
            if nudging.model_has_replied or not in_same_batch:
                self._escalate(nudging, event, incident.count)

    def _escalate(self, nudging: _Nudging, step: Event, count: int) -> None:
        """React to one more round of the loop: make the next nudge due, or stop the run."""
        # If the previous nudge is still due, nothing delivers nudges in this run, so the stop is not delayed for them.
        if nudging.loop.severity == "page" and (nudging.given >= NUDGES or nudging.is_due):
            self.stop = nudging.loop
        nudging.is_due = nudging.given < NUDGES
        nudging.step, nudging.count, nudging.model_has_replied = step, count, False

    def _wants_stop(self, finding: Finding) -> bool:
        if self._guard.callback is None:
            return True
        try:
            return self._guard.callback(finding) is True
        except RunStopped:
            return True
        except Exception:
            logger.exception("the guard's callback failed; the run goes on")
            return False


def _for_detectors(event: Event) -> Event:
    """Return a copy of the event that is valid Unicode.

    Only findings are redacted, and not each event, because a search for secrets releases the GIL and getting it back
    can take 5 ms.
    """
    event = copy.copy(event)
    for field in ("text", "args", "result", "agent", "tool", "to"):
        if (text := getattr(event, field)) and not text.isascii():
            setattr(event, field, text.encode(errors="replace").decode())
    return event


def _redact(finding: Finding, redactor: Redactor) -> None:
    def redacted(text: str) -> str:
        return redactor.redact(_CUT_WORD.sub("…", text))

    finding.summary = redacted(finding.summary)
    finding.evidence = [msgspec.structs.replace(each, excerpt=redacted(each.excerpt)) for each in finding.evidence]


class _Nudging(msgspec.Struct):
    """The state of the guard's nudges for one loop."""

    loop: Finding
    step: Event
    count: int = 0
    """The loop's count when the guard last acted."""
    given: int = 0
    is_due: bool = False
    model_has_replied: bool = True
    """Whether the model has replied since the guard last acted."""
