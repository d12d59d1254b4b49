"""Everything that a run's web page shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from mastwatch.alerts import outbox
from mastwatch.alerts.outbox import Delivery
from mastwatch.engine.opinions.messages import Effect
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import SEVERITIES, Finding
from mastwatch.judge.cause import Cause
from mastwatch.judge.records import JudgeRecords, StoredCheck
from mastwatch.review.cause import cause_of
from mastwatch.review.issues.grouping import findings_by_issue
from mastwatch.review.outline import OutlineStep, outline, stretches
from mastwatch.server.web.graph import Graph, graph_of
from mastwatch.server.web.loops import LoopAcrossRuns, loops_by_run
from mastwatch.server.web.notes import NoteStatus, notes_of
from mastwatch.server.web.problems import leading_up
from mastwatch.server.web.timeline import Page, Row, Strip, choose_lanes, page_of, strip_of
from mastwatch.store import Store, events, findings, issues, opinions, overrides, runs, stops, summaries
from mastwatch.store.findings import StoredFinding
from mastwatch.store.issues import Issue
from mastwatch.store.opinions import StoredOpinion
from mastwatch.store.overrides import Applied
from mastwatch.store.silences import Silence, active_silences

# A longer run is read this many events at a time, which bounds the cost of its web page.
WINDOW_EVENTS = 12_000
WINDOW_LEAD = 2_000
# For calls that began in the window, this many further events are searched for their results.
RESULT_SEARCH_EVENTS = 5_000
FINDINGS = 50
# The task is in one of the first few events, if anywhere.
OPENING_EVENTS = 5
DELIVERIES = 20
OPINIONS = 50


@dataclass(frozen=True, slots=True)
class Timeline:
    page: Page
    events: dict[int, Event]
    """The events that are shown, by position."""
    lanes: dict[str, int]
    strip: Strip
    graph: Graph
    before: int | None
    after: int | None
    """`before` and `after` are the nearest events outside the window that was read."""
    results_unread: bool
    """Later events were not searched, so a call that appears unfinished may have returned much later."""


@dataclass(frozen=True, slots=True)
class RunView:
    record: RunRecord
    task: str | None
    cause: Cause | None
    lead: StoredFinding | None
    """The finding to read first."""
    across: LoopAcrossRuns | None
    """The loop across runs that this run is part of."""
    others: list[StoredFinding]
    warned: dict[str, Finding]
    """The first warning of each alert's loop, by the alert's id. Such warnings are not among `others`."""
    release: str
    """The release that the run names, or else the derived one."""
    more_findings: bool
    timeline: Timeline | None
    expired_events: int
    stop: stops.Stop | None
    notes: list[NoteStatus]
    overrides: list[Applied]
    silences: list[Silence]
    deliveries: list[Delivery]
    """The latest delivery attempt for each target."""
    checks: list[StoredCheck]
    opinions: list[tuple[StoredOpinion, Effect | None]]
    more_opinions: bool
    issues: dict[str, Issue]
    """The run's issues, by the id of each finding that belongs to one."""


