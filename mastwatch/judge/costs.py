"""What a call costs, in millionths of a dollar so that sums are exact."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated

import msgspec

from mastwatch.config.judge import JudgeConfig
from mastwatch.config.money import PriceConfig
from mastwatch.engine.prices import UNKNOWN_PRICE, Rates, describe_unknown_price, rates_for

MICROS_PER_DOLLAR = 1_000_000


# A token count as a server reports it. It must not be negative, since that would add money to the budget.
Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


@dataclass(frozen=True, slots=True)
class TokenCounts:
    """Tokens by kind. `input` leaves out those read from or written to the cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


def cost(config: JudgeConfig, model: str, usage: TokenCounts) -> int:
    prompt = usage.input + usage.cache_read + usage.cache_write
    rates = _rates(config, model) or Rates.of(UNKNOWN_PRICE)
    dollars = rates.dollars(prompt, usage.output, usage.cache_read, usage.cache_write)
    return math.ceil(round(dollars * MICROS_PER_DOLLAR, 6))


def worst_cost(config: JudgeConfig, model: str, prompt_tokens: int, answer_tokens: int) -> int:
    """The most that a call can cost, however the cache treats its prompt."""
    kinds = ("input", "cache_read", "cache_write")
    return max(cost(config, model, TokenCounts(output=answer_tokens, **{kind: prompt_tokens})) for kind in kinds)


def price_warnings(config: JudgeConfig) -> list[str]:
    return [
        f"no price is known for {model}, so the budget counts {describe_unknown_price()}; set it in judge.prices"
        for model in dict.fromkeys((config.model, config.confirm_model))
        if model and _rates(config, model) is None
    ]


def _rates(config: JudgeConfig, model: str) -> Rates | None:
    if config.backend == "files":
        # Reading an answer from a file costs nothing, so it must not use up the day's budget.
        return Rates.of(PriceConfig(input=0, output=0))
    return Rates.of(config.prices[model]) if model in config.prices else rates_for(model)
