"""`mastwatch scan`."""

from __future__ import annotations

import re
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from mastwatch.cli._replay import Replay, replay
from mastwatch.cli._shared import ConfigOption, Format, SecondOpinionOption, fail, settings_or_exit
from mastwatch.config import Settings
from mastwatch.events import Event
from mastwatch.findings import SEVERITIES

# JSON allows these characters unescaped, but they can control a terminal, reorder its text, or end a line.
_NOT_ESCAPED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Threshold(StrEnum):
    INFO = "info"
    WARNING = "warning"
    PAGE = "page"


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, folders, or - for standard input.")],
    output: Annotated[Format, typer.Option("--format", help="JSON is one finding a line.")] = Format.TABLE,
    judge: Annotated[bool, typer.Option("--judge", help="Also ask the model judge. This costs money.")] = False,
    second_opinion: SecondOpinionOption = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="With --judge or --second-opinion, only show what it would cost.")
    ] = False,
    fail_on: Annotated[
        Threshold | None,
        typer.Option("--fail-on", help="Exit 1 on a finding of this severity or worse, and 2 on unreadable input."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each step of one run, with its score and what decided it.")
    ] = False,
    run: Annotated[str | None, typer.Option("--run", help="With --explain, the name or id of the run.")] = None,
    config: ConfigOption = None,
) -> None:
    """Analyse recorded runs in files, and show the alerts and warnings that they would have raised."""
    if estimate and not (judge or second_opinion):
        fail("--estimate needs --judge or --second-opinion")
    if run is not None and not explain:
        fail("--run needs --explain")
    if explain and (judge or second_opinion or fail_on):
        fail("--explain cannot be combined with --judge, --second-opinion or --fail-on")
    settings = settings_or_exit(config)
    if explain:
        _explain(files, settings, run, as_json=output is Format.JSON)
        return
    if estimate:
        _print_estimates(files, settings, judge=judge, second_opinion=second_opinion, as_json=output is Format.JSON)
        return
    if judge or second_opinion:
        done, complete = _replay_with_a_model(files, settings, judge=judge, second_opinion=second_opinion)
    else:
        done, complete = replay(files, settings), True
    _print(done, output)
    if fail_on is None:
        return
    if any(finding.severity in SEVERITIES[SEVERITIES.index(fail_on) :] for finding in done.findings):
        raise typer.Exit(1)
    if done.problems:
        fail("some of the input could not be read, so it cannot count as clean")
    if not complete:
        fail("some runs could not be judged, so they cannot count as clean")


def _explain(files: list[Path], settings: Settings, run: str | None, *, as_json: bool) -> None:
    from mastwatch.cli._explain import choose_run, explain

    events: list[Event] = []
    done = replay(files, settings, events.append)
    explain(events, choose_run(done, run), settings.detection, as_json=as_json)


def _replay_with_a_model(
    files: list[Path], settings: Settings, *, judge: bool, second_opinion: bool
) -> tuple[Replay, bool]:
    """Return the replay, and whether every question was answered."""
    from mastwatch.cli._judging import FileJudge

    file_judge, complete = FileJudge(settings), True
    if second_opinion:
        from mastwatch.cli._second_opinion import consultation
        from mastwatch.judge.opinion.view import excerpts_for

        with consultation(settings, partial(excerpts_for, runs=file_judge.runs)) as consult:
            done = replay(files, settings, file_judge.add, consult)
        complete = consult.complete
    else:
        done = replay(files, settings, file_judge.add)
    if judge:
        done.findings += file_judge.run(done.findings)
    return done, complete and file_judge.complete


def _print_estimates(
    files: list[Path], settings: Settings, *, judge: bool, second_opinion: bool, as_json: bool
) -> None:
    from mastwatch.cli._judging import FileJudge

    file_judge = FileJudge(settings)
    if second_opinion:
        from mastwatch.cli._second_opinion import CostEstimate
        from mastwatch.judge.opinion.view import excerpts_for

        opinions = CostEstimate(settings.judge, partial(excerpts_for, runs=file_judge.runs))
        done = replay(files, settings, file_judge.add, opinions)
        opinions.print(as_json=as_json)
    else:
        done = replay(files, settings, file_judge.add)
    if judge:
        file_judge.print_estimate(done.findings, as_json=as_json)


def _print(done: Replay, output: Format) -> None:
    if output is Format.JSON:
        for finding in done.findings:
            line = _NOT_ESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(finding).decode())
            sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.buffer.flush()
    else:
        from mastwatch.cli._findings_table import print_findings

        print_findings(done)
