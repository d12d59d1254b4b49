import asyncio
import gzip
import itertools
import json
import uuid

import anthropic
import httpx2
import pytest

import mastwatch
from examples.scripted_model import OUTPUT_TOKENS, Reply
from mastwatch.hooks.anthropic import Hook
from tests.support.frameworks import ANSWER, NUDGE, PROMPT, TASK, HookContract, get_order, story, unfinished

REQUEST = {"model": "scripted", "max_tokens": 100, "system": PROMPT, "metadata": {"user_id": "customer-7"}}
TOOLS = [{"name": "get_order", "input_schema": {"type": "object"}}]
ASKING = {**REQUEST, "messages": [{"role": "user", "content": TASK}]}


def answer(block):
    result = {"type": "tool_result", "tool_use_id": block.id}
    try:
        return {**result, "content": get_order(**block.input)}
    except PermissionError as error:
        return {**result, "content": str(error), "is_error": True}


def paused_search():
    """A reply in which the server has searched the web in vain, and hands the turn back unfinished."""
    call_id = f"srvtoolu_{uuid.uuid4().hex}"
    page = {"type": "web_search_result", "url": "https://example.com", "title": "Lost", "encrypted_content": call_id}
    call = {"type": "server_tool_use", "id": call_id, "name": "web_search", "input": {"query": "order B-7"}}
    result = {"type": "web_search_tool_result", "tool_use_id": call_id, "content": [page]}
    return Reply(blocks=(call, result), stop_reason="pause_turn")


class Clients(HookContract):
    example = "watch_anthropic.py"
    user = "customer-7"

    def client(self, kind=anthropic.Anthropic, hooks=1, agent="clerk", **options):
        return kind(base_url=self.model.url, api_key="none", middleware=[Hook(agent) for _ in range(hooks)], **options)

    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    async def test_a_turn_that_the_server_paused_goes_on_in_the_same_run(self, sink, stream):
        self.model.script(TASK, [self.lookup("A-1"), paused_search(), self.lookup("A-2"), Reply(ANSWER)])
        await self.ask(TASK, stream=stream)
        (events,) = sink.runs().values()
        assert [step[2] for step in story(events)] == ["get_order", "web_search", "get_order", ANSWER]

    @pytest.mark.parametrize("guard", [True, "nudge"])
    async def test_a_loop_of_paused_turns_is_stopped(self, sink, guard):
        sink.watch(guard=guard)
        self.model.script(TASK, (paused_search() for _ in range(30)))
        with pytest.raises(mastwatch.RunStopped):
            await self.ask(TASK)


class TestAsyncToolRunner(Clients):
    # The runner keeps the history on the server.
    sees_input_size = False
    test_the_example_beside_the_frameworks_own_telemetry = None

    async def ask(self, task, *, stream=False, hooks=1):
        @anthropic.beta_async_tool(name="get_order")
        async def look_up(order_id: str) -> str:
            """Look up an order."""
            return get_order(order_id)

        async with self.client(anthropic.AsyncAnthropic, hooks) as client:
            messages = [{"role": "user", "content": task}]
            runner = client.beta.messages.tool_runner(**REQUEST, messages=messages, tools=[look_up], stream=stream)
            return (await runner.until_done()).content[0].text


