"""A titled table with notes, as plain text. Rendering and escaping are the caller's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    notes: list[str]
    columns: tuple[str, ...] = ()
    rows: list[tuple[str, ...]] = field(default_factory=list)
    numeric: tuple[int, ...] = ()
    """The columns to align to the right."""
    diff: list[str] = field(default_factory=list)
    """Lines to show as they are. Each begins with `+`, `-`, a space, or `@@` for a heading."""
    data: dict[str, Any] = field(default_factory=dict)
    """The numbers behind the text, for programs. Each key is unique within a report."""


def as_json(sections: Sequence[Section]) -> dict[str, Any]:
    """Return the sections' numbers at the top level, and their text under `sections`."""
    texts = [asdict(section) for section in sections]
    return {key: value for text in texts for key, value in text.pop("data").items()} | {"sections": texts}
