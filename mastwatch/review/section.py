"""A titled table with notes, as plain text. Rendering and escaping are the caller's."""

from __future__ import annotations

from dataclasses import dataclass, field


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
