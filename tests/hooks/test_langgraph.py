import asyncio
import itertools
import json
import operator
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict

import anyio
import pytest
from pydantic import Field

import mastwatch
from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine
from tests.support.frameworks import NUDGE, PROMPT, findings_of, fresh_service_name, runs_of
from tests.support.programs import eventually, missing

try:
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel, FakeListLLM
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.prompts import PromptTemplate
    from langchain_core.tools import tool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import END, START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from langgraph.types import Command, RetryPolicy, interrupt
except ImportError:
    missing("langgraph is not installed")

from mastwatch.hooks import langgraph as hook

LOOP_ROUNDS = 30
POLICY = {"require": [{"tool": "get_order"}]}


class Scripted(BaseChatModel):
    """Answers with the next of `replies`: text, `(text, tool, args)`, an exception, or a function that gives one."""

    replies: Any
    calls: int = 0
    inputs: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **_):
        self.calls += 1
        self.inputs.append([(message.type, message.text) for message in messages])
        reply = next(self.replies)
        reply = reply() if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        text, *request = [reply] if isinstance(reply, str) else reply
        message = AIMessage(
            text,
            tool_calls=[{"name": request[0], "args": request[1], "id": uuid.uuid4().hex}] if request else [],
            usage_metadata={
                "input_tokens": 100,
                "output_tokens": 10,
                "total_tokens": 110,
                "input_token_details": {"cache_read": 60, "cache_creation": 0, "ephemeral_5m_input_tokens": 10},
                "output_token_details": {"flex_reasoning": 5},
            },
            response_metadata={"stop_reason": "tool_use" if request else "end_turn", "model_name": "scripted-1"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def script(*replies):
    return Scripted(replies=iter(replies))


@tool
def get_order(order_id: str) -> str:
    """Look up an order."""
    if order_id == "A-1009":
        raise PermissionError("403: key may not read orders")
    return f"Order {order_id}: one kettle, delivered."


def transfer_to(target):
    @tool(f"transfer_to_{target}")
    def transfer() -> Command:
        """Hand the conversation over."""
        return Command(goto=target, graph=Command.PARENT)

    return transfer


def with_tool_errors():
    from langchain.agents.middleware import ToolRetryMiddleware

    return [ToolRetryMiddleware(max_retries=0)]


def team(planner, clerk):
    graph = StateGraph(MessagesState)
    graph.add_node("planner", create_agent(planner, [transfer_to("clerk")], name="planner"))
    clerk_tools = [get_order, transfer_to("planner")]
    graph.add_node("clerk", create_agent(clerk, clerk_tools, name="clerk", middleware=with_tool_errors()))
    graph.add_edge(START, "planner")
    return graph.compile()


def healthy_team(order="B-7"):
    planner = script(("Clerk, find the order.", "transfer_to_clerk", {}), "Your kettle was delivered.")
    clerk = script(("", "get_order", {"order_id": order}), ("It has arrived.", "transfer_to_planner", {}))
    return team(planner, clerk)


def looping_team(last_words="I give up."):
    """Return the graph and the clerk's model. The loop is long, but it does end."""
    planner = script(*[("Fetch order A-1009.", "transfer_to_clerk", {})] * LOOP_ROUNDS, last_words)
    turn = [("", "get_order", {"order_id": "A-1009"}), ("I could not read it.", "transfer_to_planner", {})]
    clerk = script(*turn * LOOP_ROUNDS)
    return team(planner, clerk), clerk


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    def call(graph, name="ticket"):
        arguments = {"messages": [("user", "Where is my order?")]}, {"configurable": {"thread_id": name}}
        return graph.invoke(*arguments) if request.param == "sync" else asyncio.run(graph.ainvoke(*arguments))

    return call


@pytest.fixture(autouse=True)
def _nothing_is_left_behind():
    yield
    assert len(hook._spans) == 0


def steps(events):
    return [(e.kind, e.agent, e.tool or e.to or e.text) for e in events if e.kind in ("message", "tool", "handoff")]


def test_a_healthy_run_is_reported_step_by_step(sink, invoke):
    invoke(healthy_team())
    (events,) = sink.runs().values()
    assert steps(events) == [
        ("message", "planner", "Clerk, find the order."),
        ("handoff", "planner", "clerk"),
        ("tool", "clerk", "get_order"),
        ("message", "clerk", "It has arrived."),
        ("handoff", "clerk", "planner"),
        ("message", "planner", "Your kettle was delivered."),
    ]
    assert (events[0].kind, events[0].run, events[0].text) == ("run_start", "ticket", "Where is my order?")
    assert events[-1].kind == "run_end"
    assert not any(event.error for event in events)
    (call,) = sink.events("tool")
    assert (json.loads(call.args), call.result) == ({"order_id": "B-7"}, "Order B-7: one kettle, delivered.")
    models = sink.events("model")
    assert [(e.model, e.input_tokens, e.output_tokens) for e in models] == [("scripted-1", 100, 10)] * 4
    assert (models[0].input_size, models[-1].stop_reason) == (len("Where is my order?"), "end_turn")
    ended = sink.events("tool", "model", "handoff")
    assert [e.call_id for e in sink.events("call_start")] == [e.call_id for e in ended]


def alerts_for(service, name):
    return [alert["status"] for alert in service.webhook.alerts() if name in json.dumps(alert)]


def run_called(service, name):
    return next((run for run in service.runs() if name in run.values()), {})


def test_a_loop_pages_before_it_ends_and_again_under_the_same_name(service, invoke):
    name = f"loop-{uuid.uuid4().hex}"
    for earlier in ([], ["firing", "resolved"]):

        def give_up_once_paged(expected=(*earlier, "firing")):
            eventually(lambda: alerts_for(service, name) == list(expected))
            return "I give up."

        invoke(looping_team(give_up_once_paged)[0], name)
        eventually(lambda before=earlier: alerts_for(service, name) == [*before, "firing", "resolved"])
    pages = [page for page in service.pages() if page["run"] == name]
    assert len({page["run_id"] for page in pages}) == len(pages) == 2
    assert all(page["mode"] in ("1.3", "1.5") for page in pages)


def test_a_healthy_run_is_quiet_and_counted_exactly(service, invoke):
    name = f"healthy-{uuid.uuid4().hex}"
    invoke(healthy_team(), name)
    eventually(lambda: run_called(service, name).get("state") == "ended")
    run = run_called(service, name)
    assert (run["tool_calls"], run["input_tokens"], run["output_tokens"]) == (1, 400, 40)
    assert not [finding for finding in service.findings() if finding["run"] == name]
    assert not alerts_for(service, name)


def test_an_operator_stops_a_run(service, invoke):
    mastwatch.watch(service.url, stoppable=True)
    name = f"stopped-{uuid.uuid4().hex}"

    def ask_for_a_stop():
        run = mastwatch.current_run()
        eventually(lambda: run_called(service, name))
        service.http.post(f"/api/v1/runs/{run.id}/stop").raise_for_status()
        eventually(lambda: must_stop(run))
        return ("Over to you.", "transfer_to_clerk", {})

    clerk = script("Never said.")
    with pytest.raises(mastwatch.RunStopped, match="operator"):
        invoke(team(script(ask_for_a_stop), clerk), name)
    assert clerk.calls == 0


def must_stop(run):
    try:
        run.check()
    except mastwatch.RunStopped:
        return True
    return False


def test_the_guard_ends_a_loop_with_no_service(invoke):
    mastwatch.watch(send=False, guard=True)
    graph, clerk = looping_team()
    with pytest.raises(mastwatch.RunStopped) as stopped:
        invoke(graph)
    assert (stopped.value.finding.severity, stopped.value.finding.run) == ("page", "ticket")
    assert clerk.calls < LOOP_ROUNDS
    assert invoke(healthy_team())["messages"][-1].text == "Your kettle was delivered."


def test_a_stop_is_not_retried_and_leaves_no_tool_request_unanswered(sink):
    sink.watch(guard=True)
    model = Scripted(replies=itertools.repeat(("", "get_order", {"order_id": "A-1009"}), 100))
    graph = hand_written(model, ToolNode([get_order], handle_tool_errors=True), InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    with pytest.raises(mastwatch.RunStopped):
        graph.invoke({"messages": [("user", "Go.")]}, config)
    assert isinstance(graph.get_state(config).values["messages"][-1], ToolMessage)
    calls = sink.events("tool")
    assert len(calls) == model.calls
    assert {(e.agent, e.error) for e in calls} == {("clerk", True)}
    assert "403" in calls[0].result
    assert sink.events("run_end")[0].result.startswith("RunStopped")


def test_a_stop_holds_though_middleware_swallows_it(sink, invoke):
    from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware

    sink.watch(guard=True)
    model, spare = script(*[("", "get_order", {"order_id": "B-7"})] * LOOP_ROUNDS), script("Never said.")
    forgiving = [ModelRetryMiddleware(initial_delay=0, retry_on=(Exception,)), ModelFallbackMiddleware(spare)]
    with suppress(mastwatch.RunStopped):
        invoke(create_agent(model, [get_order], middleware=forgiving))
    assert (model.calls < LOOP_ROUNDS, spare.calls) == (True, 0)
    assert [event.stopped_by for event in sink.events("run_end")] == ["guard"]


def hand_written(model, tools, checkpointer=None, **options):
    graph = StateGraph(MessagesState)
    graph.add_node("clerk", lambda state: {"messages": model.invoke(state["messages"])}, retry_policy=RetryPolicy())
    graph.add_node("tools", tools)
    graph.add_edge(START, "clerk")
    graph.add_conditional_edges("clerk", tools_condition)
    graph.add_edge("tools", "clerk")
    return graph.compile(checkpointer, **options)


def answering(function):
    def node(state):
        (request,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(function(request["args"]), tool_call_id=request["id"])]}

    return node


@mastwatch.tool(name="get_order")
def decorated(order_id):
    """Look up an order."""
    return "Found."


@pytest.mark.parametrize(
    "tools",
    [
        answering(lambda args: "Found."),
        answering(get_order.invoke),
        answering(lambda args: decorated(**args)),
        ToolNode([tool("get_order")(decorated)]),
        ToolNode([transfer_to("nobody")]),
    ],
    ids=["plain function", "tool without its call id", "decorated", "decorated tool", "unknown tool"],
)
def test_a_tool_call_is_reported_once_however_it_is_made(sink, invoke, tools):
    invoke(hand_written(script(("", "get_order", {"order_id": "B-7"}), "Done."), tools))
    assert [(e.agent, e.tool, e.args) for e in sink.events("tool")] == [("clerk", "get_order", '{"order_id":"B-7"}')]


def test_concurrent_runs_stay_apart(sink):
    orders = [f"B-{number}" for number in range(6)]

    def arguments(order):
        return {"messages": [("user", order)]}, {"configurable": {"thread_id": "same"}}

    async def together():
        await asyncio.gather(*(healthy_team(order).ainvoke(*arguments(order)) for order in orders[:3]))

    asyncio.run(together())
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda order: healthy_team(order).invoke(*arguments(order)), orders[3:]))
    runs = sink.runs().values()
    assert sorted((run[0].text, *(e.args for e in run if e.kind == "tool")) for run in runs) == [
        (order, f'{{"order_id":"{order}"}}') for order in orders
    ]
    assert [Counter(e.kind for e in run)["model"] for run in runs] == [4] * 6


