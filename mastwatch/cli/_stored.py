"""What the commands that read the store share: which runs, and tables of untrusted text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from mastwatch.cli._shared import fail, printable
from mastwatch.config import Settings

if TYPE_CHECKING:
    from mastwatch.review.section import Section
    from mastwatch.store import Store

SinceOption = Annotated[
    str, typer.Option("--since", metavar="TIME", help="Runs that began since: 7d, 12h, 30m, or a date (UTC).")
]
UntilOption = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Runs that began before then.")]
ServiceOption = Annotated[str | None, typer.Option("--service", help="Only this service's runs.")]
ReleaseOption = Annotated[str | None, typer.Option("--release", help="Only this release's runs.")]

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_AGO = re.compile(r"(\d{1,9}(?:\.\d+)?)([smhdw])")
# The width to use when the output is not a terminal. It is wide because a wrapped table is hard to search.
_PIPE_COLUMNS = 160
_DIFF_STYLES = {"+": "green", "-": "red", "@": "bold"}


def time_or_exit(flag: str, text: str, now: float) -> float:
    from mastwatch.ingest.files.times import read_time

    if ago := _AGO.fullmatch(text):
        return max(0.0, now - float(ago[1]) * _UNIT_SECONDS[ago[2]])
    try:
        # A bare 7 is far more often a forgotten unit than a second in 1970.
        seconds = None if text.replace(".", "").isdigit() else read_time(text)
    except ValueError as error:
        fail(f"{flag} {error}; or give a time ago, such as 7d or 12h")
    return fail(f"{flag} needs a unit, as in 7d or 12h, or a date such as 2026-03-01") if seconds is None else seconds


def period_or_exit(since: str, until: str | None, now: float) -> tuple[float, float]:
    start = time_or_exit("--since", since, now)
    end = now if until is None else time_or_exit("--until", until, now)
    if start >= end:
        fail("--since must be before --until, which is now unless given")
    return start, end


@contextmanager
def store_or_exit(settings: Settings, *, create: bool = False) -> Iterator[Store]:
    from mastwatch.store import Store, StoreError

    try:
        with closing(Store.open(settings, create=create)) as store:
            yield store
    except StoreError as error:
        fail(str(error), 1)


def print_sections(sections: Sequence[Section]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def plain(text: str, style: str = "") -> Text:
        # `Text` keeps Rich from reading an agent's brackets as markup.
        return Text(printable(" ".join(text.split())), style)

    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_COLUMNS
    for place, section in enumerate(sections):
        if place:
            console.print()
        console.print(plain(section.title, "bold underline"))
        if section.rows:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for column, name in enumerate(section.columns):
                table.add_column(name, justify="right" if column in section.numeric else "left", overflow="fold")
            for row in section.rows:
                table.add_row(*map(plain, row))
            console.print(table)
        for line in section.diff:
            console.print(Text(printable(" ".join(line.splitlines())), _DIFF_STYLES.get(line[0], "")), soft_wrap=True)
        for note in section.notes:
            console.print(plain(note, "dim" if section.rows else ""), soft_wrap=True)
