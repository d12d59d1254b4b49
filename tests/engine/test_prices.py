import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage

from mastwatch.config.money import ModelPrice
from mastwatch.engine import prices
from mastwatch.events import Event

AT = 1_790_000_000.0


def call(model, **usage):
    return Event(kind="model", model=model, time=AT, **{"input_tokens": 1_000_000, "output_tokens": 100_000, **usage})


def test_cached_tokens_are_part_of_the_prompt_and_cheaper():
    assert prices.price(call("gpt-4o")) == pytest.approx(3.5)
    assert prices.price(call("gpt-4o", cache_read_tokens=800_000)) == pytest.approx(2.5)


def test_every_listed_model_costs_what_the_library_says_at_any_size_and_time():
    rng, compared, tiered = random.Random(1), 0, 0
    for provider in prices.load():
        for model in provider.models if provider.model_match else ():
            name, at = f"{provider.id}/{model.id}", AT + rng.uniform(-3e7, 3e7)
            rates = prices.rates_for(name, at=at)
            if rates is None or provider.find_model(model.id) is not model:
                continue
            prompt, answer = rng.choice([900, 150_000, 200_000, 600_000]), rng.randint(10, 5_000)
            read, write, reasoning = rng.randint(0, prompt // 2), rng.randint(0, prompt // 2), answer // 3
            usage = Usage(
                input_tokens=prompt,
                output_tokens=answer,
                cache_read_tokens=read,
                cache_write_tokens=write,
                cache_write_1h_tokens=write // 2,
                output_reasoning_tokens=reasoning,
            )
            theirs = model.calc_price(usage, provider, genai_request_timestamp=datetime.fromtimestamp(at, UTC))
            ours = rates.dollars(prompt, answer, read, write, reasoning, write // 2)
            assert ours == pytest.approx(float(theirs.total_price))
            compared += 1
            tiered += bool(rates.tiers)
    assert (compared > 200, tiered > 3) == (True, True)


@pytest.mark.parametrize(
    ("spelt", "plain"),
    [
        ("GPT-4o", "gpt-4o"),
        ("openai/gpt-4o", "gpt-4o"),
        ("openai:gpt-4o", "gpt-4o"),
        ("azure/gpt-4o", "gpt-4o"),
        ("anthropic/claude-sonnet-4-5", "claude-sonnet-4-5"),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
        ("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
        ("models/gemini-2.5-pro", "gemini-2.5-pro"),
        ("gemini/gemini-2.5-pro", "gemini-2.5-pro"),
        ("google-gla:gemini-2.5-pro", "gemini-2.5-pro"),
    ],
)
def test_a_model_is_found_as_gateways_and_frameworks_spell_it(spelt, plain):
    assert prices.price(call(spelt, input_tokens=1_000)) == prices.price(call(plain, input_tokens=1_000)) > 0


@pytest.mark.parametrize(
    "model",
    ["house-model-7", "llama3.1:8b", "ollama/deepseek-r1", "", None, pytest.param("openai/" * 2_000, id="long")],
)
def test_an_unknown_price_is_not_zero(model):
    assert prices.price(call(model)) is None


def test_the_users_price_comes_before_the_senders_and_that_before_the_list():
    own = [ModelPrice(model="gpt-*", input=9, output=9), ModelPrice(model="gpt-4o", input=1, output=0)]
    assert prices.price(call("gpt-4o", dollars=7.0)) == 7.0
    assert prices.price(call("gpt-4o", dollars=7.0), own) == 1.0
    assert prices.price(call("local"), [ModelPrice(model="local", input=0, output=0)]) == 0.0


@pytest.mark.parametrize("at", [None, 3.5, -1e18, 1e300, float("nan")])
def test_a_call_with_no_usable_time_has_todays_price(at):
    assert prices.rates_for("gpt-4o", at=at) == prices.rates_for("gpt-4o")


def test_an_alias_is_priced_by_the_model_that_answered():
    assert prices.price(call("prod-chat", response_model="gpt-4o-2024-08-06")) == pytest.approx(3.5)
    assert prices.price(call("gpt-4o", response_model="deployment-7")) == pytest.approx(3.5)
    assert prices.price(call("prod-chat", response_model="house"), [ModelPrice(model="house", input=1, output=0)]) == 1


def test_a_one_hour_cache_write_costs_more_at_the_users_own_price_too():
    written = call("house", output_tokens=0, cache_write_tokens=1_000_000, cache_write_1h_tokens=400_000)
    assert prices.price(written, [ModelPrice(model="house", input=4, output=0)]) == pytest.approx(0.6 * 5 + 0.4 * 8)
    assert prices.price(written, [ModelPrice(model="house", input=4, output=0, cache_write_1h=10)]) == pytest.approx(7)