def test_invocations_inside_a_run_join_it(sink):
    with mastwatch.run("chat") as run:
        draft = script("A draft.").invoke("Write something.")
        script("Too short.").invoke(draft.text)
        FakeListLLM(responses=["Fine."]).invoke("Try again.")
    assert list(sink.runs()) == [run.id]
    assert [(e.role, e.text) for e in sink.events("message")] == [
        ("user", "Write something."),
        ("assistant", "A draft."),
        ("assistant", "Too short."),
        ("user", "Try again."),
        ("assistant", "Fine."),
    ]


def test_a_run_opened_inside_a_node_takes_the_calls_inside_it(sink, invoke):
    def node(state):
        with mastwatch.run("inner"):
            return {"messages": script("Hello.").invoke(state["messages"])}

    invoke(StateGraph(MessagesState).add_node("greeter", node).add_edge(START, "greeter").compile())
    assert [(e.run, e.agent) for e in sink.events("message")] == [("inner", "greeter")]


def test_a_supervisors_command_is_a_handoff_and_a_plain_node_can_speak(sink, invoke):
    def supervisor(state):
        script("").invoke(state["messages"])
        return Command(goto="writer")

    graph = StateGraph(MessagesState).add_node(supervisor).add_edge(START, "supervisor")
    graph.add_node("writer", lambda state: {"messages": script("A draft.").invoke(state["messages"])})
    graph.add_node("relay", lambda state: state).add_node("critic", lambda _: {"messages": [HumanMessage("Again.")]})
    invoke(graph.add_edge("writer", "relay").add_edge("relay", "critic").compile())
    assert steps(sink.events()) == [
        ("handoff", "supervisor", "writer"),
        ("message", "writer", "A draft."),
        ("message", "critic", "Again."),
    ]


