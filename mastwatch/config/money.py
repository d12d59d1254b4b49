"""Prices and budgets, in dollars."""

from __future__ import annotations

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from mastwatch.config.section import Section


class PriceConfig(Section):
    """Dollars per million tokens."""

    input: NonNegativeFloat
    """The prompt."""
    output: NonNegativeFloat
    """The answer."""
    cache_read: NonNegativeFloat | None = None
    """Without it, the price of input."""
    cache_write: NonNegativeFloat | None = None
    """Without it, 1.25 times the price of input."""
    cache_write_1h: NonNegativeFloat | None = None
    """For what is cached for an hour. Without it, 1.6 times the price of `cache_write`."""


class ModelPrice(PriceConfig):
    """Your own price, in dollars per million tokens. Where several match, the later one wins."""

    model: str
    """A shell-style pattern for the model's name."""


class Budget(Section):
    """A limit on what model calls may cost. Every budget that matches applies."""

    dollars: PositiveFloat
    """The limit."""
    per: Literal["run", "conversation", "hour"] = "run"
    """`hour` is all of one service's runs in the last 60 minutes."""
    service: str = "*"
    """A shell-style pattern. Each service that matches has the budget to itself."""
    severity: Literal["warning", "page"] = "page"
    """What passing it raises. The guard stops a run at a page."""
