"""The `[[profile]]` tables."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mastwatch.config.section import Section

AspectName = Literal[
    "decomposition",
    "orchestration",
    "synthesis",
    "communication protocol",
    "prompt engineering",
    "action management",
    "agent generation",
    "role definition",
    "memory usage",
    "network management",
    "resource integration",
    "resource utilisation",
]
LevelValue = Annotated[int, Field(ge=0, le=2)]


class DeclaredLevels(Section):
    """What you know of one aspect of a service's design. Where several match, the later one wins."""

    service: str = "*"
    """A pattern for the service's name."""
    aspect: AspectName
    """One of the twelve aspects that `mastwatch profile` rates."""
    autonomy: LevelValue | None = None
    """0 is scripted, 1 adapts within a given frame, and 2 organises itself."""
    alignment: LevelValue | None = None
    """0 is built in by the designer, 1 is set by the user before a run, and 2 is adjustable while it runs."""
    note: str = ""
    """Shown as the evidence."""

    @model_validator(mode="after")
    def _declares_something(self) -> Self:
        if self.autonomy is None and self.alignment is None:
            raise ValueError("give autonomy, alignment or both")
        return self
