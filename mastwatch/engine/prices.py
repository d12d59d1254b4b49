"""What a model call costs: the user's own prices, and under them the list prices that genai-prices bundles."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING

from mastwatch.config.money import ModelPrice, PriceConfig
from mastwatch.events import Event

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

logger = logging.getLogger("mastwatch")

CACHE_WRITE_FACTOR = 1.25
CACHE_WRITE_1H_FACTOR = 1.6
UNKNOWN_PRICE = PriceConfig(input=10, output=50)
"""What a budget counts for a model with no known price. Few models cost more, so it errs towards spending less."""
# Text is nearer four characters a token, so this errs the same way.
_CHARS_PER_TOKEN = 3
_MODELS_KEPT = 1024
_LONGEST_NAME = 200
# List prices change at midnight, and off-peak rates begin and end on the half hour.
_PERIOD_SECONDS = 1800
# Outside these years the sender's clock is an offset or is wrong.
_EARLIEST, _LATEST = 1e9, 1e10
_ROUTED = re.compile(r"([\w-]+)[/:](.+)")


@dataclass(frozen=True, slots=True)
class Rates:
    """Dollars per million tokens, and per call."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    reasoning: float
    call: float = 0.0
    tiers: tuple[tuple[int, Rates], ...] = ()
    """Longest first: a prompt of more tokens than this puts the whole call at those rates."""

    @classmethod
    def of(cls, price: PriceConfig) -> Rates:
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input * CACHE_WRITE_FACTOR if price.cache_write is None else price.cache_write
        write_1h = write * CACHE_WRITE_1H_FACTOR if price.cache_write_1h is None else price.cache_write_1h
        return cls(price.input, price.output, read, write, write_1h, price.output)

    def dollars(
        self,
        prompt: int,
        answer: int,
        cache_read: int = 0,
        cache_write: int = 0,
        reasoning: int = 0,
        cache_write_1h: int = 0,
    ) -> float:
        """Price one call.

        Cached tokens are part of `prompt`, `cache_write_1h` is part of `cache_write`, and `reasoning` of `answer`.
        """
        for start, rates in self.tiers:
            if prompt > start:
                return rates.dollars(prompt, answer, cache_read, cache_write, reasoning, cache_write_1h)
        fresh, visible = prompt - cache_read - cache_write, answer - reasoning
        millionths = cache_read * self.cache_read + cache_write * self.cache_write + reasoning * self.reasoning
        if cache_write_1h:
            millionths += min(cache_write_1h, cache_write) * (self.cache_write_1h - self.cache_write)
        if fresh > 0:
            millionths += fresh * self.input
        if visible > 0:
            millionths += visible * self.output
        return millionths / 1e6 + self.call


def rates_for(model: str, own: Sequence[ModelPrice] = (), at: float | None = None) -> Rates | None:
    """Return the model's rates at that time, or now. `None` means unknown."""
    return _own_rates(model, own) or _list_rates(model, _period(at))


def price(event: Event, own: Sequence[ModelPrice] = ()) -> float | None:
    """Return the event's cost by the user's price, else as its sender gave it, else by the list price."""
    rates = _rates_of(event, own)
    return event.dollars if rates is None else _at_rates(rates, event)


