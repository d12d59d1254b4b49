"""Request second opinions on a run, and decide what each one does to it."""

from __future__ import annotations

import msgspec

from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors import sentences
from mastwatch.detectors.overrides import rules_for
from mastwatch.detectors.recovery import LOOP
from mastwatch.engine.opinions.messages import ConfirmedLoop, Effect, Opinion, Request
from mastwatch.engine.opinions.schedule import RUN_PACE, Schedule
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import SECOND_OPINION, Signal

PATIENCE = 4.0
"""While the model says that a run is working, the rules wait for this many times their usual rounds."""

_DEFAULTS = DetectionConfig()


def is_step(event: Event) -> bool:
    """Whether the event counts towards the next check. One whose text was withheld gives a model nothing to read."""
    if event.kind == "message":
        return event.role != "system" and event.text is not None
    if event.kind == "tool":
        return event.args is not None or event.result is not None
    return event.kind == "handoff" and event.fingerprint is None


def count(record: RunRecord, event: Event) -> bool:
    """Count the event in the run's schedule, and return whether it was a step."""
    if event.kind == "nudge" and record.opinions and record.opinions.stuck_at:
        # The guard acts on the next answer, so the run must have had a few steps in which to heed the nudge.
        record.opinions.check_again_soon()
    if not is_step(event):
        return False
    record.opinions = record.opinions or Schedule()
    record.opinions.steps += 1
    return True


def patience(record: RunRecord) -> float:
    schedule = record.opinions
    return PATIENCE if schedule and schedule.steps < schedule.patient_until else 1.0


def is_alerting(record: RunRecord) -> bool:
    """Whether the run's loop has a page that rests on the second opinion alone."""
    loop = record.open_incident(LOOP)
    return bool(loop and loop.page and loop.reported and loop.detector == SECOND_OPINION)


def confirmed_loop(record: RunRecord) -> ConfirmedLoop | None:
    """Return the loop that the run's guard should act on, if its alert is firing and the latest answer was stuck."""
    loop, schedule = record.open_incident(LOOP), record.opinions
    if not (loop and loop.page and loop.state == "firing" and is_alerting(record) and schedule and schedule.stuck_at):
        return None
    # A sender's token does not entitle it to read stored text, so the evidence is left out.
    page = msgspec.structs.replace(
        loop.page, evidence=[], summary=loop.summary, reasoning=loop.reasoning, count=loop.count
    )
    return ConfirmedLoop(page=page, step=schedule.stuck_at, nudges=schedule.stuck_after_nudges)


def request_if_due(record: RunRecord, config: DetectionConfig, *, suspicious: bool) -> Request | None:
    schedule = record.opinions
    if schedule is None or record.state != "running":
        return None
    if record.incidents_kept and _is_paged_otherwise(record):
        schedule.stuck_at, schedule.stuck_since_event = 0, None
        return None
    reason = schedule.due(RUN_PACE, suspicious=suspicious, alerting=bool(record.incidents_kept) and is_alerting(record))
    if reason is None or (
        reason != "recovery" and SECOND_OPINION in rules_for(config, record.service, "", None).disabled
    ):
        return None
    return Request(
        run_id=record.id,
        event=record.events - 1,
        step=schedule.steps,
        reason=reason,
        suspicious=suspicious,
        tokens=record.input_tokens + record.output_tokens,
        dollars=record.dollars,
        nudges=record.nudges,
        stuck_since=schedule.stuck_since_event,
    )


def weigh(record: RunRecord, opinion: Opinion, config: DetectionConfig) -> tuple[Effect, Signal | None]:
    """Return what the opinion does, and the signal to report if it opens, updates or resolves an alert."""
    schedule, request = record.opinions, opinion.request
    if schedule is None or schedule.is_stale(opinion) or _is_paged_otherwise(record):
        return "none", None
    confirmed, alerting = schedule.take(opinion), is_alerting(record)
    schedule.patient_until = 0
    if opinion.loop:
        if not (confirmed or alerting):
            return "unconfirmed", None
        page = _up_to_date(opinion.loop, request, record, schedule)
        if is_overridden(page, record, config):
            return "overridden", None
        return "alert_continues" if alerting else "alert", page
    if opinion.verdict != "working":
        return "none", None
    # An answer about steps that the rules did not doubt says nothing about repeats that begin later.
    if request.suspicious:
        # This outlasts the next check by enough for its answer to arrive, and runs out if no answer does.
        schedule.patient_until = request.step + 2 * schedule.follow_up_gap(RUN_PACE, request.step)
    if alerting and (loop := record.open_incident(LOOP)):
        summary = f"The run has moved on. {opinion.explanation}"
        return "resolved", Signal(detector=SECOND_OPINION, severity="info", mode=loop.mode, summary=summary)
    return "patience" if request.suspicious else "none", None


def is_overridden(page: Signal, record: RunRecord, config: DetectionConfig) -> bool:
    """Whether the user's settings allow this repetition. What they allow the rules, they allow the model too."""
    rules = rules_for(config, record.service, page.agents[0] if page.agents else "", page.tool)
    if SECOND_OPINION in rules.disabled:
        return True
    # To switch the rules off everywhere is to rely on the model alone, so only an override counts.
    counterpart = "loop" if page.tool else "dialogue"
    if counterpart in rules.disabled and counterpart not in config.disabled:
        return True
    may_wait_longer = page.tool and rules.max_wait_seconds > _DEFAULTS.max_wait_seconds
    if may_wait_longer and (_seconds(page, record) or 0.0) < rules.max_wait_seconds:
        return True
    rounds = page.count / max(1, len(page.cycle))
    return rules.repeats > _DEFAULTS.repeats and rounds <= rules.repeats


def _is_paged_otherwise(record: RunRecord) -> bool:
    """Whether the rules have paged for the run's loop. They then decide when it is over, and no check is needed."""
    loop = record.open_incident(LOOP)
    return bool(loop and loop.page) and not is_alerting(record)


def _up_to_date(page: Signal, request: Request, record: RunRecord, schedule: Schedule) -> Signal:
    """Add to the page what the run has done and spent while the model was answering."""
    page = msgspec.structs.replace(page)
    page.count += schedule.steps - request.step
    page.tokens_wasted += record.input_tokens + record.output_tokens - request.tokens
    if record.dollars is not None:
        page.dollars_wasted = (page.dollars_wasted or 0.0) + record.dollars - (request.dollars or 0.0)
    sentences.describe_loop(page, _seconds(page, record))
    return page


def _seconds(page: Signal, record: RunRecord) -> float | None:
    return None if page.since is None or record.last_time is None else record.last_time - page.since