def view_run(store: Store, record: RunRecord, at: int | None, now: float) -> RunView:
    """`at` is the event to show. Without it the timeline opens at the lead finding, or else at the end."""
    with store.read() as connection:
        latest = findings.search(connection, limit=FINDINGS + 1, run_id=record.id)
        # However many warnings came later, they must not push out an alert.
        alerts = findings.search(connection, limit=FINDINGS, run_id=record.id, severity="page") if latest else []
        opening = events.of_run(connection, record.id, limit=OPENING_EVENTS)
        stop = stops.of_run(connection, record.id)
        silences = active_silences(connection, now)
        sent_notes = notes_of(connection, record, now)
        across = loops_by_run(connection, [record.id]).get(record.id)
        release = runs.derived_releases(connection, [record]).get(record.id, record.release)
        applied = overrides.applied(connection) if alerts else []
        attempts = outbox.of_run(connection, record.id, DELIVERIES)
        second_opinions = opinions.of_run(connection, record.id, OPINIONS + 1)
        stored = sorted({row.seq: row for row in (*latest[:FINDINGS], *alerts)}.values(), key=lambda row: row.seq)
        failures = [row for row in stored if row.finding.severity != "info"]
        belongs = {row.finding.id: key for key, rows in findings_by_issue(record, failures).items() for row in rows}
        known = issues.get_many(connection, set(belongs.values()))
    open_alert = record.page.id if record.page else None
    superseded = leading_up(record, failures)
    found = sorted(
        (row for row in stored if row.finding.id not in superseded),
        key=lambda row: (row.finding.id == open_alert, SEVERITIES.index(row.finding.severity), row.seq),
        reverse=True,
    )
    lead = found[0] if found and found[0].finding.severity != "info" else None
    first_kept = opening[0][0] if opening else record.events
    return RunView(
        record,
        task=task_in(opening),
        cause=cause_of(store, record),
        lead=lead,
        across=across,
        warned={superseded[row.finding.id]: row.finding for row in reversed(stored) if row.finding.id in superseded},
        release=release,
        others=found[1:] if lead else found,
        more_findings=len(latest) > FINDINGS,
        timeline=_timeline(store, record, found, lead, at, first_kept),
        expired_events=first_kept,
        stop=stop,
        notes=sent_notes,
        overrides=applied,
        silences=[silence for silence in silences if lead and silence.matches(lead.finding)],
        deliveries=list({attempt.target: attempt for attempt in reversed(attempts)}.values()),
        checks=JudgeRecords(store).checks(record.id),
        opinions=second_opinions[-OPINIONS:],
        more_opinions=len(second_opinions) > OPINIONS,
        issues={finding: known[issue] for finding, issue in belongs.items() if issue in known},
    )


def task_in(opening: Sequence[tuple[int, Event]]) -> str | None:
    if not opening or opening[0][0]:
        return None
    asked = (event.text for _, event in opening if event.kind == "run_start" or event.role == "user")
    return next(filter(None, asked), None)


def _timeline(
    store: Store,
    record: RunRecord,
    found: Sequence[StoredFinding],
    lead: StoredFinding | None,
    at: int | None,
    first_kept: int,
) -> Timeline | None:
    focus = record.incident_of(lead.finding).first_event if at is None and lead else at
    start = record.events - WINDOW_EVENTS
    start = max(first_kept, start if focus is None else min(start, focus - WINDOW_LEAD))
    # A live run may have had more events since its record was read. They are left out, so that the web page is
    # consistent.
    end = min(record.events, start + WINDOW_EVENTS)
    reach = min(record.events, end + RESULT_SEARCH_EVENTS)
    read = takewhile(lambda placed: placed[0] < reach, events.stream(store, record.id, start))
    steps = outline(read, record.agents, end)
    if not steps:
        return None
    repeated = stretches(steps, (record.incident_of(row.finding) for row in found))
    loop = next((stretch for stretch in repeated if lead and stretch.incident.finding == lead.finding.id), None)
    page = page_of(steps, repeated, focus, asked=at is not None)
    lanes = choose_lanes(steps, lead.finding.agents if lead else ())
    return Timeline(
        page,
        _read_again(store, record.id, [item.step for item in page.items if isinstance(item, Row)]),
        lanes,
        strip_of(steps, repeated, lanes),
        graph_of(steps, loop),
        before=start - 1 if start > first_kept else None,
        after=end if end < record.events else None,
        results_unread=reach < record.events,
    )


def _read_again(store: Store, run_id: str, steps: Sequence[OutlineStep]) -> dict[int, Event]:
    """Fetch the text of only the steps that are shown. Keeping every event's text in memory could take gigabytes."""
    sources = {step.position: step.ends_at or step.position for step in steps}
    with store.read() as connection:
        found = summaries.events_at(connection, run_id, list(sources.values()))
    return {position: found[source] for position, source in sources.items() if source in found}
