"""The weekly review."""

from __future__ import annotations

from collections import Counter
from itertools import islice

from mastwatch.config.detection import DetectionConfig
from mastwatch.judge.records import JudgeRecords
from mastwatch.review.comparison.period import comparison_sections
from mastwatch.review.issues.period import IssueCost, costliest
from mastwatch.review.pairs import MIN_TOGETHER, pairs
from mastwatch.review.rates import Rates, measure
from mastwatch.review.section import Section
from mastwatch.review.statistics import NOTICEABLE, Share, change, interval
from mastwatch.review.totals import Totals, add_up
from mastwatch.store import Store, summaries
from mastwatch.store.issues import UNRESOLVED
from mastwatch.store.summaries import Marks, Modes, Scope
from mastwatch.taxonomy import MODES
from mastwatch.wording import counted, dollars, moment, percent

# The tables are cut to this many rows, to keep the review short.
ROWS = 10
FIXES = 10


def review(store: Store, scope: Scope, baseline: Scope, detection: DetectionConfig) -> list[Section]:
    """Return the review of the runs in `scope`, compared with those in `baseline`. The first section is its summary."""
    now, before = measure(store, scope, detection), measure(store, baseline, detection)
    described = [f"Reviewed: {_describe(scope, now)}", f"Baseline: {_describe(baseline, before)}"]
    data = {"reviewed": _rates_data(now), "baseline": _rates_data(before)}
    if not now.runs:
        return [Section("mastwatch review", [*described, "There is nothing to review."], data=data)]
    costs = costliest(store, scope)
    with store.read() as connection:
        marks = summaries.marks(connection, scope)
        sample = summaries.judged_modes(connection, scope)
    outcomes = JudgeRecords(store).outcomes(scope.since, scope.until)
    headline = (
        f"Rules found a failure mode in {counted(now.failing.hits, 'run')} ({percent(now.failing.hits / now.runs)}). "
        f"{counted(now.paged, 'run')} raised an alert, sent or muted."
    )
    changes = []
    if scope.release is not None and baseline.release not in (None, scope.release):
        sides = {baseline.release or "": baseline, scope.release: scope}
        changes = comparison_sections(store, detection, "release", sides, with_modes=False)
    return [
        Section("mastwatch review", [*described, headline], data=data),
        *changes,
        _issues(costs, costliest(store, baseline) if before.runs else None),
        _totals(add_up(summaries.records(store, scope)), add_up(summaries.records(store, baseline))),
        _rule_rates(now, before),
        _judge_rates(now, before, outcomes),
        _together(now, sample),
        _precision(marks),
        _fixes(costs),
    ]


def review_tags(store: Store, scope: Scope, tag: str, baseline_tag: str, detection: DetectionConfig) -> list[Section]:
    """Compare the runs in `scope` that have one tag with those that have another."""
    head = Section("mastwatch review", [f"Runs that began {_period(scope)}."])
    return [head, *comparison_sections(store, detection, "tag", {baseline_tag: scope, tag: scope}, with_modes=True)]


def _rates_data(rates: Rates) -> dict[str, object]:
    return {name: getattr(rates, name) for name in ("runs", "paged", "failing", "rules", "judge", "questions")}


def _issue_data(issue_id: str, cost: IssueCost) -> dict[str, object]:
    names = {"id": issue_id, "title": cost.title, "service": cost.worst.finding.service, "state": cost.state}
    return names | {"runs": cost.runs, "users": len(cost.users), "tokens_wasted": cost.tokens, "dollars": cost.dollars}


def _period(scope: Scope) -> str:
    return f"from {moment(scope.since)} to {'now' if scope.until is None else moment(scope.until)}"


def _describe(scope: Scope, rates: Rates) -> str:
    parts = [counted(rates.runs, "run")]
    if scope.service is not None:
        parts.append(f"of service {scope.service}")
    if scope.release is not None:
        parts.append(f"in release {scope.release}")
    return f"{' '.join(parts)} that began {_period(scope)}."


def _named(mode: str) -> str:
    return f"{mode} {MODES[mode].name}"


def _share(share: Share | None) -> str:
    if share is None or not share.total:
        return "no runs"
    return f"{percent(share.hits / share.total)} ({share.hits:,}/{share.total:,})"


