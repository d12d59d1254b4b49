"""A comparison in words, for the web pages and the report, and as JSON for the API."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from mastwatch.review.comparison.compare import Comparison, Row, Unit
from mastwatch.review.comparison.differences import AgentDifference, Line
from mastwatch.review.comparison.leads import Lead
from mastwatch.review.comparison.prompts import VARIES
from mastwatch.review.section import Section
from mastwatch.review.statistics import Mean, Share, interval
from mastwatch.wording import counted, dollars, percent

# With fewer runs than this on one side, the fixed parts of a prompt cannot be told from those that vary.
FEW_RUNS = 3
# An estimate beyond this says only that the difference is too small to matter.
MOST_RUNS_NAMED = 1_000_000
SIGNS = {"same": " ", "removed": "-", "added": "+", "skipped": " "}

ABOUT_VARYING_TEXT = f"{VARIES} stands for a date, a time, or text that differs from run to run."
ABOUT_MORE_RUNS = (
    "A number of more runs is for both sides together. It would give a real difference of the size seen so far "
    "an 80% chance of being significant."
)
ABOUT_TAGS = "This is an A/B test only if runs get their tags at random."
ABOUT_LEADS = (
    "This is a lead and not proof. The release may also have changed code, and its users and their data may differ."
)
NO_SETUPS = "These runs report no prompt, tools or model, so there is nothing to compare."


def value(measured: Share | Mean, unit: Unit) -> str:
    estimate = measured.estimate
    return _number(estimate.value, unit) if estimate else "no runs"


def value_interval(measured: Share | Mean, unit: Unit) -> str:
    if isinstance(measured, Share):
        return interval(measured)
    estimate = measured.estimate
    return f"{_number(estimate.low, unit)} to {_number(estimate.high, unit)}" if estimate and measured.total > 1 else ""


def runs_counted(measured: Share | Mean) -> str:
    if not measured.total:
        return ""
    return f"{measured.hits:,}/{measured.total:,}" if isinstance(measured, Share) else counted(measured.total, "run")


def difference(row: Row) -> str:
    estimate = row.change.difference
    return _signed(estimate.value, row.unit) + " points" * (row.unit == "share") if estimate else ""


def difference_interval(row: Row) -> str:
    estimate = row.change.difference
    if estimate is None or (row.unit != "share" and min(row.before.total, row.after.total) < 2):
        return ""
    return f"{_signed(estimate.low, row.unit)} to {_signed(estimate.high, row.unit)}"


def more_runs(row: Row) -> str:
    more = row.change.more_runs
    if more is None:
        return ""
    if more > MOST_RUNS_NAMED:
        return f"needs over {MOST_RUNS_NAMED:,} more runs"
    return f"needs about {counted(more, 'more run')}"


def agent_names(agent: AgentDifference) -> str:
    return ", ".join(name or "The agent with no name" for name in agent.agents)


def agent_notes(agent: AgentDifference, before: str, after: str) -> list[str]:
    """Return the sentences about an agent that go with its changed lines."""
    notes = []
    compared = [part for part in ("prompt", "tools", "model") if part not in agent.not_compared]
    if agent.status in ("only_before", "only_after"):
        side, models = (before, agent.models_before) if agent.status == "only_before" else (after, agent.models_after)
        notes.append(f"Seen only in {side}{', with the model ' + ' and '.join(models) if models else ''}.")
    elif agent.model_changed:
        notes.append(
            f"The model changed from {' and '.join(agent.models_before)} to {' and '.join(agent.models_after)}."
        )
    elif agent.status == "unchanged" and compared:
        notes.append(f"Unchanged: {', '.join(compared)}.")
    if agent.not_compared:
        notes.append(
            f"Not compared, because it is not reported or differs in every run: {', '.join(agent.not_compared)}."
        )
    if agent.status == "changed" and agent.runs_read < FEW_RUNS:
        notes.append(f"One side has only {counted(agent.runs_read, 'run')}, so text that varies may show as a change.")
    return notes


def lead_sentence(lead: Lead) -> str:
    what = {"appeared": "first appeared", "rose": "became more common", "regressed": "came back"}[lead.reason]
    old, new = (f"{value(share, 'share')} ({runs_counted(share)})" for share in (lead.rate_before, lead.rate_after))
    sentence = (
        f"The issue {what} in {lead.after}. It is in {new} of that release's runs, against {old} in {lead.before}."
    )
    return sentence if lead.change.direction == "higher" else f"{sentence} That is not a significant rise."


def lead_as_json(lead: Lead) -> dict[str, Any]:
    sides = {"reason": lead.reason, "before": lead.before, "after": lead.after}
    diff = [line for agent in lead.agents for line in _agent_as_text(agent, lead.before, lead.after)]
    return sides | {"summary": f"{lead_sentence(lead)} {ABOUT_LEADS}", "diff": diff}


def sections(comparison: Comparison, *, with_modes: bool) -> list[Section]:
    """Return the report's sections. The weekly review has its own tables of modes, so it passes `with_modes=False`."""
    before, after = comparison.before, comparison.after
    sides = f"{comparison.by} {after} ({counted(comparison.runs_after, 'run')})"
    notes = [f"Service {comparison.service}: {sides} against {before} ({counted(comparison.runs_before, 'run')})."]
    notes.append(ABOUT_MORE_RUNS)
    if comparison.by == "tag":
        notes.append(ABOUT_TAGS)
    left_out = [f"Not listed: {counted(comparison.issues_left_out, 'issue')}."] if comparison.issues_left_out else []
    tables = [
        _table("Failures and cost per run", comparison.overall, notes),
        _table("Each issue's rate", comparison.issues, left_out),
    ]
    if with_modes:
        tables += [
            _table("Failure modes found by rules", comparison.modes, []),
            _table("Failure modes found by the judge", comparison.judged, []),
        ]
    changes = [line for agent in comparison.agents for line in _agent_as_text(agent, before, after)]
    about = [] if changes else [NO_SETUPS]
    if any(agent.has_varying_text for agent in comparison.agents):
        about.append(ABOUT_VARYING_TEXT)
    return [*(table for table in tables if table.rows), Section("What changed in the agents", about, diff=changes)]