def test_a_failing_model_fails_the_call_and_the_run(sink, invoke):
    with pytest.raises(ValueError, match="overloaded"):
        invoke(team(script(ValueError("overloaded")), script()))
    assert [(e.error, e.result) for e in sink.events("model", "run_end")] == [(True, "ValueError: overloaded")] * 2


@tool
def refund(order_id: str) -> str:
    """Refund an order, if a person agrees."""
    return "Refunded." if interrupt("May I refund it?") else "Refused."


def refunding(breakpoint):
    """Return a graph that waits for a person before it looks up an order, and the input that resumes it."""
    order = {"order_id": "B-7"}
    model = script(*[("", "refund", order)] * (not breakpoint), ("", "get_order", order), "Done.")
    options = {"interrupt_before": ["tools"]} if breakpoint else {}
    graph = hand_written(model, ToolNode([refund, get_order]), InMemorySaver(), **options)
    return graph, None if breakpoint else Command(resume=True)


@pytest.mark.parametrize("breakpoint", [False, True], ids=["interrupt", "breakpoint"])
def test_an_interrupt_and_its_resume_are_one_run(sink, invoke, breakpoint):
    graph, answer = refunding(breakpoint)
    invoke(graph)
    assert [(e.kind, e.text) for e in sink.events("pause", "run_end")] == [
        ("pause", None if breakpoint else "May I refund it?")
    ]
    graph.invoke(answer, {"configurable": {"thread_id": "ticket"}})
    (events,) = sink.runs().values()
    assert {(e.agent, e.error) for e in events if e.kind == "tool"} == {("clerk", False)}
    assert (events[-2].text, events[-1].kind) == ("Done.", "run_end")


