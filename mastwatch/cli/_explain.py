"""`mastwatch scan --explain`: show each step of one run with its score, and what the loop detector made of it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import msgspec
import typer

from mastwatch.cli._replay import Replay
from mastwatch.cli._shared import fail, printable
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.step import ScoredStep
from mastwatch.engine import Engine
from mastwatch.events import Event, run_id
from mastwatch.findings import Finding
from mastwatch.progress.extractor import MeasuredStep
from mastwatch.progress.features import INPUT_NAMES
from mastwatch.wording import cut

_NAMES_LISTED = 10
_STEP_CHARS = 70
_HEADINGS = ("Event", "Score", "Exact", "Rounds", "Verdict", "Why", "Step")


def choose_run(done: Replay, name: str | None) -> str:
    """Return the id of the run with this name or id. With no name, take the only run, or the only one that paged."""
    records = [run.record for run in done.engine.runs.values()]
    matching = [record for record in records if name in (None, record.name, record.id)]
    paged = {finding.run_id for finding in done.findings if finding.severity == "page"}
    candidates = matching if len(matching) == 1 else [record for record in matching if record.id in paged]
    if len(candidates) != 1:
        listed = "\n".join(
            f"  {record.id}  {printable(record.name)}" for record in (matching or records)[:_NAMES_LISTED]
        )
        problem = f"there are {len(matching):,} runs to choose from" if matching else f"no run is called {name!r}"
        fail(f"{problem}. Give --run a name or an id, such as:\n{listed}")
    return candidates[0].id


def explain(events: list[Event], run: str, config: DetectionConfig, *, as_json: bool) -> None:
    rows = []
    for step, findings in _steps(events, run, config):
        if as_json:
            typer.echo(json.dumps(_as_json(step, findings)))
        else:
            rows.append((_cells(step), findings))
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *(cells for cells, _ in rows), strict=True)]
    for cells, findings in [(_HEADINGS, []), *rows]:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())
        for finding in findings:
            typer.echo(f"{'':{widths[0]}}  ^ {finding.severity} from {finding.detector}: {printable(finding.summary)}")


def _steps(events: list[Event], run: str, config: DetectionConfig) -> Iterator[tuple[ScoredStep, list[Finding]]]:
    """Play the run through an engine of its own. Yield its steps, and any other event that raised a finding."""
    seen: list[ScoredStep] = []
    engine = Engine(config, on_step=seen.append)
    for event in events:
        if run_id(event.service, event.run, event.execution) == run:
            findings = engine.feed(event)
            if seen and ((step := seen.pop()).kind in ("tool", "message", "handoff") or findings):
                yield step, findings


def _verdict(step: ScoredStep) -> tuple[str, str]:
    """Return what was made of a step, and why."""
    if step.decision and step.counts:
        waiting = (
            f"; waiting: {step.counts.wait}" if step.counts.wait else "; the wait is overdue" * step.counts.overdue
        )
        return step.decision.verdict, step.decision.decided_by + waiting
    if step.measured is None:
        if step.is_step:
            return "unknown", "content not captured"
        return "ignored", "remark" if step.remark else "framework's message" if step.kind == "message" else "not a step"
    if step.ends_wait:
        return "progress", "the repeated call got a new result"
    if step.fruitless:
        return "ignored", "detector switched off"
    if not step.progress:
        return "routine", "a repeat amid new steps"
    return "progress", "plainly new" if step.measured.inputs is None else "low score"


def _cells(step: ScoredStep) -> tuple[str, ...]:
    event, counts = step.event, step.counts
    what = step.evidence().excerpt if step.kind == "tool" else f"[{step.kind}] {step.evidence().excerpt}"
    return (
        str(step.index),
        f"{step.score:.2f}" if step.measured else "",
        str(counts.exact_repeats) if counts else "",
        f"{counts.rounds:.1f}" if counts else "",
        *_verdict(step),
        printable(cut(f"{event.agent}: {what}" if event.agent else what, _STEP_CHARS)),
    )


def _as_json(step: ScoredStep, findings: list[Finding]) -> dict[str, Any]:
    verdict, why = _verdict(step)
    return {
        "event": step.index,
        "agent": step.event.agent,
        "step": step.evidence().excerpt,
        "score": step.score if step.measured else None,
        **(step.counts._asdict() if step.counts else {}),
        "verdict": verdict,
        "why": why,
        "findings": [finding.summary for finding in findings],
        "features": _features(step.measured) if step.measured else None,
    }


def _features(measured: MeasuredStep) -> dict[str, Any]:
    """The moving averages are computed only for a step that the model is asked about."""
    return dict(zip(INPUT_NAMES, measured.inputs or (), strict=False)) or msgspec.structs.asdict(measured.features)
