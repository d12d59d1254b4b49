# ruff: noqa: E402
from tests.support.frameworks import require_framework

require_framework("agent_framework")

import itertools

import pytest
from agent_framework import Agent, AgentSession, Message, tool
from agent_framework.gemini import GeminiChatClient
from agent_framework.openai import OpenAIChatCompletionClient
from google import genai

from examples.scripted_model import OUTPUT_TOKENS, REASONING_TOKENS, Reply
from mastwatch.hooks.agent_framework import Hook
from tests.support.frameworks import (
    ANSWER,
    PROMPT,
    SUBTASK,
    TASK,
    HookContract,
    PauseContract,
    SubagentContract,
    get_order,
    unfinished,
)


class TestAgentFramework(HookContract, PauseContract, SubagentContract):
    example = "watch_agent_framework.py"
    errand = Reply(tool="storeman", args={"task": SUBTASK})
    conversation = "chat-1"

    def loop(self):
        # The framework itself gives up after three failed calls in a row.
        return itertools.repeat(self.lookup("A-1"))

    def build(self, name="clerk", tools=(get_order,), hooks=1):
        client = OpenAIChatCompletionClient(model="scripted", base_url=f"{self.model.url}/v1", api_key="none")
        return Agent(client, PROMPT, name=name, tools=list(tools), middleware=[Hook() for _ in range(hooks)])

    async def ask(self, task, *, stream=False, **options):
        running = self.build(**options).run(task, stream=stream, session=AgentSession(session_id=self.conversation))
        return (await (running.get_final_response() if stream else running)).text

    async def ask_with_storeman(self):
        await self.ask(TASK, tools=[self.build("storeman").as_tool()])

    async def ask_with_approval(self, while_paused):
        agent, session = self.build(tools=[tool(get_order, approval_mode="always_require")]), AgentSession()
        (asked,) = (await agent.run(TASK, session=session)).user_input_requests
        while_paused()
        await agent.run(Message("user", [asked.to_function_approval_response(True)]), session=session)

    async def test_calls_that_are_never_executed_are_failed_calls(self, sink):
        self.model.script(TASK, [Reply(tool="get_order", args={"id": 1}), Reply(tool="get_lost"), Reply(ANSWER)])
        await self.ask(TASK)
        assert [(tool.tool, tool.error) for tool in sink.events("tool")] == [("get_order", True), ("get_lost", True)]

    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    async def test_geminis_thinking_is_part_of_the_output(self, sink, stream):
        gemini = genai.Client(api_key="none", vertexai=False, http_options={"base_url": self.model.url})
        agent = Agent(GeminiChatClient(model="scripted", client=gemini), PROMPT, middleware=[Hook()])
        running = agent.run(TASK, stream=stream)
        await (running.get_final_response() if stream else running)
        (call,) = sink.events("model")
        assert (call.output_tokens, call.reasoning_tokens) == (OUTPUT_TOKENS, REASONING_TOKENS)

    async def test_a_stream_that_is_dropped_early_ends_its_run(self, sink):
        stream = self.build().run(TASK, stream=True)
        await anext(stream)
        await stream.close()
        assert not unfinished(sink.events())
        assert [event.error for event in sink.events("run_end")] == [False]
