"""The `[detection]` table."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from mastwatch.config.money import Budget, ModelPrice
from mastwatch.config.section import Section

Repeats = Annotated[int, Field(ge=2)]


class Override(Section):
    """Different detection settings for the events that match. Where several overrides match, the later one wins."""

    service: str = "*"
    """A shell-style pattern."""
    agent: str = "*"
    """A shell-style pattern."""
    tool: str = "*"
    """A shell-style pattern."""

    shadow: bool | None = None
    disabled: tuple[str, ...] | None = None
    repeats: Repeats | None = None
    max_wait_seconds: PositiveFloat | None = None
    hung_call_seconds: NonNegativeFloat | None = None
    max_steps: NonNegativeInt | None = None
    max_tokens: NonNegativeInt | None = None
    max_run_seconds: NonNegativeFloat | None = None
    ceiling_severity: Literal["warning", "page"] | None = None
    allowed_tools: tuple[str, ...] | None = None


class Requirement(Section):
    """A successful call to `tool` must come `before` another tool, or else before the run ends."""

    service: str = "*"
    """A pattern for the services that this applies to."""
    tool: str
    """The tool that must be called."""
    args: str = "*"
    """A pattern that its arguments must match."""
    before: tuple[str, ...] = ()
    """Tools that must not come first."""
    after: tuple[str, ...] = ()
    """If set, the call is required only after one of these tools has run, and again after each time."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.args == "*" and self.tool in self.before:
            raise ValueError("a tool cannot be required before itself")
        return self


class DetectionConfig(Section):
    shadow: bool = False
    """Record findings, but send no alerts for loops or budgets."""
    disabled: tuple[str, ...] = ()
    """Names of detectors to switch off."""
    repeats: Repeats = 5
    """How many fruitless repeats, after the first attempt, raise an alert."""
    max_wait_seconds: PositiveFloat = 3000
    """How long paced polling and backed-off retries may go on unchanged."""
    hung_call_seconds: NonNegativeFloat = 900
    """A call that is open for longer is reported. 0 is off."""
    max_steps: NonNegativeInt = 100_000
    """A run's ceiling in steps. 0 is off."""
    max_tokens: NonNegativeInt = 100_000_000
    """A run's ceiling in tokens. 0 is off."""
    max_run_seconds: NonNegativeFloat = 0
    """A run's ceiling in seconds. 0 is off."""
    ceiling_severity: Literal["warning", "page"] = "warning"
    """The severity of the finding when a run passes a ceiling."""
    allowed_tools: tuple[str, ...] = ("*",)
    """Patterns for the tools that may be called."""

    overrides: tuple[Override, ...] = ()
    require: tuple[Requirement, ...] = ()
    custom: tuple[str, ...] = ()
    """Your own detectors, each as `module:Class`."""
    budgets: tuple[Budget, ...] = ()
    """Limits on what a run, a conversation or a service may spend."""
    prices: tuple[ModelPrice, ...] = ()
    """Your own prices, which take precedence over the bundled ones."""