def as_json(comparison: Comparison) -> dict[str, Any]:
    rows = {
        name: list(map(_row_as_json, getattr(comparison, name))) for name in ("overall", "issues", "modes", "judged")
    }
    return {
        "service": comparison.service,
        "by": comparison.by,
        "before": {"name": comparison.before, "runs": comparison.runs_before},
        "after": {"name": comparison.after, "runs": comparison.runs_after},
        **rows,
        "issues_left_out": comparison.issues_left_out,
        "agents": list(map(_agent_as_json, comparison.agents)),
    }


def _agent_as_json(agent: AgentDifference) -> dict[str, Any]:
    plain = {
        name: getattr(agent, name)
        for name in ("agents", "status", "models_before", "models_after", "not_compared", "runs_read")
    }
    return plain | {"prompt": _diff_as_text(agent.prompt), "tools": _diff_as_text(agent.tools)}


def _row_as_json(row: Row) -> dict[str, Any]:
    def side(measured: Share | Mean) -> dict[str, Any]:
        numbers = msgspec.to_builtins(measured.estimate) or dict.fromkeys(("value", "low", "high"))
        return {**numbers, "runs": measured.total} | (
            {"affected": measured.hits} if isinstance(measured, Share) else {}
        )

    return {
        "id": row.id,
        "label": row.label,
        "before": side(row.before),
        "after": side(row.after),
        "difference": msgspec.to_builtins(row.change.difference),
        "verdict": row.change.direction,
        "more_runs": row.change.more_runs,
    }


def _table(title: str, rows: Sequence[Row], notes: list[str]) -> Section:
    def with_details(main: str, *details: str) -> str:
        return f"{main} ({'; '.join(filter(None, details))})" if any(details) else main

    cells: list[tuple[str, ...]] = [
        (
            row.label,
            *(with_details(value(side, row.unit), value_interval(side, row.unit)) for side in (row.before, row.after)),
            with_details(difference(row), difference_interval(row)),
            with_details(row.change.direction, more_runs(row)),
        )
        for row in rows
    ]
    return Section(
        title, notes, ("Measure", "Baseline (95%)", "Reviewed (95%)", "Change (95%)", "Verdict"), cells, (1, 2, 3)
    )


def _agent_as_text(agent: AgentDifference, before: str, after: str) -> list[str]:
    names = agent_names(agent)
    lines = [f"@@ {names}: {note}" for note in agent_notes(agent, before, after)]
    for part, changed in (("prompt", agent.prompt), ("tools", agent.tools)):
        if changed:
            lines += [f"@@ {names}: {part}", *_diff_as_text(changed)]
    return lines


def _diff_as_text(lines: Sequence[Line]) -> list[str]:
    return [f"{SIGNS[line.mark]} {f'({line.text})' if line.mark == 'skipped' else line.text}" for line in lines]


def _number(amount: float, unit: Unit) -> str:
    if unit == "dollars":
        # A run often costs a few cents, and two releases would then look the same in whole cents.
        return f"${amount:.3f}" if 0.01 <= amount < 1 else dollars(amount)
    return percent(amount) if unit == "share" else f"{amount:,.1f}"


def _signed(amount: float, unit: Unit) -> str:
    size = f"{100 * abs(amount):.1f}" if unit == "share" else _number(round(abs(amount), 9), unit)
    return f"{'-' if amount < 0 else '+'}{size}"
