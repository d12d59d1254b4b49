import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastwatch.config import ConfigError, load_settings
from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.costs import TokenCounts, cost, price_warnings, worst_cost

LISTED = ["claude-haiku-5-5", "claude-sonnet-5-5", "claude-opus-5", "gpt-4o"]
USAGE = TokenCounts(input=1000, output=100, cache_read=2000, cache_write=400)


def test_a_configured_price_wins_and_may_be_zero():
    prices = {"claude-haiku-5-5": {"input": 2, "output": 10}, "own": {"input": 0, "output": 0}}
    config = JudgeConfig(prices=prices, confirm_model="own")
    assert cost(config, "claude-haiku-5-5", USAGE) == 2000 + 1000 + 4000 + 1000
    assert (cost(config, "own", USAGE), price_warnings(config)) == (0, [])


def test_an_unknown_model_costs_more_than_the_usual_ones_and_says_so():
    config = JudgeConfig(model="brand-new")
    assert all(cost(config, "brand-new", USAGE) > cost(config, known, USAGE) for known in LISTED)
    assert "no price is known for brand-new" in price_warnings(config)[0]


@given(st.sampled_from([*LISTED, "other"]), st.lists(st.integers(0, 60_000), min_size=3, max_size=3))
def test_no_call_costs_more_than_its_worst_case(model, prompt):
    config = JudgeConfig()
    assert cost(config, model, TokenCounts(prompt[0], config.answer_tokens, *prompt[1:])) <= worst_cost(
        config, model, sum(prompt), config.answer_tokens
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"backend": "openai", "model": "m"}, "needs base_url and model"),
        ({"backend": "openai", "base_url": "http://127.0.0.1:1"}, "needs base_url and model"),
        ({"page_modes": ["9.9"]}, "judge.page_modes"),
        ({"questions": [{"name": "1.3", "ask": "Did it?"}]}, "judge.questions.0.name"),
        ({"sample_rate": 10}, "judge.sample_rate"),
        ({"api_key": "secret\n"}, "judge.api_key: must be printable"),
        ({"prices": {"m": {"input": -1, "output": 1}}}, "judge.prices.m.input"),
    ],
)
def test_a_bad_setting_is_named(table, message):
    with pytest.raises(ConfigError, match=message):
        load_settings(judge=table)
