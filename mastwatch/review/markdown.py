"""The review as Markdown. Names in it come from agents, so every cell and note is escaped."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from mastwatch.review.section import Section

# This matches characters that start inline markup, and those that would turn a bare address into a link.
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)(?!\d\d\b)|(?<=www)\.", re.IGNORECASE)


def escape(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", " ".join(text.split()))


def to_markdown(sections: Sequence[Section]) -> str:
    blocks = []
    for place, section in enumerate(sections):
        blocks.append(f"{'##' if place else '#'} {section.title}")
        if section.rows:
            rule = ("--:" if column in section.numeric else "---" for column in range(len(section.columns)))
            lines = (section.columns, rule, *(map(escape, row) for row in section.rows))
            blocks.append("\n".join(map(_line, lines)))
        if section.diff:
            # The fence is longer than any run of backticks inside it, so no line can close the block.
            text = "\n".join(" ".join(line.splitlines()) for line in section.diff)
            fence = "```" + max(re.findall("`+", text), key=len, default="")
            blocks.append(f"{fence}diff\n{text}\n{fence}")
        blocks += map(escape, section.notes)
    return "\n\n".join(blocks) + "\n"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
