"""Turn verdicts into findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from mastwatch.config.judge import JudgeConfig
from mastwatch.detectors.compliance import DRIFT_FIX, fall_in
from mastwatch.events import stable_id
from mastwatch.findings import Evidence, Finding, Severity
from mastwatch.judge.answer import JudgeVerdict
from mastwatch.judge.case import DETECTOR, Case
from mastwatch.taxonomy import MODES

# Drift is looked for in this many of a conversation's latest turns.
DRIFT_TURNS = 100
_SUMMARY_CHARS = 300
_EXCERPT_CHARS = 200
# A rule may report a loop as either of these modes, so they are treated as the same fault.
_LOOP_MODES = {"1.3", "1.5"}
_QUESTION_FIX = "Enforce this in the workflow or in the tool itself, rather than in the prompt."


def new_findings(case: Case, verdicts: Sequence[JudgeVerdict], config: JudgeConfig) -> list[Finding]:
    """Return a finding for each yes that the run does not have already."""
    known = {(finding.pattern, finding.severity) for finding in case.findings}
    # Someone is paged only for a live run, and at most once for each run.
    may_page = not case.over and not case.paged
    findings = []
    for verdict in sorted(verdicts, key=lambda verdict: -verdict.confidence):
        pattern = f"{DETECTOR}:{verdict.mode}"
        if verdict.answer != "yes" or (pattern, "page") in known:
            continue
        if may_page and verdict.mode in config.page_modes and verdict.confidence >= config.page_confidence:
            findings.append(_finding(case, verdict, "page"))
            may_page = False
        elif (pattern, "warning") not in known and not any(_says_the_same(rule, verdict) for rule in case.findings):
            findings.append(_finding(case, verdict, "warning"))
    return findings


def drift_findings(case: Case, verdicts: Sequence[JudgeVerdict], earlier: Sequence[JudgeVerdict]) -> Iterator[Finding]:
    """Warn where a user's question is failed more often late than early. `earlier` is from the turns before."""
    known = {finding.pattern for finding in case.findings}
    for verdict in verdicts:
        pattern = f"{DETECTOR}:drift:{verdict.mode}"
        if not verdict.broken or pattern in known:
            continue
        before = [kept for turn in earlier if turn.mode == verdict.mode for kept in _occasions(turn)]
        for scope, occasions in (("run", _occasions(verdict)), ("conversation", [*before, *_occasions(verdict)])):
            if fall := fall_in(occasions):
                yield replace(
                    _finding(case, verdict, "warning"),
                    id=stable_id(case.run_id, pattern),
                    pattern=pattern,
                    summary=f"Compliance with {verdict.mode} fell {fall} in the {scope}.",
                    fix=DRIFT_FIX,
                )
                break


def _occasions(verdict: JudgeVerdict) -> list[bool]:
    return [index in verdict.kept for index in sorted((*verdict.kept, *verdict.broken))]


def _says_the_same(finding: Finding, verdict: JudgeVerdict) -> bool:
    """Whether a rule has already reported this fault."""
    if finding.detector == DETECTOR or finding.severity == "info":
        return False
    same_mode = finding.mode == verdict.mode or {finding.mode, verdict.mode} <= _LOOP_MODES
    first = finding.event if finding.first_event is None else finding.first_event
    return same_mode and min(verdict.events) <= finding.event and max(verdict.events) >= first


def _finding(case: Case, verdict: JudgeVerdict, severity: Severity) -> Finding:
    events, mode = dict(case.events), MODES.get(verdict.mode)
    last = events[case.last_index]
    evidence: list[Evidence] = []
    for index in verdict.events:
        event = events[index]
        excerpt = (event.text or event.result or event.args or "")[:_EXCERPT_CHARS]
        evidence.append(Evidence(index, event.agent, excerpt if evidence else verdict.quotation))
    first = min(verdict.events)
    return Finding(
        id=stable_id(case.run_id, DETECTOR, verdict.mode, severity),
        run=last.run,
        run_id=case.run_id,
        service=last.service,
        release=next((event.release for event in events.values() if event.release), ""),
        event=case.last_index,
        time=last.time,
        detector=DETECTOR,
        severity=severity,
        mode=mode.id if mode else None,
        summary=f"{mode.name if mode else verdict.mode}: {verdict.reasoning}"[:_SUMMARY_CHARS],
        agents=[verdict.agent] if verdict.agent else [],
        evidence=evidence,
        fix=mode.fix if mode else _QUESTION_FIX,
        pattern=f"{DETECTOR}:{verdict.mode}",
        first_event=first,
        since=events[first].time,
        confidence=verdict.confidence,
        reasoning=verdict.reasoning,
    )
