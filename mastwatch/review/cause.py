"""Why a run went wrong: the cause that the judge named, or else the earliest of the rules' findings."""

from __future__ import annotations

from collections.abc import Iterable

from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding
from mastwatch.judge.case import DETECTOR
from mastwatch.judge.cause import MAX_CONSEQUENCES, Cause, Consequence
from mastwatch.judge.records import JudgeRecords
from mastwatch.store import Store, findings

_FINDINGS_READ = 200


def cause_of(store: Store, run: RunRecord) -> Cause | None:
    named = [check.cause for check in JudgeRecords(store).checks(run.id) if check.cause]
    if named or not (run.failed or run.incidents):
        return named[-1] if named else None
    with store.read() as connection:
        first = first_finding(row.finding for row in findings.search(connection, limit=_FINDINGS_READ, run_id=run.id))
    # If no other finding followed, a cause would only repeat the first finding, so none is shown.
    return first if first and first.spread else None


def first_finding(found: Iterable[Finding]) -> Cause | None:
    """Return the rules' earliest finding, with each other mode that came after it. This shows order, not blame."""
    with_mode = [f for f in found if f.mode and f.agents and f.severity != "info" and f.detector != DETECTOR]
    by_mode: dict[str | None, Finding] = {}
    for finding in sorted(with_mode, key=lambda finding: (_start(finding), finding.event)):
        by_mode.setdefault(finding.mode, finding)
    if not by_mode:
        return None
    first, *later = by_mode.values()
    return Cause(
        agent=first.agents[0],
        event=_start(first),
        explanation=first.summary,
        mode=first.mode,
        spread=[Consequence(f.event, f.mode, f.summary, f.agents[0]) for f in later[:MAX_CONSEQUENCES]],
        fix=first.fix,
        source="rules",
    )


def _start(finding: Finding) -> int:
    return finding.event if finding.first_event is None else finding.first_event
