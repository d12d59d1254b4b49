"""Ways of using the OpenAI client in which a request is not simply the answer to a function call with a unique id."""

# ruff: noqa: E402
from tests.support.frameworks import require_framework

require_framework("openai")

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from openai import OpenAI

import mastwatch
from mastwatch.hooks._recording.exchange import Exchange
from mastwatch.hooks.openai import watched
from mastwatch.providers.conversations import Conversations
from tests.support.frameworks import NUDGE, REFUSAL, TASK, fresh_service_name, runs_of, unfinished
from tests.support.programs import eventually

USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
FUNCTION_CALL = {"type": "function_call", "name": "get_order", "arguments": "{}"}


@pytest.fixture(autouse=True)
def _no_earlier_conversations(monkeypatch):
    """The tests hold the same conversation, and one that was left unanswered would fit the next test's requests."""
    monkeypatch.setattr(Exchange, "conversations", Conversations(100))


class Provider:
    """Always asks for `item`, under the same call id. A response in the background is ready at its second fetch."""

    def __init__(self, item=FUNCTION_CALL):
        self.item, self.requests = item, []
        self._fetches = itertools.count(1)

    def client(self, key="none"):
        transport = httpx.Client(transport=httpx.MockTransport(self._answer))
        return watched(OpenAI(base_url="http://provider.test/v1", api_key=key, http_client=transport), "clerk")

    def _answer(self, request):
        if request.method == "POST":
            self.requests.append(json.loads(request.content))
        if request.url.path.endswith("/completions"):
            call = {"id": "call_0", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
            choice = {"index": 0, "message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
            return httpx.Response(200, json={"id": "c", "model": "m", "choices": [choice]})
        response = {"id": f"resp_{len(self.requests)}", "object": "response", "model": "m", "output": []}
        if self.requests[-1].get("background") and (request.method == "POST" or next(self._fetches) % 2):
            return httpx.Response(200, json=response | {"status": "queued"})
        output = [{**self.item, "id": "item_0", "call_id": "call_0"}]
        return httpx.Response(200, json=response | {"status": "completed", "output": output, "usage": USAGE})


def chat(client, task, result, **options):
    """Take one step of a conversation at each `next`."""
    messages = [{"role": "user", "content": task}]
    while True:
        reply = client.chat.completions.create(model="m", messages=messages, **options).choices[0].message
        yield
        messages += [reply, {"role": "tool", "tool_call_id": "call_0", "content": result}]


def respond_for_ever(client, result, *, stored=False, **options):
    request = {"model": "m", "input": [{"role": "user", "content": TASK}], **options}
    for _ in range(30):
        response = client.responses.create(**request)
        while response.status == "queued":
            response = client.responses.retrieve(response.id)
        if stored:
            request |= {"previous_response_id": response.id, "input": [{**result, "call_id": "call_0"}]}
        else:
            request["input"] += [*response.output, {**result, "call_id": "call_0"}]


@pytest.mark.parametrize("differs_in", ["task", "key", "user", "thread"])
def test_a_result_is_never_recorded_in_another_users_run(sink, differs_in):
    provider, chats = Provider(), []
    for name in ("ann", "bob"):
        given = {"task": TASK, "key": "none", "user": "someone", differs_in: name}
        chats.append(chat(provider.client(given["key"]), given["task"], f"the orders of {name}", user=given["user"]))
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as another:
        for turn in (0, 1, 1, 0, 0, 1):
            (another if turn and differs_in == "thread" else one).submit(next, chats[turn]).result()
    results = [[event.result for event in events if event.kind == "tool"] for events in sink.runs().values()]
    assert results == [["the orders of ann"] * 2, ["the orders of bob"] * 2]


def test_the_service_counts_each_call_that_reuses_an_id(service):
    name = fresh_service_name(service)
    list(itertools.islice(chat(Provider().client(), TASK, REFUSAL), 5))
    eventually(lambda: [run["tool_calls"] for run in runs_of(service, name)] == [4])


FAILED_COMMAND = {"stdout": "", "stderr": "make: no rule", "outcome": {"type": "exit", "exit_code": 2}}
LOOPS = {
    "shell": (
        {"type": "shell_call", "action": {"commands": ["make"]}},
        {"type": "shell_call_output", "output": [FAILED_COMMAND]},
        {},
    ),
    "apply_patch": (
        {"type": "apply_patch_call", "operation": {"type": "update_file", "path": "a.py", "diff": "-a\n+b"}},
        {"type": "apply_patch_call_output", "status": "failed", "output": "The context does not match."},
        {},
    ),
    "get_order": (FUNCTION_CALL, {"type": "function_call_output", "output": REFUSAL}, {"background": True}),
}


@pytest.mark.parametrize("stored", [False, True], ids=["whole history", "previous_response_id"])
@pytest.mark.parametrize("tool", LOOPS, ids=["shell_call", "apply_patch_call", "background"])
def test_a_loop_is_nudged_and_then_stopped(sink, tool, stored):
    sink.watch(guard="nudge")
    item, result, options = LOOPS[tool]
    provider = Provider(item)
    with pytest.raises(mastwatch.RunStopped):
        respond_for_ever(provider.client(), result, stored=stored, **options)
    assert sum(NUDGE in json.dumps(request["input"][-1]) for request in provider.requests) == 2
    (events,) = sink.runs().values()
    assert {(event.tool, event.error) for event in events if event.kind == "tool"} == {(tool, tool != "get_order")}
    assert [event.input_tokens for event in events if event.kind == "model"] == [100] * len(provider.requests)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_loop_that_forces_its_tool_is_stopped(sink, api):
    sink.watch(guard="nudge")
    provider, forced = Provider(), {"type": "function", "name": "get_order", "function": {"name": "get_order"}}
    loops = {
        "chat": lambda: list(itertools.islice(chat(provider.client(), TASK, REFUSAL, tool_choice=forced), 30)),
        "responses": lambda: respond_for_ever(
            provider.client(), LOOPS["get_order"][1], stored=True, tool_choice=forced
        ),
    }
    with pytest.raises(mastwatch.RunStopped):
        loops[api]()
    assert len(sink.events("tool")) == len(provider.requests)


def test_a_response_that_is_never_fetched_leaves_no_call_open(sink):
    Provider().client().responses.create(model="m", input=TASK, background=True)
    assert not unfinished(sink.events())
