"""Whose run it is, what its model calls used, and what its agents were told."""

import json

import pytest

from mastwatch.providers import usage
from tests.support.captures import requests
from tests.support.otlp import agent_span, assemble, make_id, model_span, of_kind, says, span, tool_span, traces

CHAT = {"gen_ai.operation.name": "chat"}
TASK = says("Where is my order?", "user")


@pytest.mark.parametrize(
    "attributes",
    [
        CHAT | {"gen_ai.conversation.id": "c1", "user.id": "ana", "mastwatch.tags": ["eu", "beta"]},
        CHAT | {"session.id": "c1", "enduser.id": "ana", "langfuse.trace.tags": '["eu", "beta"]'},
        {"openinference.span.kind": "LLM", "session.id": "c1", "user.id": "ana", "tag.tags": ["eu", "beta"]},
        {
            "llm.request.type": "chat",
            "traceloop.association.properties.session_id": "c1",
            "traceloop.association.properties.user_id": "ana",
            "tag.tags": ["eu", "beta"],
        },
        {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.telemetry.metadata.sessionId": "c1",
            "ai.telemetry.metadata.userId": "ana",
            "ai.telemetry.metadata.tags": ["eu", "beta"],
        },
    ],
)
def test_the_first_event_says_whose_run_it_is(attributes):
    first, second = assemble(traces(span(attributes), span(attributes)))
    assert (first.conversation, first.user, first.tags) == ("c1", "ana", ("eu", "beta"))
    assert (first.trace_id, second.trace_id, second.user) == (make_id("trace", 16).hex(), "", "")


def test_a_user_named_only_on_the_root_comes_with_the_end():
    root = span({"gen_ai.operation.name": "invoke_agent", "user.id": "ana"}, name="agent", parent=None, at=(0, 9))
    assert [event.user for event in assemble(traces(tool_span(at=(1, 2)), root))] == ["", "ana"]


def test_crewais_task_id_is_not_a_conversation():
    assert {event.conversation for event in assemble(*requests("crewai-native.loop"))} == {""}


def tokens(event):
    parts = event.cache_read_tokens, event.cache_write_tokens, event.reasoning_tokens
    return event.input_tokens, event.output_tokens, *parts


@pytest.mark.parametrize(
    ("marker", "prefix", "names"),
    [
        (
            CHAT,
            "gen_ai.usage.",
            "input_tokens output_tokens cache_read.input_tokens cache_creation.input_tokens reasoning.output_tokens",
        ),
        (
            CHAT,
            "gen_ai.usage.",
            "prompt_tokens completion_tokens cache_read_input_tokens cache_write_input_tokens reasoning_tokens",
        ),
        (
            {"openinference.span.kind": "LLM"},
            "llm.token_count.",
            "prompt completion prompt_details.cache_read prompt_details.cache_write completion_details.reasoning",
        ),
        (
            {"ai.operationId": "x.doStream"},
            "ai.usage.",
            "inputTokens outputTokens cachedInputTokens inputTokenDetails.cacheWriteTokens reasoningTokens",
        ),
    ],
)
@pytest.mark.parametrize("counts", [(1000, 50, 700, 200, 30), (100, 20, 700, 200, 30)], ids=["within", "apart"])
def test_cached_and_reasoning_tokens_are_parts_of_the_whole(marker, prefix, names, counts):
    [event] = assemble(traces(span(marker | {prefix + name: n for name, n in zip(names.split(), counts, strict=True)})))
    assert tokens(event) == (1000, 50, 700, 200, 30)


@pytest.mark.parametrize(
    "counts",
    [
        {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 300}},
        {"input_tokens": 700, "output_tokens": 50, "cache_read_input_tokens": 300},
        {"prompt_tokens": 1000, "completion_tokens": 50, "cache_read_input_tokens": 300, "total_tokens": 1050},
        {"input": 700, "output": 50, "input_cached_tokens": 300, "total": 1050},
        {"input_tokens": 1000, "output_tokens": 50, "input_token_details": {"cache_read": 300}},
        {"promptTokenCount": 1000, "candidatesTokenCount": 50, "cachedContentTokenCount": 300},
        {"inputTokens": 700, "outputTokens": 50, "cacheReadInputTokens": 300, "totalTokens": 1050},
        {
            "prompt_tokens": 1000,
            "completion_tokens": 50,
            "prompt_cache_hit_tokens": 300,
            "prompt_cache_miss_tokens": 700,
        },
    ],
    ids=["OpenAI", "Anthropic", "LiteLLM", "Langfuse", "LangChain", "Gemini", "Bedrock", "DeepSeek"],
)
def test_every_usage_object_reads_the_same(counts):
    assert tokens(usage.from_object(counts).event()) == (1000, 50, 300, 0, 0)


def test_a_count_of_something_else_or_of_a_part_is_passed_over():
    counts = {"details.input_tokens": 4, "input_tokens": 9, "input_audio_tokens": 70, "reasoning_tokens_limit": 500}
    [event] = assemble(traces(span(CHAT | {f"gen_ai.usage.{name}": n for name, n in counts.items()})))
    assert tokens(event) == (9, 0, 0, 0, 0)


def test_instructions_come_once_for_each_agent_and_change():
    told = [("lead", "Plan."), ("clerk", "Fetch."), ("lead", "Plan."), ("lead", "Wrap up."), ("lead", "Plan.")]
    spans = [model_span([says(prompt, "system"), TASK], says("Yes."), agent=agent) for agent, prompt in told]
    events = of_kind(assemble(traces(*spans, agent_span("lead"))), "instructions")
    assert [(event.agent, event.text) for event in events] == told[:2] + told[3:]


@pytest.mark.parametrize(
    "name",
    [
        "vercel-ai-native.loop",
        "pydantic-ai-native.healthy",
        "langgraph-openinference.killed",
        "openai-openllmetry-0.40.healthy",
    ],
)
def test_real_frameworks_tools_are_listed_once(name):
    [told] = of_kind(assemble(*requests(name)), "instructions")
    assert "parameters" in next(tool for tool in json.loads(told.args) if tool["name"] == "get_order")


def test_a_long_list_of_tools_gives_up_its_schemas_and_stays_json():
    tools = [{"name": f"tool_{n}", "description": "Does it.", "parameters": {"doc": "x" * 500}} for n in range(99)]
    attributes = {"gen_ai.input.messages": json.dumps([TASK]), "gen_ai.tool.definitions": json.dumps(tools)}
    [told] = of_kind(assemble(traces(span(CHAT | attributes))), "instructions")
    assert json.loads(told.args)[98] == {"name": "tool_98", "description": "Does it."}


@pytest.mark.parametrize("text", ["Checking \ud83d", "\ude00 done"])
def test_half_an_emoji_costs_one_character(text):
    events = assemble(traces(model_span([says(text, "user")], says(text))))
    assert [event.text for event in of_kind(events, "message")] == [
        text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    ] * 2
