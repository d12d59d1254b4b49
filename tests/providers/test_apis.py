"""The four APIs, read as the providers' own SDKs and `genai-prices` read them."""

import json

import httpx
import pytest
from genai_prices import extract_usage
from hypothesis import given
from hypothesis import strategies as st

from examples.scripted_model import Reply, ScriptedModel
from mastwatch.providers import usage
from mastwatch.providers.apis import APIS, CHAT_COMPLETIONS, GENERATE_CONTENT, MESSAGES, RESPONSES, api_for
from mastwatch.providers.conversations import locate
from mastwatch.providers.history import plain
from mastwatch.providers.replies import ReplyReader
from tests.support.frameworks import require_framework

SAID = Reply("Café\u2028line two", tool="get_order", args={"order_id": "A-1", "all": True})
PATHS = {
    CHAT_COMPLETIONS: "/v1/chat/completions",
    RESPONSES: "/v1/responses",
    MESSAGES: "/v1/messages",
    GENERATE_CONTENT: "/v1beta/models/m:generateContent",
}
each_api = pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        scripted.script("task", iter(lambda: SAID, None))
        yield scripted
        scripted.shutdown()


@pytest.fixture(scope="module")
def responses(model):
    """By API and whether it is streamed."""
    found = {}
    with httpx.Client(base_url=model.url, trust_env=False) as client:
        for api, path in PATHS.items():
            for stream in (False, True):
                found[api, stream] = client.post(path, json={"model": "m", "stream": stream, "about": "task"})
    return found


def read(api, *chunks):
    reader = ReplyReader(api)
    for chunk in chunks:
        reader.feed(chunk)
    return reader.reply()


def events(*values):
    return "".join(f"data: {json.dumps(value)}\n\n" for value in values).encode()


def gist(reply):
    return reply.text, [(call.tool, call.args) for call in reply.calls], reply.usage, reply.stop_reason, reply.is_cut


@each_api
@given(size=st.integers(1, 300), line_end=st.sampled_from([b"\n", b"\r\n"]))
def test_a_stream_in_pieces_of_any_size_reads_as_the_whole_reply(api, responses, size, line_end):
    whole = read(api, responses[api, False].content)
    assert gist(whole)[:2] == (SAID.text, [("get_order", '{"all":true,"order_id":"A-1"}')])
    body = responses[api, True].content.replace(b"\n", line_end)
    assert gist(read(api, *(body[at : at + size] for at in range(0, len(body), size)))) == gist(whole)


@each_api
def test_a_stream_that_ends_early_is_known_to_be_cut(api, responses):
    reply = read(api, responses[api, True].content[:150])
    assert reply.is_cut or reply.is_pending


def test_streams_read_as_the_sdks_accumulate_them(model, responses):
    require_framework("openai")
    import anthropic
    import openai

    asking = {"model": "m", "messages": [{"role": "user", "content": "task"}]}
    with openai.OpenAI(base_url=f"{model.url}/v1", api_key="none") as client:
        with client.chat.completions.stream(**asking) as stream:
            finals = {CHAT_COMPLETIONS: stream.get_final_completion()}
        with client.responses.stream(model="m", input="task") as stream:
            finals[RESPONSES] = stream.get_final_response()
    with anthropic.Anthropic(base_url=model.url, api_key="none").messages.stream(**asking, max_tokens=9) as stream:
        finals[MESSAGES] = stream.get_final_message()
    for api, final in finals.items():
        assert gist(read(api, responses[api, True].content)) == gist(api.read_reply(plain(final)))


counts = st.integers(1, 10**6)


@given(fresh=counts, cached=counts, written=counts, from_tools=counts, visible=counts, thought=counts)
def test_token_counts_agree_with_genai_prices(fresh, cached, written, from_tools, visible, thought):
    sent, received = fresh + cached, visible + thought
    chat = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
    chat |= {
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": thought},
    }
    claude = {"input_tokens": fresh, "output_tokens": received, "cache_read_input_tokens": cached}
    claude["cache_creation_input_tokens"] = written
    gemini = {"promptTokenCount": sent, "cachedContentTokenCount": cached, "toolUsePromptTokenCount": from_tools}
    gemini |= {"candidatesTokenCount": visible, "thoughtsTokenCount": thought}
    gemini["totalTokenCount"] = sent + from_tools + received
    for api, provider, flavor, body in [
        (CHAT_COMPLETIONS, "openai", "chat", {"model": "gpt-4o", "usage": chat}),
        (MESSAGES, "anthropic", "default", {"model": "claude-sonnet-4-5", "usage": claude}),
        (GENERATE_CONTENT, "google", "default", {"modelVersion": "gemini-2.5-pro", "usageMetadata": gemini}),
    ]:
        ours, theirs = api.read_reply(body).usage, extract_usage(body, provider_id=provider, api_flavor=flavor).usage
        assert (ours.input, ours.output, ours.cache_read) == (theirs.input_tokens, theirs.output_tokens, cached)


