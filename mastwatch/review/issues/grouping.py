"""Which issue a finding belongs to, and what each issue cost in one run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mastwatch.detectors import sentences
from mastwatch.engine.incidents.incident import Incident
from mastwatch.engine.record import RunRecord
from mastwatch.events import stable_id
from mastwatch.findings import SECOND_OPINION, Finding
from mastwatch.store.findings import StoredFinding
from mastwatch.store.issues import Occurrence

# These see one trouble from several sides: a tool fails, is called again and again, and the run ends on its error.
STUCK = ("loop", "dialogue", SECOND_OPINION, "failing_tool", "repeated_write", "early_end")
_ID = re.compile(r"(?<![^\W_])(?=[a-f-]*\d)[0-9a-f]{8,}(?:-[0-9a-f]{4,})*(?![^\W_])", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")


class Found(NamedTuple):
    """An issue in one run."""

    occurrence: Occurrence
    finding: Finding
    """The one that tells most."""
    began: float
    """When it last began in this run. A loop that merely goes on does not begin again."""


def issue_id(finding: Finding) -> str:
    """Uses only what is the same from run to run: never a summary, a result or an id."""
    if finding.detector in STUCK and finding.tool:
        return stable_id(finding.service, "tool", _ID.sub("*", finding.tool))
    if finding.detector in STUCK and finding.cycle:
        return stable_id(finding.service, "talk", *roles(finding))
    return stable_id(finding.service, finding.detector, finding.pattern, _ID.sub("*", finding.tool or ""))


def roles(finding: Finding) -> list[str]:
    """The names in the cycle. `worker-1` and `worker-2` play one role."""
    names = (name for step in finding.cycle for name in step.split(" -> "))
    return sorted(sentences.named(_NUMBER.sub("*", _ID.sub("*", name)) for name in names))


def issues_in(run: RunRecord, stored: Sequence[StoredFinding]) -> Iterator[Found]:
    """Take the run's warnings and pages in order, and yield each of its issues once."""
    incidents = {row.finding.id: run.incident_of(row.finding) for row in stored}
    on_tools = [row.finding for row in stored if row.finding.detector in STUCK and row.finding.tool]
    members: dict[str, list[StoredFinding]] = defaultdict(list)
    for row in stored:
        cause = row.finding
        if cause.detector in STUCK and not cause.tool:
            # The talk around a tool's loop is a part of it.
            cause = next((other for other in on_tools if _overlap(incidents[other.id], incidents[cause.id])), cause)
        members[issue_id(cause)].append(row)
    members = {issue: standing for issue, rows in members.items() if (standing := _standing(rows))}

    wasteful = _without_overlaps([incidents[row.finding.id] for rows in members.values() for row in rows])
    for issue, rows in members.items():
        ids = [row.finding.id for row in rows]
        lead = max((row.finding for row in rows), key=lambda one: (bool(one.tool), one.severity == "page"))
        waste = [wasteful.pop(key) for one in ids if (key := incidents[one].finding) in wasteful]
        priced = [incident.dollars for incident in waste if incident.dollars is not None]
        going_on = any(incidents[one].state != "closed" for one in ids)
        across = [(row, incidents[row.finding.id]) for row in rows if row.finding.lasts is not None]
        # A page about many runs goes on after its own run has ended, by as long as the senders' clocks say.
        renewed = [row.arrived + _since(row.finding, incident) for row, incident in across]
        occurrence = Occurrence(
            run_id=run.id,
            issue_id=issue,
            finding_id=lead.id,
            release=run.release,
            user_id=run.user or None,
            first_seen=rows[0].arrived,
            last_seen=max(rows[-1].arrived, run.last_arrival if going_on else 0, *renewed),
            runs=max(1, sum(incident.count for _, incident in across)),
            tokens_wasted=sum(incident.tokens for incident in waste),
            dollars=sum(priced) if priced or (run.dollars is not None and not waste) else None,
        )
        relapses = [row.arrived for row in rows if row.finding.severity == "page"][1:]
        yield Found(occurrence, lead, max([rows[0].arrived, *relapses]))


def _standing(stored: Sequence[StoredFinding]) -> list[StoredFinding]:
    """Of one issue's findings, leave out what was marked wrong. People mark a page, and mean its warnings too."""
    dismissed = any(row.feedback == "wrong" and row.finding.severity == "page" for row in stored)
    return [
        row
        for row in stored
        if row.feedback == "right" or (row.feedback is None and (row.finding.severity == "page" or not dismissed))
    ]


def _since(finding: Finding, incident: Incident) -> float:
    return 0.0 if finding.time is None or incident.until is None else incident.until - finding.time


def _overlap(one: Incident, other: Incident) -> bool:
    return one.first_event <= other.last_event and other.first_event <= one.last_event


def _without_overlaps(incidents: Sequence[Incident]) -> dict[str, Incident]:
    """Return, by finding, those that wasted tokens. Of a warning and its page, or others that overlap, one counts."""
    counted: list[Incident] = []
    for incident in sorted(incidents, key=lambda one: -one.tokens):
        if incident.tokens and not any(_overlap(incident, other) for other in counted):
            counted.append(incident)
    return {incident.finding: incident for incident in counted}
