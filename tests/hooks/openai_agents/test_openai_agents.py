# ruff: noqa: E402
from tests.support.frameworks import require_framework

require_framework("agents")

import asyncio
import gc

import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    MaxTurnsExceeded,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    RunHooks,
    Runner,
    ShellTool,
    SQLiteSession,
    function_tool,
    set_trace_processors,
)
from agents.run import AgentRunner
from openai import AsyncOpenAI

import mastwatch
from examples.scripted_model import INPUT_TOKENS, Reply
from mastwatch.hooks import openai_agents
from mastwatch.hooks.openai_agents import Hook
from tests.support.frameworks import (
    ANSWER,
    MAX_TURNS,
    NUDGE,
    PROMPT,
    SUBTASK,
    TASK,
    HookContract,
    PauseContract,
    Scripted,
    SubagentContract,
    get_order,
    story,
)


@pytest.fixture(autouse=True)
def _no_upload(request):
    """Remove the processor that sends traces to OpenAI, and keep the one that `watch()` adds."""
    set_trace_processors([])
    request.getfixturevalue("sink")
    openai_agents.attach()


class Agents(HookContract):
    example = "watch_openai_agents.py"
    task_messages = 1
    sees_stop_reason = False
    error_text = "An error occurred while running the tool"
    api = OpenAIResponsesModel
    traced = True
    hooked = True

    def build(self, name="clerk", tools=None, **options):
        model = self.api("scripted", AsyncOpenAI(base_url=f"{self.model.url}/v1", api_key="none"))
        return Agent(
            name,
            instructions=PROMPT,
            model=model,
            tools=[function_tool(get_order)] if tools is None else tools,
            **options,
        )

    def options(self, **config):
        config = RunConfig(tracing_disabled=not self.traced, **config)
        return {"max_turns": MAX_TURNS, "hooks": Hook() if self.hooked else None, "run_config": config}

    async def ask(self, task, *, stream=False, hooks=1, agent=None):
        for _ in range(hooks):
            openai_agents.attach()
        if not stream:
            return (await Runner.run(agent or self.build(), task, **self.options())).final_output
        result = Runner.run_streamed(agent or self.build(), task, **self.options())
        async for _ in result.stream_events():
            pass
        return result.final_output

    async def ask_with_approval(self, while_paused):
        agent = self.build(tools=[function_tool(get_order, needs_approval=True)])
        paused = await Runner.run(agent, TASK, **self.options())
        while_paused()
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        await Runner.run(agent, state, **self.options())

    async def test_a_session_is_a_conversation(self, sink):
        await Runner.run(self.build(), TASK, session=SQLiteSession("chat-1"), **self.options())
        assert {event.conversation for event in sink.events()} - {""} == {"chat-1"}

    async def test_a_handoff(self, sink):
        self.model.script(TASK, [Reply(tool="transfer_to_clerk"), self.lookup("A-1"), Reply(ANSWER)])
        await self.ask(TASK, agent=self.build("planner", [], handoffs=[self.build()]))
        (events,) = sink.runs().values()
        assert story(events) == [
            ("handoff", "planner", "clerk"),
            ("tool", "clerk", "get_order"),
            ("message", "clerk", ANSWER),
        ]
        assert [event.text for event in events if event.role == "user" and event.text] == [TASK]


class TestProcessorAndHook(Agents, PauseContract, SubagentContract):
    errand = Reply(tool="ask_storeman", args={"input": SUBTASK})

    async def ask_with_storeman(self):
        storeman = self.build("storeman").as_tool("ask_storeman", "Knows stock.", hooks=Hook())
        await self.ask(TASK, agent=self.build(tools=[storeman]))

    async def test_an_agent_used_as_a_tool_is_a_handoff_in_the_same_run(self, sink):
        self.model.script(TASK, [self.errand, Reply(ANSWER)])
        self.model.script(SUBTASK, [Reply("Nine left.")])
        await self.ask(TASK, agent=self.build(tools=[self.build("storeman").as_tool("ask_storeman", "Knows stock.")]))
        (events,) = sink.runs().values()
        assert story(events) == [
            ("handoff", "clerk", "storeman"),
            ("message", "storeman", "Nine left."),
            ("tool", "clerk", "ask_storeman"),
            ("message", "clerk", ANSWER),
        ]
        assert [event.text for event in events if event.role == "user" and event.text] == [TASK]
        assert sum(event.input_tokens for event in events) == 3 * INPUT_TOKENS

    async def test_a_run_is_named_after_its_group_and_fails_at_the_turn_limit(self, sink):
        self.model.script(TASK, self.loop())
        with pytest.raises(MaxTurnsExceeded):
            await Runner.run(self.build(), TASK, **{**self.options(group_id="ticket-42"), "max_turns": 2})
        (end,) = sink.events("run_end")
        assert (end.run, end.error) == ("ticket-42", True)