@pytest.mark.parametrize(
    "counts",
    [
        {
            "cache_creation_input_tokens": 90,
            "cache_creation": {"ephemeral_5m_input_tokens": 50, "ephemeral_1h_input_tokens": 40},
            "input_tokens": 10,
        },
        {
            "input_tokens": 100,
            "total_tokens": 100,
            "input_token_details": {"ephemeral_5m_input_tokens": 50, "ephemeral_1h_input_tokens": 40},
        },
    ],
    ids=["Anthropic", "LangChain"],
)
def test_cache_writes_for_an_hour_are_counted(counts):
    event = usage.from_object(counts).event()
    assert (event.input_tokens, event.cache_write_tokens, event.cache_write_1h_tokens) == (100, 90, 40)


def test_calls_that_share_an_index_are_kept_apart():
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": "{}"}} for name in ("one", "two")]
    reply = read(CHAT_COMPLETIONS, events(*({"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls)))
    assert [(call.tool, call.args) for call in reply.calls] == [("one", "{}"), ("two", "{}")]


def test_a_last_event_with_no_output_keeps_the_items_before_it():
    item = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"}
    last = {"type": "response.completed", "response": {"id": "r1", "output": []}}
    reply = read(RESPONSES, events({"type": "response.output_item.done", "item": item}, last))
    assert ([call.call_id for call in reply.calls], reply.stop_reason) == (["c1"], "completed")


def test_geminis_stream_may_be_a_json_list_and_its_thoughts_are_not_its_words():
    parts = [{"text": "Hm.", "thought": True}, {"text": "Hel"}, {"text": "lo"}]
    body = json.dumps([{"candidates": [{"content": {"parts": [part]}}]} for part in parts]).encode()
    assert read(GENERATE_CONTENT, body).text == "Hello"


def test_a_tool_that_the_provider_ran_is_not_asked_of_the_client():
    shell = {"type": "shell_call", "call_id": "c1", "action": {"commands": ["ls"]}}
    output = {"type": "shell_call_output", "call_id": "c1", "output": [{"stdout": "a", "outcome": {"exit_code": 0}}]}
    search = {"type": "web_search_call", "id": "ws_1", "action": {"query": "kettles"}, "status": "failed"}
    reply = RESPONSES.read_reply({"output": [shell, output, search]})
    assert reply.calls == []
    assert [(event.tool, event.error) for event in reply.served] == [
        ("shell", False),
        (None, False),
        ("web_search", False),
        (None, True),
    ]


def test_advice_after_a_screenshot_is_a_message_of_its_own():
    shot = {"type": "computer_call_output", "call_id": "c1", "output": {"type": "computer_screenshot", "file_id": "f"}}
    advised = RESPONSES.advised_request(json.dumps({"input": [shot]}).encode(), {0: "Stop."})
    assert json.loads(advised)["input"] == [shot, {"role": "user", "content": "Stop."}]


def test_advice_goes_into_the_result_and_not_into_a_reminder_after_it():
    result, reminder = {"type": "tool_result", "tool_use_id": "t", "content": "403"}, {"type": "text", "text": "Psst."}
    (message,) = MESSAGES.with_advice({"role": "user", "content": [result, reminder]}, "Stop.")
    assert message["content"] == [{**result, "content": "403\n\nStop."}, reminder]


def test_only_requests_for_a_reply_are_read():
    assert {api: api_for(f"/gateway{path}") for api, path in PATHS.items()} == {api: api for api in APIS}
    others = [
        "/v1/messages/count_tokens",
        "/v1/threads/t1/messages",
        "/v1/responses/compact",
        "/v1/models/m:countTokens",
    ]
    assert not any(map(api_for, others))


WORDS = ["role", "user", "assistant", "tool", "content", "parts", "type", "text", "output", "id", "call_id"]
WORDS += ["tool_result", "tool_use", "function_call"]
JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=20,
)


@each_api
@given(items=st.lists(JSON, max_size=4), other=JSON)
def test_json_of_any_shape_is_read_without_a_fault(api, items, other):
    body = dict.fromkeys([*api.read_fields, "choices", "candidates", "content", "output", "usage"], other)
    request = api.decode_request(json.dumps(body | {api.history_field: items}).encode())
    assert locate(request).length == len(items)
    assert isinstance(request.prompt(), str)
    assert isinstance(request.tool_definitions(), list)
    assert isinstance(api.read_reply(body).text, str)
