"""Show a replay's findings to a person."""

from __future__ import annotations

import io
import sys
from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mastwatch.cli._replay import Replay
from mastwatch.cli._shared import printable
from mastwatch.events import DEFAULT_SERVICE
from mastwatch.findings import SEVERITIES, Finding
from mastwatch.taxonomy import MODES
from mastwatch.wording import counted

_STYLES = {"info": "dim", "warning": "yellow", "page": "bold red"}
_PIPE_WIDTH = 1000
"""When the output is not a terminal, each finding stays on one line, for `grep`."""

_Advice = tuple[str, str]
"""A failure mode and a fix for it."""


def print_findings(done: Replay) -> None:
    """Print the findings, then each fix once, then the totals."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows, or an ASCII locale, cannot encode most of the characters that agents write.
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    findings = _worst_runs_first(done.findings)
    advice = dict.fromkeys(_advice(finding) for finding in findings if finding.fix)
    fixes = {each: number for number, each in enumerate(advice, 1)}
    for table in (_findings(findings, fixes, console.width), _fixes(fixes)):
        if table.row_count:
            console.print(table)
            console.print()
    found = Counter(finding.severity for finding in done.findings)
    totals = [counted(found["page"], "page"), counted(found["warning"], "warning"), counted(found["info"], "note")]
    console.print(f"{counted(len(done.runs), 'run')}, {counted(done.events, 'event')}: {', '.join(totals)}.")
    if done.without_content:
        steps = counted(done.without_content, "step")
        console.print(f"{steps} came without text, arguments or result. A loop among such steps does not page.")
    if done.problems:
        console.print(f"{counted(done.problems, 'problem')} in the input, listed on standard error.")


def _findings(findings: list[Finding], fixes: dict[_Advice, int], width: int) -> Table:
    table = _table()
    table.add_column("Severity", no_wrap=True)
    table.add_column("Run", overflow="fold", max_width=width // 4)
    table.add_column("Event", justify="right")
    table.add_column("Mode")
    table.add_column("Finding", overflow="fold")
    many_services = len({finding.service for finding in findings}) > 1
    for finding in findings:
        severity = Text(finding.severity, style=_STYLES[finding.severity])
        if finding.muted:
            severity.append(f" ({finding.muted})")
        service = f"{finding.service}/" if many_services and finding.service != DEFAULT_SERVICE else ""
        what = _plain(finding.summary)
        if finding.fix:
            what.append(f" Fix {fixes[_advice(finding)]}.", style="dim")
        table.add_row(severity, _plain(service + finding.run), str(finding.event), finding.mode or "-", what)
    return table


def _worst_runs_first(findings: list[Finding]) -> list[Finding]:
    runs: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)):
        runs.setdefault(finding.run_id, []).append(finding)
    return [finding for run in runs.values() for finding in run]


def _fixes(fixes: dict[_Advice, int]) -> Table:
    table = _table()
    table.add_column("Fix", justify="right")
    table.add_column("Mode")
    table.add_column("What to change", overflow="fold")
    for (failure, fix), number in fixes.items():
        table.add_row(str(number), _plain(failure), _plain(fix))
    return table


def _advice(finding: Finding) -> _Advice:
    mode = MODES.get(finding.mode or "")
    return f"{mode.id} {mode.name}" if mode else "-", finding.fix


def _table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _plain(text: str) -> Text:
    """Keep an agent's text from being read as markup, or from passing for a row of its own."""
    return Text(" ".join(printable(text).split()))
