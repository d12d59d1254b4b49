"""`mastwatch eval`."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from mastwatch.cli._judging import FileJudge
from mastwatch.cli._replay import replay
from mastwatch.cli._shared import ConfigOption, Format, fail, settings_or_exit
from mastwatch.findings import Finding
from mastwatch.judge.answer import JudgeVerdict
from mastwatch.review.cause import first_finding
from mastwatch.review.evaluation.causes import CauseScore, score_causes
from mastwatch.review.evaluation.comparison import ModeScore, Prediction, compare
from mastwatch.review.evaluation.labels import LabelError, match_labels, read_labels
from mastwatch.review.evaluation.scores import IntervalEstimate
from mastwatch.review.statistics import Share

_TITLES = {"rules": "Rules", "judge": "Judge", "combined": "Rules or judge", "constant": "Best constant guess"}


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Recorded runs, as `scan` reads them.")],
    labels_path: Annotated[
        Path, typer.Option("--labels", help='JSON Lines such as {"run": "r1", "modes": ["1.3", "3.2"]}.')
    ],
    judge: Annotated[bool, typer.Option("--judge", help="Also score the model judge. This costs money.")] = False,
    estimate: Annotated[bool, typer.Option("--estimate", help="With --judge, only show what it would cost.")] = False,
    output: Annotated[Format, typer.Option("--format")] = Format.TABLE,
    config: ConfigOption = None,
) -> None:
    """Score the rules and the judge against your own labelled runs."""
    if estimate and not judge:
        fail("--estimate needs --judge")
    settings = settings_or_exit(config)
    file_judge = FileJudge(settings)
    try:
        given = read_labels(labels_path, [question.name for question in settings.judge.questions])
        done = replay(files, settings, file_judge.add if judge else None)
        labels = match_labels(given, {key: run.record for key, run in done.engine.runs.items()})
    except LabelError as error:
        fail(str(error))
    # Telling the judge that a run failed would hint at its labelled modes, so only runs with no modes are marked.
    file_judge.keep_only(labels, failed={run for run, label in labels.items() if not label.modes})
    if estimate:
        file_judge.print_estimate(done.findings, as_json=output is Format.JSON)
        return

    by_rules = _flagged(labels, done.findings)
    sources = {"rules": {run: Prediction(modes) for run, modes in by_rules.items()}}
    found = defaultdict(list)
    for finding in done.findings:
        found[finding.run_id].append(finding)
    causes = {"rules": {run: first_finding(found[run]) for run in labels}}
    if judge:
        file_judge.run(done.findings)
        # A run whose check failed is left out of the judge's scores, so that it does not count as clean.
        sources["judge"] = {run: _prediction(verdicts) for run, verdicts in file_judge.verdicts.items()}
        sources["combined"] = {
            run: Prediction({*given.flagged, *by_rules[run]}, set(given.unknown) - by_rules[run])
            for run, given in sources["judge"].items()
        }
        causes["judge"] = {run: file_judge.causes.get(run) for run in file_judge.verdicts}
    modes = {run: label.modes for run, label in labels.items()}
    rows = {source: compare(modes, predictions) for source, predictions in sources.items()}
    cause_scores = score_causes({run: label for run, label in labels.items() if label.has_cause}, causes)

    unlabelled = len(done.runs) - len(labels)
    if output is Format.JSON:
        report = {
            "labelled_runs": len(labels),
            "unlabelled_runs": unlabelled,
            "unjudged_runs": Counter(file_judge.unjudged.values()),
            "dollars": round(file_judge.dollars, 6),
            "scores": [
                {"source": source, "mode": row.mode, "unknown": row.unknown, **asdict(row.score)}
                for source in rows
                for row in rows[source]
            ],
            "causes": [row.as_json() for row in cause_scores],
        }
        typer.echo(json.dumps(report))
    else:
        for source, predictions in sources.items():
            if rows[source]:
                title = f"{_TITLES[source]}, on {len(predictions):,} of {len(labels):,} labelled runs"
                _print_table(title, rows[source])
        if cause_scores:
            _print_causes(cause_scores)
        typer.echo(f"Ranges are 95% intervals, and - is undefined. Runs with no label, left out: {unlabelled:,}.")
    if not file_judge.complete:
        fail("some runs could not be judged, so the judge's scores cover only the others", 1)


def _flagged(runs: Collection[str], findings: Sequence[Finding]) -> dict[str, set[str]]:
    modes: dict[str, set[str]] = {run: set() for run in runs}
    for finding in findings:
        if finding.mode and finding.severity != "info" and finding.run_id in modes:
            modes[finding.run_id].add(finding.mode)
    return modes


def _prediction(verdicts: Sequence[JudgeVerdict]) -> Prediction:
    return Prediction(*({v.mode for v in verdicts if v.answer == answer} for answer in ("yes", "unknown")))


def _print_causes(rows: Sequence[CauseScore]) -> None:
    table = Table(title="The cause", title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("Source", "Named", "Right agent", "Right event"):
        table.add_column(heading)
    for row in rows:
        table.add_row(_TITLES[row.source], f"{row.named}/{row.runs}", _share(row.agent), _share(row.event))
    Console(markup=False, highlight=False).print(table)


def _share(share: Share) -> str:
    return f"{share.hits}/{share.total} {_with_interval(share.estimate)}"


def _print_table(title: str, rows: Sequence[ModeScore]) -> None:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Mode")
    for heading in ("TP", "FP", "FN", "TN", "Unk"):
        table.add_column(heading, justify="right")
    for heading in ("Precision", "Recall", "F1", "Kappa"):
        table.add_column(heading)
    for row in rows:
        score = row.score
        counts = score.true_positives, score.false_positives, score.false_negatives, score.true_negatives, row.unknown
        estimates = score.precision, score.recall, score.f1, score.kappa
        table.add_row(row.mode, *map(str, counts), *map(_with_interval, estimates))
    Console(markup=False, highlight=False).print(table)


def _with_interval(estimate: IntervalEstimate | None) -> str:
    return "-" if estimate is None else f"{estimate.value:.2f} {estimate.low:.2f}..{estimate.high:.2f}"