class TestHandWrittenLoop(Clients):
    async def ask(self, task, **options):
        return await asyncio.to_thread(self.converse, task, **options)

    def converse(self, task, *, stream=False, hooks=1):
        messages = [{"role": "user", "content": task}]
        with self.client(hooks=hooks) as client:
            while True:
                if stream:
                    with client.messages.stream(**REQUEST, tools=TOOLS, messages=messages) as streamed:
                        reply = streamed.get_final_message()
                else:
                    reply = client.messages.create(**REQUEST, tools=TOOLS, messages=messages)
                if reply.stop_reason == "pause_turn":
                    messages.append({"role": "assistant", "content": reply.content})
                    continue
                if reply.stop_reason != "tool_use":
                    return reply.content[0].text
                results = [answer(block) for block in reply.content if block.type == "tool_use"]
                messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]

    def test_a_retry_is_a_failed_call_in_the_same_run_and_repeats_nothing(self, sink):
        busy = Reply("overloaded", status=529)
        self.model.script(TASK, [busy, self.lookup("A-1"), busy, Reply(ANSWER)])
        assert self.converse(TASK) == ANSWER
        (events,) = sink.runs().values()
        assert [(event.error, event.stop_reason) for event in events if event.kind == "model"] == [
            (True, None),
            (False, "tool_use"),
            (True, None),
            (False, "end_turn"),
        ]
        assert story(events) == [("tool", "clerk", "get_order"), ("message", "clerk", ANSWER)]

    def test_two_agents_that_only_talk_are_stopped_inside_a_run(self, sink):
        sink.watch(guard=True)
        lines = {"writer": "Please review my draft of the refund notice.", "editor": "Send me the draft to review."}
        self.model.script("draft", [Reply(line) for line in lines.values()] * 30)
        clients = [self.client(agent=agent) for agent in lines]

        def talk(said):
            with mastwatch.run("review"):
                for client in clients * 30:
                    said = client.messages.create(**REQUEST, messages=[{"role": "user", "content": said}])
                    said = said.content[0].text

        with pytest.raises(mastwatch.RunStopped):
            talk("Agree on a draft.")
        assert [event.text for event in sink.events("message") if event.role == "user"] == ["Agree on a draft."]

    def test_a_forced_tool_is_structured_output(self, sink):
        self.model.script(TASK, [Reply(tool="classify", args={"topic": "delivery"})])
        self.client().messages.create(**ASKING, tool_choice={"type": "tool", "name": "classify"})
        events = sink.events()
        assert story(events) == [("message", "clerk", '{"topic":"delivery"}')]
        assert events[-1].kind == "run_end"

    def test_a_stream_that_is_dropped_early_leaves_no_call_open(self, sink):
        self.model.script(TASK, [Reply(ANSWER)])
        self.client().messages.create(**ASKING, stream=True).close()
        events = sink.events()
        assert not unfinished(events)
        assert events[-1].kind == "run_end"

    def test_a_compressed_stream_is_read(self, sink):
        self.model.script(TASK, [Reply(ANSWER)])
        plain = httpx2.post(f"{self.model.url}/v1/messages", json={**ASKING, "stream": True}, trust_env=False).content
        headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
        transport = httpx2.MockTransport(
            lambda _: httpx2.Response(200, headers=headers, content=iter([gzip.compress(plain)]))
        )
        with self.client(http_client=httpx2.Client(transport=transport)).messages.stream(**ASKING) as stream:
            assert stream.get_final_text() == ANSWER
        model, message = sink.events("model", "message")
        assert (model.output_tokens, message.text) == (OUTPUT_TOKENS, ANSWER)

    def test_a_result_for_a_call_from_another_process_is_reported(self, sink):
        call = {"type": "tool_use", "id": "toolu_1", "name": "get_order", "input": {"order_id": "A-1"}}
        result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "shipped"}
        history = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        self.client().messages.create(**REQUEST, messages=[*ASKING["messages"], *history])
        (tool,) = sink.events("tool")
        assert (json.loads(tool.args), tool.result) == (call["input"], "shipped")

    def test_other_requests_are_left_alone(self, sink):
        with pytest.raises(anthropic.NotFoundError):
            self.client().messages.count_tokens(model="scripted", messages=ASKING["messages"])
        assert sink.events() == []

    def test_a_nudge_survives_a_retry(self, sink):
        sink.watch(guard="nudge")
        looping = itertools.takewhile(lambda _: not self.nudges_in_view(), self.loop())
        self.model.script(TASK, itertools.chain(looping, [Reply("overloaded", status=529), Reply(ANSWER)]))
        self.converse(TASK)
        refused, repeated = self.model.requests[-2:]
        assert refused == repeated
        assert NUDGE in repeated["messages"][-1]["content"][-1]["content"]
