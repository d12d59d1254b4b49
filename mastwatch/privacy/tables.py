"""Find the cells of secret columns in a text table: CSV, TSV, Markdown, or the output of a database client."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mastwatch.privacy.names import is_secret_under, names_secret
from mastwatch.privacy.values import Span

# Inside a JSON string, line breaks and tabs are escaped.
_LINE_BREAK = re.compile(r"\r?\n|(?<!\\)(?:\\++r)?\\++n")
_DELIMITERS = [re.compile(each) for each in (r"\|", r"\t|(?<!\\)\\++t", ",", ";", r"(?<! ) {2,}+")]
_QUOTED_CELL = re.compile(r' *+\\*+"[^"]*+"')
_HEADING = re.compile(r"[^\W\d][\w .?-]{0,39}|")
_RULE_LINE = re.compile(r"[-=+|: ]++")
# Matches lines of prose or code, which differ from a CSV header: they are indented, end in a comma, or have several
# words after a comma and a space.
_PROSE_OR_CODE = re.compile(r"\A\s|[,;] ?\Z|[,;] \w++ \w")
_PADDING = " \"'`\\"
_STRING_START = re.compile(r""".*[:\[{] ?\\*+["']""")
_STRING_END = re.compile(r"""(?<!\\)\\*+["'](?:[}\]]|, ?\\*+["']\w++\\*+["']:)""")
_MAX_HEADING_CHARS = 1_000


def secrets_in_table(text: str, at: int) -> list[Span]:
    """Return the secret cells of the table whose header is the line at `at`, then an empty span at its end."""
    earliest = max(0, at - _MAX_HEADING_CHARS)
    start = max((found.end() for found in _LINE_BREAK.finditer(text, earliest, at)), default=earliest)
    lines = _lines(text, start)
    start, end = next(lines)
    table = _table_under(text, start, end) if end - start <= _MAX_HEADING_CHARS else None
    if table is None:
        return [(end, end)]
    spans: list[Span] = []
    for row_start, row_end in lines:
        if not _RULE_LINE.fullmatch(text, row_start, row_end):
            if (secrets := table.secrets_in_row(text, row_start, row_end)) is None:
                break
            spans += secrets
        end = row_end
    return [*spans, (end, end)]


def _lines(text: str, start: int) -> Iterator[Span]:
    for line_break in _LINE_BREAK.finditer(text, start):
        yield start, line_break.start()
        start = line_break.end()
    yield start, len(text)


class _Table:
    def __init__(self, delimiter: re.Pattern[str], headings: list[str]) -> None:
        self._delimiter, self._width = delimiter, len(headings)
        self.secret_columns = {at: heading for at, heading in enumerate(headings) if names_secret(heading)}

    def secrets_in_row(self, text: str, start: int, end: int) -> list[Span] | None:
        """Return `None` if the line has another number of cells than the heading, and so ends the table."""
        if string_end := _STRING_END.search(text, start, end):
            end = string_end.start()
        cells = _cells(text, start, end, self._delimiter)
        if len(cells) != self._width:
            return None
        under = ((heading, cells[at]) for at, heading in self.secret_columns.items())
        return [cell for heading, cell in under if is_secret_under(heading, text[slice(*cell)])]


def _table_under(text: str, start: int, end: int) -> _Table | None:
    """Return the table that this line is the heading of, if it has a column of secrets."""
    if string_start := _STRING_START.match(text, start, end):
        start = string_start.end()
    for delimiter in _DELIMITERS:
        if not delimiter.search(text, start, end):
            continue
        headings = [text[slice(*cell)] for cell in _cells(text, start, end, delimiter)]
        if delimiter.pattern in ",;" and _PROSE_OR_CODE.search(text[start:end]):
            return None
        if sum(map(bool, headings)) > 1 and all(map(_HEADING.fullmatch, headings)):
            table = _Table(delimiter, headings)
            return table if table.secret_columns else None
    return None


def _cells(text: str, at: int, end: int, delimiter: re.Pattern[str]) -> list[Span]:
    """Return the span of each cell, without the space and quotes around it."""
    cells = []
    while True:
        in_quotes = _QUOTED_CELL.match(text, at, end)
        next_delimiter = delimiter.search(text, in_quotes.end() if in_quotes else at, end)
        cell = text[at : next_delimiter.start() if next_delimiter else end]
        first = at + len(cell) - len(cell.lstrip(_PADDING))
        cells.append((first, first + len(cell.strip(_PADDING))))
        if next_delimiter is None:
            return cells
        at = next_delimiter.end()
