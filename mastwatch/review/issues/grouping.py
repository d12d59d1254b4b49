"""Which issue a finding belongs to, and what each issue cost in one run."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mastwatch.detectors import sentences
from mastwatch.engine.incidents.incident import Incident
from mastwatch.engine.record import RunRecord
from mastwatch.events import stable_id
from mastwatch.findings import SECOND_OPINION, Finding
from mastwatch.store.findings import StoredFinding
from mastwatch.store.issues import Occurrence

# These detectors report different sides of one problem: a tool fails, it is called again and again, and the run ends on
# its error. Their findings are grouped by the tool or the agents, and not by the detector.
STUCK = ("loop", "dialogue", SECOND_OPINION, "failing_tool", "repeated_write", "early_end")
_ID = re.compile(r"(?<![^\W_])(?=[a-f-]*\d)[0-9a-f]{8,}(?:-[0-9a-f]{4,})*(?![^\W_])", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")


class Found(NamedTuple):
    """One issue as it occurred in one run."""

    occurrence: Occurrence
    finding: Finding
    """The most informative finding: one that names a tool if there is one, and then one of severity `page`."""
    findings: list[Finding]
    """All the issue's findings in this run, except those that were marked wrong."""
    excused: bool
    """The run has only warnings, of a kind that an applied override allows. It does not count towards the issue."""


def issue_id(finding: Finding) -> str:
    """Return a hash of what stays the same from run to run, which never includes a summary, a result or an id."""
    if finding.detector in STUCK and finding.tool:
        return stable_id(finding.service, "tool", _ID.sub("*", finding.tool))
    if finding.detector in STUCK and finding.cycle:
        return stable_id(finding.service, "talk", *roles(finding))
    return stable_id(finding.service, finding.detector, finding.pattern, _ID.sub("*", finding.tool or ""))


def roles(finding: Finding) -> list[str]:
    """Return the names in the cycle without their numbers, so that `worker-1` and `worker-2` are one role."""
    names = (name for step in finding.cycle for name in step.split(" -> "))
    return sorted(sentences.named(_NUMBER.sub("*", _ID.sub("*", name)) for name in names))


def findings_by_issue(run: RunRecord, stored: Sequence[StoredFinding]) -> dict[str, list[StoredFinding]]:
    on_tools = [row.finding for row in stored if row.finding.detector in STUCK and row.finding.tool]
    members: dict[str, list[StoredFinding]] = defaultdict(list)
    for row in stored:
        cause = row.finding
        if cause.detector in STUCK and not cause.tool:
            # Repeated messages that overlap a loop on a tool belong to that loop's issue.
            talk = run.incident_of(cause)
            cause = next((other for other in on_tools if overlap(run.incident_of(other), talk)), cause)
        members[issue_id(cause)].append(row)
    return members


def issues_in(
    run: RunRecord, stored: Sequence[StoredFinding], dismissed: Mapping[str, float] | None = None
) -> Iterator[Found]:
    """Yield each issue of the run once. `stored` has its warnings and its findings of severity `page`, in order.

    `dismissed` maps each issue that an override allows to the time at which that override was applied.
    """
    incidents = {row.finding.id: run.incident_of(row.finding) for row in stored}
    members = {
        issue: kept for issue, rows in findings_by_issue(run, stored).items() if (kept := _not_marked_wrong(rows))
    }
    wasteful = _without_overlaps([incidents[row.finding.id] for rows in members.values() for row in rows])
    for issue, rows in members.items():
        ids = [row.finding.id for row in rows]
        lead = max((row.finding for row in rows), key=lambda one: (bool(one.tool), one.severity == "page"))
        waste = [wasteful.pop(key) for one in ids if (key := incidents[one].finding) in wasteful]
        priced = [incident.dollars for incident in waste if incident.dollars is not None]
        going_on = any(incidents[one].state != "closed" for one in ids)
        across = [(row, incidents[row.finding.id]) for row in rows if row.finding.lasts is not None]
        # An alert about many runs stays open after its own run has ended. The senders' clocks say for how long.
        renewed = [row.arrived + _since(row.finding, incident) for row, incident in across]
        occurrence = Occurrence(
            run_id=run.id,
            issue_id=issue,
            finding_id=lead.id,
            release=run.release,
            user_id=run.user or None,
            first_seen=rows[0].arrived,
            began=_last_began(run, rows),
            last_seen=max(rows[-1].arrived, run.last_arrival if going_on else 0, *renewed),
            runs=max(1, sum(incident.count for _, incident in across)),
            tokens_wasted=sum(incident.tokens for incident in waste),
            dollars=sum(priced) if priced or (run.dollars is not None and not waste) else None,
            unpriced_tokens=sum(_unpriced_tokens(run, incident) for incident in waste),
        )
        only_warned = all(row.finding.severity != "page" and row.feedback is None for row in rows)
        excused = only_warned and rows[0].arrived >= (dismissed or {}).get(issue, math.inf)
        yield Found(occurrence, lead, [row.finding for row in rows], excused)


def _last_began(run: RunRecord, rows: Sequence[StoredFinding]) -> float:
    """Return when one issue last began in the run.

    The first alert only continues the warnings before it, unless the run had recovered from one of those.
    """
    pages = [row for row in rows if row.finding.severity == "page"]
    if len(pages) != 1:
        return max(row.arrived for row in (rows[0], *pages))
    own = run.incident_of(pages[0].finding).findings
    recovered = {key for incident in run.incidents_kept if incident.recovered for key in incident.findings}
    first = next(at for at, row in enumerate(rows) if row.finding.id in own)
    return rows[first if any(row.finding.id in recovered for row in rows[:first]) else 0].arrived


def _not_marked_wrong(stored: Sequence[StoredFinding]) -> list[StoredFinding]:
    """Return one issue's findings without those that were marked wrong.

    Someone who marks an alert wrong means its warnings too, so those are left out unless they were marked right.
    """
    dismissed = any(row.feedback == "wrong" and row.finding.severity == "page" for row in stored)
    return [
        row
        for row in stored
        if row.feedback == "right" or (row.feedback is None and (row.finding.severity == "page" or not dismissed))
    ]


def _unpriced_tokens(run: RunRecord, incident: Incident) -> int:
    """Estimate the incident's unpriced tokens, assuming that it has the same share of them as the whole run."""
    if incident.dollars is None:
        return incident.tokens
    return round(incident.tokens * run.unpriced_tokens / max(1, run.input_tokens + run.output_tokens))


def _since(finding: Finding, incident: Incident) -> float:
    return 0.0 if finding.time is None or incident.until is None else incident.until - finding.time


def overlap(one: Incident, other: Incident) -> bool:
    return one.first_event <= other.last_event and other.first_event <= one.last_event


def _without_overlaps(incidents: Sequence[Incident]) -> dict[str, Incident]:
    """Return the incidents that wasted tokens, by finding id.

    Where incidents overlap, as a warning and its later alert do, only the costliest counts.
    """
    counted: list[Incident] = []
    for incident in sorted(incidents, key=lambda one: -one.tokens):
        if incident.tokens and not any(overlap(incident, other) for other in counted):
            counted.append(incident)
    return {incident.finding: incident for incident in counted}