def cautious_price(event: Event, own: Sequence[ModelPrice] = ()) -> float:
    """Return what a budget counts for a call that `price` has no answer for, since it must not count as nothing."""
    has_tokens = event.input_tokens or event.output_tokens
    if not has_tokens and (event.error or not (event.model and (event.input_size or event.output_size))):
        return 0.0
    rates = _rates_of(event, own)
    if rates is None:
        _log_unknown_price(event.model or "a model with no name")
        rates = Rates.of(UNKNOWN_PRICE)
    if has_tokens:
        return _at_rates(rates, event)
    return rates.dollars((event.input_size or 0) // _CHARS_PER_TOKEN, (event.output_size or 0) // _CHARS_PER_TOKEN)


def describe_unknown_price() -> str:
    return f"${UNKNOWN_PRICE.input:g} and ${UNKNOWN_PRICE.output:g} per million tokens in and out"


@lru_cache(maxsize=_MODELS_KEPT)
def _log_unknown_price(model: str) -> None:
    """This function is cached, so that each model is logged only once."""
    advice = "Set its price in detection.prices."
    logger.warning("no price is known for %r, so budgets count %s. %s", model, describe_unknown_price(), advice)


def _rates_of(event: Event, own: Sequence[ModelPrice]) -> Rates | None:
    """Go by the model that was asked for and, where that name is unknown, by the one that answered."""
    names = event.model, event.response_model
    for name in names if own else ():
        if name and (rates := _own_rates(name, own)):
            return rates
    for name in names if event.dollars is None else ():
        if name and (rates := _list_rates(name, _period(event.time))):
            return rates
    return None


def _at_rates(rates: Rates, event: Event) -> float:
    return rates.dollars(
        event.input_tokens,
        event.output_tokens,
        event.cache_read_tokens,
        event.cache_write_tokens,
        event.reasoning_tokens,
        event.cache_write_1h_tokens,
    )


def load() -> list[Provider]:
    """Return the bundled prices. The first call takes a moment, so make it early where that matters."""
    # The library's snapshot is avoided: a host may have set it to update itself, and its caches have no limit.
    from genai_prices.data import providers

    return providers


def _own_rates(model: str, own: Sequence[ModelPrice]) -> Rates | None:
    return next((Rates.of(entry) for entry in reversed(own) if fnmatchcase(model, entry.model)), None)


def _period(at: float | None) -> int:
    return int((at if at is not None and _EARLIEST < at < _LATEST else time.time()) // _PERIOD_SECONDS)


@lru_cache(maxsize=_MODELS_KEPT)
def _list_rates(model: str, period: int) -> Rates | None:
    listed = _find(model) if len(model) <= _LONGEST_NAME else None
    if listed is None:
        return None
    from genai_prices.types import TieredPrices

    prices = listed.get_prices(datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC))
    if prices.input_mtok is None and prices.output_mtok is None:
        return None

    def rates(prompt: int, tiers: tuple[tuple[int, Rates], ...] = ()) -> Rates:
        def rate(key: str, otherwise: float = 0.0) -> float:
            value = getattr(prices, key, None)
            if isinstance(value, TieredPrices):
                value = next((tier.price for tier in reversed(value.tiers) if prompt > tier.start), value.base)
            return otherwise if value is None else float(value)

        fresh, answer = rate("input_mtok"), rate("output_mtok")
        write = rate("cache_write_mtok", fresh)
        cached = rate("cache_read_mtok", fresh), write, rate("cache_write_1h_mtok", write)
        return Rates(
            fresh, answer, *cached, rate("output_reasoning_mtok", answer), rate("requests_kcount") / 1000, tiers
        )

    tiered = (value for value in vars(prices).values() if isinstance(value, TieredPrices))
    starts = sorted({tier.start for value in tiered for tier in value.tiers}, reverse=True)
    return rates(0, tuple((start, rates(start + 1)) for start in starts))


@lru_cache(maxsize=_MODELS_KEPT)
def _find(model: str) -> ModelInfo | None:
    models = (provider.find_model(name, all_providers=load()) for provider, name in _readings(model.lower()))
    return next(filter(None, models), None)


def _readings(model: str) -> Iterator[tuple[Provider, str]]:
    """Yield each provider that the name may belong to, with that provider's name for the model."""
    from genai_prices.data_snapshot import find_provider_by_id

    providers = load()
    # Gateways and frameworks put the provider first: `openai/gpt-4o`, `google-gla:gemini-2.5-pro`.
    if (routed := _ROUTED.fullmatch(model)) and (named := find_provider_by_id(providers, routed[1])):
        yield named, routed[2]
        yield from _readings(routed[2])
    for provider in providers:
        if provider.model_match and provider.model_match.is_match(model):
            yield provider, model
            yield provider, model.rpartition("/")[2]
    # Bedrock's ids name the model's maker and not Bedrock: `us.anthropic.claude-sonnet-4-5`.
    if re.match(r"[a-z]+\.[a-z]", model) and (bedrock := find_provider_by_id(providers, "aws")):
        yield bedrock, model