@pytest.mark.parametrize("resumed", [False, True], ids=["required step left out", "resumed"])
def test_an_interrupted_run_raises_nothing_though_a_step_is_required(sink, invoke, resumed):
    graph, answer = refunding(breakpoint=False)
    if resumed:
        invoke(graph)
        graph.invoke(answer, {"configurable": {"thread_id": "ticket"}})
    else:
        invoke(hand_written(script("Done."), ToolNode([get_order])))
    engine = Engine(DetectionConfig.model_validate(POLICY))
    findings = [finding for event in sink.events() for finding in engine.feed(event)]
    assert len(findings) == (0 if resumed else 1)


def test_an_interrupt_that_cannot_be_resumed_ends_the_run(sink):
    hand_written(script(("", "refund", {"order_id": "B-7"})), ToolNode([refund])).invoke({"messages": []})
    assert [(e.kind, e.error) for e in sink.events("tool", "pause", "run_end")] == [("tool", False), ("run_end", False)]


def stuck_clerk(replies):
    model = Scripted(replies=replies)
    return create_agent(model, [get_order], name="clerk", system_prompt=PROMPT, middleware=with_tool_errors()), model


def test_the_thread_user_instructions_and_token_details_are_reported(sink):
    agent, _ = stuck_clerk(iter([("", "get_order", {"order_id": "B-7"}), "Done."]))
    agent.invoke(
        {"messages": ["Go."]}, {"configurable": {"thread_id": "chat-1"}, "metadata": {"user_id": "customer-7"}}
    )
    assert {(e.conversation, e.user) for e in sink.events()} - {("", "")} == {("chat-1", "customer-7")}
    (instructions,) = sink.events("instructions")
    assert (instructions.agent, instructions.text) == ("clerk", PROMPT)
    assert json.loads(instructions.args) == [{"name": "get_order", "description": "Look up an order."}]
    assert {(e.cache_read_tokens, e.cache_write_tokens, e.reasoning_tokens) for e in sink.events("model")} == {
        (60, 10, 5)
    }


def test_a_model_that_heeds_a_nudge_finishes_and_pages_nobody(service, invoke):
    def replies():
        while NUDGE not in model.inputs[-1][-1][1]:
            yield "", "get_order", {"order_id": "A-1009"}
        yield from [("", "get_order", {"order_id": "B-7"}), "Done."]

    name = fresh_service_name(service, guard="nudge")
    agent, model = stuck_clerk(replies())
    state = invoke(agent)
    assert state["messages"][-1].text == "Done."
    assert NUDGE not in repr(state)
    eventually(lambda: [run for run in runs_of(service, name) if run["state"] == "ended"])
    assert {finding["severity"] for finding in findings_of(service, name)} == {"warning"}