class TestWithoutHook(Agents, PauseContract, SubagentContract):
    hooked = False
    errand = TestProcessorAndHook.errand
    test_the_example_beside_the_frameworks_own_telemetry = None

    async def ask_with_storeman(self):
        await self.ask(TASK, agent=self.build(tools=[self.build("storeman").as_tool("ask_storeman", "Knows stock.")]))

    async def test_the_user_s_own_hooks_are_still_called(self, sink):
        class Own(RunHooks):
            async def on_tool_start(self, context, agent, tool):
                started.append(tool.name)

        started = []
        self.model.script(TASK, self.healthy())
        await Runner.run(self.build(), TASK, hooks=Own())
        assert started == ["get_order"] * 3

    async def test_a_trace_that_leaves_out_content_gives_none(self, sink):
        self.model.script(TASK, self.healthy())
        await Runner.run(self.build(), TASK, **self.options(trace_include_sensitive_data=False))
        assert len(sink.events("tool")) == 3
        assert not [event for event in sink.events() if event.text]

    async def test_a_run_that_bypasses_the_runner_is_stoppable_only_in_a_block(self, sink):
        sink.watch(stoppable=True, guard=True)
        await AgentRunner().run(self.build(), TASK)
        assert {event.stoppable for event in sink.events()} == {False}
        self.model.script(TASK, self.loop())
        with pytest.raises(mastwatch.RunStopped), mastwatch.run("ticket-42"):
            await AgentRunner().run(self.build(), TASK, max_turns=MAX_TURNS)


class TestWithoutHookOnChatCompletions(Agents):
    hooked = False
    api = OpenAIChatCompletionsModel
    test_the_example_beside_the_frameworks_own_telemetry = None
    test_a_loop_pages_while_it_runs = None


class TestHookWithTracingOff(Agents):
    traced = False
    # The SDK raises on an unfinished reply, and only its trace has the tokens.
    test_a_refusal_keeps_its_stop_reason_and_tokens = None
    test_the_example_beside_the_frameworks_own_telemetry = None

    async def test_a_failed_model_call_is_reported_and_still_raises(self, sink):
        """No hook is told of the failure, so the run ends when the SDK lets go of it."""
        self.model.script(TASK, [Reply("the credit is used up", status=400)])
        with pytest.raises(Exception, match="the credit is used up"):
            await self.ask(TASK)
        await asyncio.sleep(0)
        gc.collect()
        assert [event.kind for event in sink.events("model", "run_end")] == ["model", "run_end"]


class Editor:
    def update_file(self, operation):
        raise ValueError("The context does not match.")

    create_file = delete_file = update_file


BUILT_IN = {
    "shell_call": (lambda: ShellTool(executor=lambda _: "make: no rule"), {"action": {"commands": ["make"]}}),
    "apply_patch_call": (
        lambda: ApplyPatchTool(editor=Editor()),
        {"operation": {"type": "update_file", "path": "a.py", "diff": "-a\n+b"}},
    ),
}


class TestBuiltInTools(Scripted):
    @pytest.mark.parametrize("traced", [True, False], ids=["traced", "hooked"])
    @pytest.mark.parametrize("kind", BUILT_IN)
    async def test_a_loop_is_nudged_and_then_stopped(self, sink, kind, traced):
        sink.watch(guard="nudge")
        tool, fields = BUILT_IN[kind]
        items = ({"type": kind, "id": f"item_{n}", "call_id": f"call_{n}", **fields} for n in range(MAX_TURNS))
        self.model.script(TASK, (Reply(blocks=(item,)) for item in items))
        model = OpenAIResponsesModel("scripted", AsyncOpenAI(base_url=f"{self.model.url}/v1", api_key="none"))
        options = {} if traced else {"hooks": Hook(), "run_config": RunConfig(tracing_disabled=True)}
        with pytest.raises(mastwatch.RunStopped):
            await Runner.run(Agent("clerk", model=model, tools=[tool()]), TASK, max_turns=MAX_TURNS, **options)
        assert sum(NUDGE in repr(request["input"][-1]) for request in self.model.requests) == 2
        assert all(event.args for event in sink.events("tool"))
