# ruff: noqa: E402
from tests.support.frameworks import require_framework

require_framework("openai")

import asyncio
import json

import httpx
import pytest
from openai import AsyncOpenAI, OpenAI

import mastwatch
from examples.scripted_model import OUTPUT_TOKENS, Reply
from mastwatch.hooks.openai import watched
from tests.support.frameworks import ANSWER, NUDGE, PROMPT, TASK, HookContract, get_order, story, unfinished

FUNCTION = {"name": "get_order", "parameters": {"type": "object"}}
ASKING = {"model": "scripted", "messages": [{"role": "user", "content": TASK}]}


def execute(call):
    try:
        return get_order(**json.loads(call.arguments))
    except PermissionError as error:
        return str(error)


class Clients(HookContract):
    example = "watch_openai.py"
    sees_tool_errors = False
    user = "customer-7"

    def client(self, kind=OpenAI, hooks=1, agent="clerk", **options):
        client = kind(base_url=f"{self.model.url}/v1", api_key="none", **options)
        for _ in range(hooks):
            watched(client, agent)
        return client


class TestChatCompletions(Clients):
    async def ask(self, task, **options):
        return await asyncio.to_thread(self.converse, task, **options)

    def converse(self, task, *, stream=False, hooks=1):
        messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": task}]
        request = {"model": "scripted", "tools": [{"type": "function", "function": FUNCTION}], "user": self.user}
        with self.client(hooks=hooks) as client:
            while True:
                if stream:
                    with client.chat.completions.stream(**request, messages=messages) as streamed:
                        reply = streamed.get_final_completion().choices[0].message
                else:
                    reply = client.chat.completions.create(**request, messages=messages).choices[0].message
                if not reply.tool_calls:
                    assert NUDGE not in repr(messages)
                    return reply.content
                (call,) = reply.tool_calls
                messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": execute(call.function)}]

    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    @pytest.mark.parametrize("way", ["copy", "raw", "unread", "httpx"])
    def test_every_way_to_make_a_call_is_reported(self, sink, way, stream):
        self.model.script(TASK, [Reply(ANSWER)])
        client = self.client(http_client=httpx.Client(trust_env=False) if way == "httpx" else None)
        completions = (client.with_options(timeout=60) if way == "copy" else client).chat.completions
        if way == "unread":
            with completions.with_streaming_response.create(**ASKING, stream=stream) as response:
                response.read()
        elif way == "raw":
            list(completions.with_raw_response.create(**ASKING, stream=stream).parse())
        else:
            list(completions.create(**ASKING, stream=stream))
        model, message, _ = sink.events("model", "message", "run_end")
        assert (model.model, model.output_tokens, model.stop_reason) == ("scripted", OUTPUT_TOKENS, "stop")
        assert message.text == ANSWER

    def test_a_stream_that_is_dropped_early_leaves_no_call_open(self, sink):
        self.client().chat.completions.create(**ASKING, stream=True).close()
        assert not unfinished(sink.events())
        assert sink.events()[-1].kind == "run_end"

    def test_a_forced_function_is_structured_output(self, sink):
        self.model.script(TASK, [Reply(tool="classify", args={"topic": "delivery"})])
        self.client().chat.completions.create(
            **ASKING, tool_choice={"type": "function", "function": {"name": "classify"}}
        )
        assert story(sink.events()) == [("message", "clerk", '{"topic":"delivery"}')]
        assert sink.events()[-1].kind == "run_end"

    def test_two_agents_that_only_talk_are_nudged_and_then_stopped(self, sink):
        sink.watch(guard="nudge")
        lines = {"writer": "Please review my draft of the refund notice.", "editor": "Send me the draft to review."}
        self.model.script("draft", [Reply(line) for line in lines.values()] * 30)

        def talk(said):
            with mastwatch.run("review"):
                for client in [self.client(agent=agent) for agent in lines] * 30:
                    reply = client.chat.completions.create(
                        model="scripted", messages=[{"role": "user", "content": said}]
                    )
                    said = reply.choices[0].message.content

        with pytest.raises(mastwatch.RunStopped):
            talk("Agree on a draft.")
        assert sum(NUDGE in request["messages"][-1]["content"] for request in self.model.requests) == 2

    def test_anything_else_is_refused(self):
        with pytest.raises(TypeError, match="OpenAI or AsyncOpenAI client, not str"):
            watched("clerk")


class TestResponses(Clients):
    test_the_example_beside_the_frameworks_own_telemetry = None

    async def ask(self, task, *, stream=False, hooks=1):
        request = {"model": "scripted", "instructions": PROMPT, "tools": [{"type": "function", **FUNCTION}]}
        request |= {"safety_identifier": self.user, "input": [{"role": "user", "content": task}]}
        async with self.client(AsyncOpenAI, hooks) as client:
            while True:
                reply = await client.responses.create(**request, stream=stream)
                if stream:
                    reply = [event async for event in reply][-1].response
                if (call := reply.output[-1]).type != "function_call":
                    return reply.output_text
                result = {"type": "function_call_output", "call_id": call.call_id, "output": execute(call)}
                if self.sees_input_size:
                    request["input"] += [*reply.output, result]
                else:
                    request |= {"previous_response_id": reply.id, "input": [result]}


class TestResponsesKeptOnTheServer(TestResponses):
    sees_input_size = False

    def test_a_request_for_approval_pauses_the_run(self, sink):
        call = {"name": "get_order", "arguments": "{}", "server_label": "shop"}
        asked = {"type": "mcp_approval_request", "id": "mcpr_1", **call}
        made = {"type": "mcp_call", "id": "mcp_1", "output": "Found.", **call}
        self.model.script("chat-1", [Reply(blocks=(asked,)), Reply(ANSWER, blocks=(made,))])
        approval = {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True}
        for given in (TASK, [approval]):
            self.client().responses.create(model="scripted", conversation="chat-1", input=given)
        (events,) = sink.runs().values()
        assert [e.kind for e in events if e.kind in ("pause", "tool", "run_end")] == ["pause", "tool", "run_end"]
        assert {event.conversation for event in events} - {""} == {"chat-1"}