def test_a_model_that_ignores_two_nudges_is_stopped(sink, invoke):
    sink.watch(guard="nudge")
    agent, model = stuck_clerk(itertools.repeat(("", "get_order", {"order_id": "A-1009"}), LOOP_ROUNDS))
    with pytest.raises(mastwatch.RunStopped):
        invoke(agent)
    assert [kind for kind, text in model.inputs[-1] if NUDGE in text] == ["tool", "tool"]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(model.inputs))
    assert not [event for event in sink.events("tool", "message") if NUDGE in repr(event)]


async def test_a_cancelled_run_ends_with_no_call_left_open(sink):
    started = threading.Event()

    @tool
    async def wait() -> str:
        """Wait for ever."""
        started.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(hand_written(script(("", "wait", {})), ToolNode([wait])).ainvoke({"messages": []}))
    await asyncio.to_thread(started.wait, 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [(e.kind, e.error) for e in sink.events("tool", "run_end")] == [("tool", False), ("run_end", False)]


def test_a_stream_that_is_dropped_ends_its_run(sink):
    stream = healthy_team().stream({"messages": [("user", "Go.")]})
    next(stream)
    stream.close()
    assert [event.error for event in sink.events("run_end")] == [False]


def test_work_with_no_agent_in_it_is_not_a_run(sink):
    class Sum(TypedDict):
        total: Annotated[int, operator.add]

    PromptTemplate.from_template("{x}").invoke({"x": 1})
    graph = StateGraph(Sum).add_node("add", lambda _: {"total": 1}).add_edge(START, "add").add_edge("add", END)
    assert graph.compile().invoke({"total": 1}) == {"total": 2}
    assert sink.events() == []


def states_of(events):
    engine = Engine(DetectionConfig())
    for event in events:
        engine.feed(event)
    return [run.record.state for run in engine.runs.values()]


@pytest.mark.parametrize("in_blocks", [False, True])
def test_a_paused_run_that_is_resumed_has_ended_even_if_it_takes_no_further_step(sink, in_blocks):
    def think(state):
        return {"messages": [script("Here is the plan.").invoke("Plan.")]}

    def approve(state):
        interrupt("May I?")

    graph = StateGraph(MessagesState).add_sequence([think, approve]).add_edge(START, "think")
    graph, config = graph.compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": uuid.uuid4().hex}}
    for given, state in (({"messages": []}, "paused"), (Command(resume="yes"), "ended")):
        with mastwatch.run("request") if in_blocks else nullcontext():
            graph.invoke(given, config)
        assert set(states_of(sink.events())) == {state}


@pytest.mark.parametrize("in_block", [False, True])
@pytest.mark.parametrize("guard", [False, True])
async def test_sub_agents_that_outlive_a_dropped_stream_stay_in_their_run(sink, in_block, guard):
    sink.watch(guard=guard)
    disconnected, graph, models = threading.Event(), StateGraph(MessagesState), []

    def replies():
        request.cancel_soon()
        disconnected.wait(30)
        yield from [("", "get_order", {"order_id": "A-1009"})] * LOOP_ROUNDS
        yield "Done."

    for name in ("north", "south"):
        models.append(Scripted(replies=replies()))
        agent = create_agent(models[-1], [get_order], name=name, middleware=with_tool_errors())
        graph.add_node(name, agent).add_edge(START, name)

    # Starlette cancels a streaming response in this way, which also cancels LangGraph's own clean-up.
    loop = asyncio.get_running_loop()
    with anyio.CancelScope() as scope, mastwatch.run("request") if in_block else nullcontext():
        request = SimpleNamespace(cancel_soon=lambda: loop.call_soon_threadsafe(scope.cancel))
        async for _ in graph.compile().astream({"messages": ["Go."]}, subgraphs=True):
            pass
    disconnected.set()
    await asyncio.to_thread(eventually, lambda: len(hook._spans) == 0)

    (events,) = sink.runs().values()
    engine = Engine(DetectionConfig())
    pages = [finding for event in events for finding in engine.feed(event) if finding.severity == "page"]
    assert [page.muted for page in pages] == [None]
    assert (sum(model.calls for model in models) < LOOP_ROUNDS) == guard
    assert (states_of(events), events[-1].stopped_by) == (["ended"], "guard" if guard else None)
    assert len({event.id for event in events}) == len(events)