def _comparison(title: str, notes: list[str], rows: list[tuple[str, Share, Share]]) -> Section:
    cells: list[tuple[str, ...]] = []
    if rows and not any(before.total for _, before, _ in rows):
        cells += [(name, _share(now), interval(now)) for name, _, now in rows]
        notes = [*notes, "The baseline has no runs to compare with."]
        return Section(title, notes, ("Mode", "Reviewed", "95% interval"), cells, (1, 2))
    for name, before, now in rows:
        changed = change(before, now)
        delta = changed.difference
        points = f"{100 * delta.value:+.1f} ({100 * delta.low:+.1f} to {100 * delta.high:+.1f})" if delta else ""
        cells.append((name, _share(before), _share(now), points, changed.direction))
    return Section(title, notes, ("Mode", "Baseline", "Reviewed", "Change (95%)", "Verdict"), cells, (1, 2, 3))


def _rule_rates(now: Rates, before: Rates) -> Section:
    # A mode that only a custom detector reports may be present in one period alone, so take the modes of both.
    measured = [mode for mode in MODES if mode in now.rules or mode in before.rules]
    rows = [
        (_named(mode), before.rules.get(mode, Share(0, before.runs)), now.rules.get(mode, Share(0, now.runs)))
        for mode in measured
    ]
    notes = ["The share of all runs with a warning or an alert. Findings marked wrong are left out."]
    if before.runs:
        notes.append(
            "A change is in percentage points. "
            f'"No clear change" means that its interval rules out {100 * NOTICEABLE:.0f} points either way.'
        )
    if others := [mode for mode in MODES if mode not in measured]:
        notes.append(f"Not measured by rules: {', '.join(others)}.")
    return _comparison("Failure modes found by rules", notes, [*rows, ("Any mode", before.failing, now.failing)])


def _judge_rates(now: Rates, before: Rates, outcomes: dict[str, int]) -> Section:
    none = Share(0, 0)
    judged = [mode for mode in MODES if mode in now.judge or mode in before.judge]
    found = [mode for mode in judged if now.judge.get(mode, none).hits or before.judge.get(mode, none).hits]
    notes = ["The share of the judge's random sample, without the runs on which it could not tell."] if found else []
    if clean := [mode for mode in now.judge if mode not in found]:
        sampled = counted(max(share.total for share in now.judge.values()), "run")
        notes.append(f"Not found in a sample of {sampled}: {', '.join(sorted(clean))}.")
    if not now.judge:
        notes.append("The judge decided on no sampled run in this period.")
    if unseen := [_named(mode) for mode in MODES if mode not in now.rules and mode not in now.judge]:
        notes.append(f"Not measured at all: {'; '.join(unseen)}.")
    if failed := Counter({cause: count for cause, count in outcomes.items() if cause != "ok"}):
        causes = ", ".join(f"{count:,} {cause}" for cause, count in failed.most_common())
        notes.append(
            f"Across all services, {failed.total():,} of {counted(sum(outcomes.values()), 'check')} failed: {causes}."
        )
    rows = [(_named(mode), before.judge.get(mode, none), now.judge.get(mode, none)) for mode in found]
    for name in sorted(now.questions.keys() | before.questions.keys()):
        rows.append((f"Your question {name}", before.questions.get(name, none), now.questions.get(name, none)))
    return _comparison("Failure modes found by the judge", notes, rows)


def _issues(costs: dict[str, IssueCost], before: dict[str, IssueCost] | None) -> Section:
    """`before` is `None` where the baseline has no runs."""
    listed = {key: cost for key, cost in costs.items() if cost.state != "ignored"}
    rows: list[tuple[str, ...]] = [
        (
            f"{cost.title} ({key})",
            cost.worst.finding.service,
            cost.worst.finding.mode or "-",
            cost.state,
            f"{cost.runs:,}",
            "-" if before is None else f"{before[key].runs if key in before else 0:,}",
            f"{len(cost.users):,}" if cost.users else "-",
            f"{cost.tokens:,}",
            _issue_dollars(cost.dollars, cost.dollars_estimate),
            cost.worst.finding.run_id,
        )
        for key, cost in islice(listed.items(), ROWS)
    ]
    notes = ["Findings marked wrong are left out." if rows else "There is no issue to list."]
    if len(costs) > len(rows):
        notes.append(f"Not listed: {len(listed) - len(rows):,} cheaper and {len(costs) - len(listed):,} ignored.")
    if gone := [cost.title for key, cost in (before or {}).items() if key not in costs]:
        notes.append(f"Seen only in the baseline: {counted(len(gone), 'issue')}. The costliest: {gone[0]}")
    columns = ("Issue", "Service", "Mode", "State", "Runs", "Baseline", "Users", "Tokens", "Dollars", "Worst run")
    data = {"issues": [_issue_data(key, cost) for key, cost in costs.items()]}
    return Section("Issues, the costliest first", notes, columns, rows, (4, 5, 6, 7, 8), data=data)


