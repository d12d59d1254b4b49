"""Each provider's way of counting, for a call with 1,000 tokens in, 900 of them cached, and 200 out."""

import pytest

from mastwatch.providers.usage import Usage, from_object

ANTHROPIC = {"input_tokens": 100, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 100}
BEDROCK = {"outputTokens": 200, "totalTokens": 1200, "cacheReadInputTokens": 800, "cacheWriteInputTokens": 100}
USAGES = {
    "anthropic": {**ANTHROPIC, "output_tokens": 200, "output_tokens_details": {"thinking_tokens": 50}},
    "anthropic, compacting": {
        "input_tokens": 0,
        "output_tokens": 120,
        "output_tokens_details": {"thinking_tokens": 50},
        "iterations": [
            {"type": "compaction", **ANTHROPIC, "output_tokens": 80},
            {"type": "message", "input_tokens": 0, "output_tokens": 120},
        ],
    },
    "anthropic through LiteLLM": {
        "prompt_tokens": 1000,
        "completion_tokens": 200,
        "prompt_tokens_details": {"cached_tokens": 800},
        "cache_creation_input_tokens": 100,
        "completion_tokens_details": {"reasoning_tokens": 50},
    },
    "gemini": {
        "prompt_token_count": 950,
        "tool_use_prompt_token_count": 50,
        "cached_content_token_count": 800,
        "cache_creation_input_tokens": 100,
        "candidates_token_count": 150,
        "thoughts_token_count": 50,
    },
}


@pytest.mark.parametrize("provider", USAGES)
def test_cached_tokens_are_part_of_the_input_and_reasoning_of_the_output(provider):
    assert from_object(USAGES[provider]) == Usage(1000, 200, 800, 100, 50)


@pytest.mark.parametrize("given", [100, 1000])
def test_in_bedrocks_form_the_total_says_whether_the_input_includes_the_cache(given):
    assert from_object({**BEDROCK, "inputTokens": given}) == Usage(1000, 200, 800, 100)


def test_a_reply_without_usage_counts_nothing():
    assert from_object(None) == Usage()
