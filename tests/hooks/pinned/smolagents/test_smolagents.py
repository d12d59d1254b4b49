# ruff: noqa: E402
from tests.support.frameworks import require_framework

require_framework("smolagents")

import asyncio

import pytest
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

import mastwatch
from examples.scripted_model import Reply
from mastwatch.hooks.smolagents import watched
from tests.support import frameworks
from tests.support.frameworks import (
    ANSWER,
    MAX_TURNS,
    NUDGE,
    PROMPT,
    SUBTASK,
    TASK,
    HookContract,
    Scripted,
    SubagentContract,
)


@tool
def get_order(order_id: str) -> str:
    """Look up an order.

    Args:
        order_id: Its id.
    """
    return frameworks.get_order(order_id)


def build(server, kind, name="clerk", **options):
    model = OpenAIModel("scripted", api_base=f"{server.url}/v1", api_key="none")
    options |= {"instructions": PROMPT, "description": "Knows the shop.", "max_steps": MAX_TURNS, "verbosity_level": -1}
    return kind([get_order], model, name=name, **options)


class TestToolCallingAgent(HookContract, SubagentContract):
    example = "watch_smolagents.py"
    errand = Reply(tool="storeman", args={"task": SUBTASK})
    streamed_token_details = (0, 0, 0)

    def answer(self, text):
        return Reply(tool="final_answer", args={"answer": text})

    async def ask(self, task, *, stream=False, hooks=1, **options):
        agent = build(self.model, ToolCallingAgent, stream_outputs=stream, **options)
        for _ in range(hooks):
            watched(agent)
        return await asyncio.to_thread(
            lambda: list(agent.run(task, stream=True))[-1].output if stream else agent.run(task)
        )

    async def ask_with_storeman(self):
        await self.ask(TASK, managed_agents=[build(self.model, ToolCallingAgent, "storeman")])

    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    def test_a_run_that_uses_all_its_steps_has_failed_and_the_next_has_not(self, sink, stream):
        self.model.script(TASK, [self.lookup("A-1"), self.lookup("A-2"), Reply("I ran out."), self.answer(ANSWER)])
        agent = watched(build(self.model, ToolCallingAgent))
        for reset in (True, False):
            answer = agent.run(TASK, stream=stream, max_steps=2, reset=reset)
            assert list(answer) if stream else answer
        ends = [(event.error, event.result) for event in sink.events("run_end")]
        assert ends == [(True, "AgentMaxStepsError: Reached max steps."), (False, None)]

    def test_anything_else_is_refused(self):
        with pytest.raises(TypeError, match="smolagents agent, not str"):
            watched("clerk")


def code(line):
    return Reply(f"<code>\n{line}\n</code>")


class TestCodeAgent(Scripted):
    def test_each_piece_of_code_is_a_call_and_a_managed_agent_joins_the_run(self, sink):
        lines = ["print(get_order('B-7'))", f"storeman(task={SUBTASK!r})", f"final_answer({ANSWER!r})"]
        self.model.script(TASK, map(code, lines))
        self.model.script(SUBTASK, [code("final_answer('Nine left.')")])
        agent = build(self.model, CodeAgent, managed_agents=[build(self.model, CodeAgent, "storeman")])
        assert watched(agent).run(TASK, return_full_result=True).output == ANSWER
        (events,) = sink.runs().values()
        assert [(e.agent, e.to or e.args, e.error) for e in events if e.kind in ("tool", "handoff")] == [
            ("clerk", lines[0], True),
            ("clerk", "storeman", False),
            ("storeman", "final_answer('Nine left.')", False),
            ("clerk", lines[1], False),
            ("clerk", lines[2], False),
        ]
        assert events[-2].text == ANSWER

    def test_a_loop_is_nudged_and_then_stopped(self, sink):
        sink.watch(guard="nudge")
        self.model.script(TASK, [code("print(get_order('B-7'))")] * MAX_TURNS)
        with pytest.raises(mastwatch.RunStopped):
            watched(build(self.model, CodeAgent)).run(TASK)
        assert repr(self.model.requests[-1]).count(NUDGE) == 2

    def test_a_watched_agent_can_still_be_saved(self, sink):
        agent = CodeAgent([], OpenAIModel("scripted", api_base=self.model.url, api_key="none"))
        saved = agent.to_dict()
        assert watched(agent).to_dict() == saved