def _totals(now: Totals, before: Totals) -> Section:
    labels = {
        "dollars": "Spent",
        "dollars_wasted": "Wasted",
        "tokens": "Tokens",
        "tokens_wasted": "Tokens wasted",
        "nudges": "Nudges and operators' notes",
        "recoveries": "Loops that ended after a nudge or note",
        "dollars_saved": "Saved by that (an estimate)",
        "stopped_by_guard": "Runs stopped by the guard",
        "stopped_by_operator": "Runs stopped by an operator",
        "paused": "Runs waiting for a person",
    }

    def spelt(totals: Totals, name: str) -> str:
        value = getattr(totals, name)
        return "-" if value is None else dollars(value) if name.startswith("dollars") else f"{value:,}"

    rows: list[tuple[str, ...]] = [
        (label, spelt(before, name), spelt(now, name))
        for name, label in labels.items()
        if getattr(now, name) or getattr(before, name)
    ]
    notes = ["Waste includes findings that were marked wrong." if rows else "No tokens, nudge or stop was reported."]
    if now.unpriced_calls:
        notes.append(f"Dollars leave out {counted(now.unpriced_calls, 'model call')} with no known price.")
    data = {"totals": {"reviewed": now, "baseline": before}}
    return Section("Cost, nudges and stops", notes, ("Total", "Baseline", "Reviewed"), rows, (1, 2), data=data)


def _together(rates: Rates, sample: Counter[tuple[Modes, Modes]]) -> Section:
    every = frozenset(MODES)
    by_rules = Counter({(modes, every): count for modes, count in rates.mode_sets.items()})
    by_rules[frozenset(), every] += rates.runs - rates.failing.hits
    rows: list[tuple[str, ...]] = [
        (
            f"{_named(pair.first)} and {_named(pair.second)}",
            source,
            f"{pair.together:,}/{pair.total:,}",
            f"{pair.expected:,.1f}",
        )
        for source, runs in (("rules", by_rules), ("judge", sample))
        for pair in pairs(runs)[:ROWS]
    ]
    note = (
        '"By chance" is how many runs would have both if the modes were unrelated.'
        if rows
        else f"No two modes occurred together in {MIN_TOGETHER} runs or more."
    )
    return Section("Modes that occur together", [note], ("Modes", "Found by", "Runs", "By chance"), rows, (2, 3))


def _precision(marks: list[Marks]) -> Section:
    rows: list[tuple[str, ...]] = []
    for mark in marks:
        share = Share(mark.right, mark.right + mark.wrong)
        precision = f"{percent(share.hits / share.total)} ({interval(share)})" if share.total else "no feedback"
        rows.append((mark.detector, f"{mark.findings:,}", f"{mark.right:,}", f"{mark.wrong:,}", precision))
    note = (
        "Of the findings marked right or wrong. People choose what to mark, so this is not a random sample."
        if rows
        else "There are no findings."
    )
    columns = ("Detector", "Findings", "Right", "Wrong", "Precision (95%)")
    return Section("Precision from feedback", [note], columns, rows, (1, 2, 3, 4))


def _fixes(costs: dict[str, IssueCost]) -> Section:
    """One row for each distinct fix, for the costliest unresolved issue that calls for it."""
    reasons: dict[str, str] = {}
    for cost in costs.values():
        finding = cost.worst.finding
        if finding.fix and cost.state in UNRESOLVED:
            reasons.setdefault(finding.fix, f"{cost.title} ({finding.service}, {counted(cost.runs, 'run')})")
    rows: list[tuple[str, ...]] = [(reason, fix) for fix, reason in islice(reasons.items(), FIXES)]
    return Section("Design fixes to try", [] if rows else ["Nothing found calls for one."], ("For", "Try"), rows)


def _issue_dollars(known: float | None, estimate: float | None) -> str:
    if known is None:
        return "-"
    return f"{dollars(estimate)} (estimate)" if estimate else dollars(known)
