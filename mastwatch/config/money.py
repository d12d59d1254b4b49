"""Prices and budgets, in dollars."""

from __future__ import annotations

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from mastwatch.config.section import Section


class PriceConfig(Section):
    """Dollars per million tokens."""

    input: NonNegativeFloat
    """The price of input tokens."""
    output: NonNegativeFloat
    """The price of output tokens."""
    cache_read: NonNegativeFloat | None = None
    """The price of cache reads. By default, the price of input."""
    cache_write: NonNegativeFloat | None = None
    """The price of cache writes. By default, 1.25 times the price of input."""
    cache_write_1h: NonNegativeFloat | None = None
    """The price of writes to the one-hour cache. By default, 1.6 times the price of `cache_write`."""


class ModelPrice(PriceConfig):
    """Your own price, in dollars per million tokens. Where several match, the later one wins."""

    model: str
    """A shell-style pattern for the model's name."""


class Budget(Section):
    """A limit on what model calls may cost. Every budget that matches applies."""

    dollars: PositiveFloat
    """The limit."""
    per: Literal["run", "conversation", "hour"] = "run"
    """What the limit applies to. `hour` is all of one service's runs in the last 60 minutes."""
    service: str = "*"
    """A shell-style pattern. Each service that matches has the budget to itself."""
    severity: Literal["warning", "page"] = "page"
    """The severity of the finding when the limit is passed. With `page`, the guard also stops the run."""
