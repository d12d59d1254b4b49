import asyncio
import contextvars
import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mastwatch
from mastwatch.hooks._recording import current_run
from mastwatch.hooks._safety import faults
from mastwatch.hooks._safety.table import CappedTable


def test_every_kind_of_event_arrives_with_its_fields(sink):
    sink.watch(service="support", release="1.4")
    with mastwatch.run("ticket-42", task="Refund A-1009.") as run:
        run.message("customer", "Hello", role="user")
        with run.model("planner", "scripted", input_size=120) as reply:
            reply.text, reply.input_tokens, reply.output_tokens, reply.stop_reason = "On it.", 30, 4, "end_turn"
        run.message("planner", "Fetch it.", to="clerk")
        run.handoff("planner", "clerk", "needs the order")
        run.tool("clerk", "get_order", args={"b": 1, "a": 2}, result="403", error=True)
    start, hello, opened, model, said, asked, handoff, tool, end = events = sink.events()
    assert {(event.run, event.service, event.release) for event in events} == {("ticket-42", "support", "1.4")}
    assert list(sink.runs()) == [run.id]
    assert (start.kind, start.text) == ("run_start", "Refund A-1009.")
    assert (hello.role, hello.text) == ("user", "Hello")
    assert (opened.kind, opened.call_id) == ("call_start", model.call_id)
    assert (model.model, model.input_tokens, model.output_tokens) == ("scripted", 30, 4)
    assert (model.input_size, model.stop_reason) == (120, "end_turn")
    assert (said.agent, said.text, asked.to) == ("planner", "On it.", "clerk")
    assert (handoff.kind, handoff.to, handoff.text) == ("handoff", "clerk", "needs the order")
    assert (tool.tool, tool.args, tool.result, tool.error) == ("get_order", '{"a":2,"b":1}', "403", True)
    assert (end.kind, end.error) == ("run_end", False)
    assert not any(event.stoppable for event in events)


def test_a_run_says_whose_it_is_and_what_its_calls_cost(sink):
    with mastwatch.run("r", conversation="thread-1", user=7, tags={"plan": "pro"}) as run:
        with run.model("planner") as reply:
            reply.cache_read_tokens, reply.cache_write_tokens, reply.reasoning_tokens = 20, 5, 3
        with mastwatch.run("inner", tags="errand"):
            pass
    assert [(e.run, e.conversation, e.user, e.tags) for e in sink.events("run_start", "run_end")] == [
        ("r", "thread-1", "7", ("plan=pro",)),
        *[("inner", "", "7", ("plan=pro", "errand"))] * 2,
        ("r", "thread-1", "7", ("plan=pro",)),
    ]
    assert [(e.cache_read_tokens, e.cache_write_tokens, e.reasoning_tokens) for e in sink.events("model")] == [
        (20, 5, 3)
    ]


def test_instructions_are_sent_once_for_each_agent_and_change_and_redacted(sink):
    sink.watch(redact=["ACME-[0-9]+"])
    with mastwatch.run("r") as run:
        for agent, prompt in [("a", "Use ACME-123."), ("b", "Check."), ("a", "Use ACME-123."), ("a", "Be brief.")]:
            run.instructions(agent, prompt, [{"name": "search"}])
    events = sink.events("instructions")
    assert [(e.agent, e.text[:14]) for e in events] == [("a", "Use [redacted:"), ("b", "Check."), ("a", "Be brief.")]
    assert json.loads(events[0].args) == [{"name": "search"}]


@pytest.mark.parametrize("fingerprint_only", [False, True])
def test_a_tool_that_passes_control_on_is_a_handoff(sink, fingerprint_only):
    sink.watch(fingerprint_only=fingerprint_only)
    with mastwatch.run("r") as run:
        run.tool("triage", "transfer_to_billing", {}, "Done.")
        run.tool("billing", "transfer_to_savings", {"amount": 5}, "Done.")
    assert [(e.kind, e.to) for e in sink.events("tool", "handoff")] == [("handoff", "billing"), ("tool", None)]


def test_a_paused_run_goes_on_as_the_same_run(sink):
    with mastwatch.run("r") as run:
        run.pause("needs approval")
        run.message("customer", "Approved.", role="user")
    assert [[e.kind for e in events] for events in sink.runs().values()] == [
        ["run_start", "pause", "message", "run_end"]
    ]


def test_the_hosts_exception_is_recorded_and_passes_unchanged(sink):
    error = KeyError("gone")
    with pytest.raises(KeyError) as raised, mastwatch.run("r") as run, run.model("planner"):
        raise error
    assert raised.value is error
    assert [(e.error, e.result) for e in sink.events("model", "run_end")] == [(True, "KeyError: 'gone'")] * 2


def test_a_value_changed_after_the_call_is_reported_as_it_was(sink):
    args, result = {"page": 1}, ["a"]
    with mastwatch.run("r") as run:
        run.tool("clerk", "list", args, result)
        args["page"] = 2
        result.append("b")
    assert [(e.args, e.result) for e in sink.events("tool")] == [('{"page":1}', '["a"]')]


class Unprintable:
    def __str__(self):
        raise OSError


class Text(str):
    pass


circular = []
circular.append(circular)
odd_values = st.sampled_from([Unprintable(), circular, Text("x"), "\ud800\0", b"\xff", {1: {2}}, 2**80, float("nan")])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(odd_values | st.text(st.characters()), st.text(st.characters()) | st.integers() | st.none())
def test_no_value_costs_an_event(sink, value, name):
    sink.bodies.clear()
    with mastwatch.run(name, value) as run:
        run.message(name, value, to=name)
        run.tool(name, name, value, value)
    assert [len(events) for events in sink.runs().values()] == [4]
    assert list(sink.runs()) == [run.id]


def test_threads_share_a_run_and_keep_their_own_apart(sink):
    @mastwatch.tool(agent="clerk")
    def look(number):
        return number

    def own_run(number):
        with mastwatch.run("same-name"):
            for _ in range(50):
                look(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(own_run, range(8)))
        with mastwatch.run("shared") as shared:
            list(pool.map(lambda n: shared.tool("clerk", "look", n), range(200)))
            pool.submit(contextvars.copy_context().run, look, 0).result()
    runs = sink.runs("tool")
    assert len(runs.pop(shared.id)) == 201
    assert sorted([e.result for e in events] for events in runs.values()) == [[str(n)] * 50 for n in range(8)]


async def test_interleaved_tasks_keep_their_runs_apart(sink):
    @mastwatch.tool
    async def look(name):
        await asyncio.sleep(0)
        return name

    async def pipeline(name):
        async with mastwatch.run(name):
            await asyncio.gather(look(name), look(name))

    await asyncio.gather(pipeline("a"), pipeline("b"))
    assert sorted((e.run, e.result) for e in sink.events("tool")) == [("a", "a")] * 2 + [("b", "b")] * 2


async def test_cancellation_gets_through_and_is_no_failure(sink):
    @mastwatch.tool
    async def wait():
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0), mastwatch.run("r"):
            await wait()
    assert [e.error for e in sink.events("tool", "run_end")] == [False, False]


def test_the_decorator_keeps_the_function_as_it_was(sink):
    class Shop:
        @mastwatch.tool(name="order")
        def get_order(self, order_id: str, full: bool = False):
            """Look one up."""
            if full:
                raise PermissionError("403")

    assert list(inspect.signature(Shop().get_order).parameters) == ["order_id", "full"]
    assert Shop.get_order.__doc__ == "Look one up."
    assert Shop().get_order("outside any run") is None
    with mastwatch.run("r") as run:
        run.message("clerk", "Looking.")
        Shop().get_order("A-1")
        with pytest.raises(PermissionError):
            Shop().get_order(order_id="A-1", full=True)
    assert [(e.agent, e.tool, json.loads(e.args), e.result, e.error) for e in sink.events("tool")] == [
        ("clerk", "order", {"order_id": "A-1"}, "null", False),
        ("clerk", "order", {"order_id": "A-1", "full": True}, "PermissionError: 403", True),
    ]
    assert [e.call_id for e in sink.events("call_start")] == [e.call_id for e in sink.events("tool")]


def test_a_generator_is_refused_when_it_is_decorated():
    with pytest.raises(TypeError, match="generator"):
        mastwatch.tool(lambda: (yield))


def test_a_nested_run_is_its_own_and_the_outer_one_carries_on(sink):
    assert mastwatch.current_run() is None
    with mastwatch.run("outer") as outer:
        with mastwatch.run("inner") as inner:
            assert mastwatch.current_run().id == inner.id != outer.id
        assert mastwatch.current_run().id == outer.id
    assert [event.run for event in sink.events("run_end")] == ["inner", "outer"]


def test_without_watch_the_pipeline_runs_and_is_told_once(caplog):
    for _ in range(2):
        with mastwatch.run("r") as run:
            run.message("planner", "Hello")
    assert mastwatch.flush()
    assert caplog.text.count("has not been called") == 1


def test_the_shield_notes_a_fault_without_its_text(sink, caplog, monkeypatch):
    def broken():
        raise ValueError("an agent's words")

    monkeypatch.setattr(current_run, "finders", [broken])
    for _ in range(2):
        with mastwatch.run("r"):
            pass
    assert len(sink.events("run_end")) == 2
    assert len(caplog.records) == 1
    assert "words" not in caplog.text
    assert mastwatch.stats()["faults"][0].startswith("ValueError at")
    faults.swallowed.clear()


def test_a_full_table_forgets_its_oldest_entries_and_counts_them():
    table, before = CappedTable(3), mastwatch.stats()["forgotten"]
    for key in range(1000):
        table[key] = key
    assert table.values() == [997, 998, 999]
    assert mastwatch.stats()["forgotten"] - before == 997


@pytest.mark.parametrize(
    ("variables", "named", "service"),
    [
        ({"OTEL_SERVICE_NAME": "billing"}, None, "billing"),
        ({"OTEL_SERVICE_NAME": "billing"}, "mine", "mine"),
        ({"OTEL_SERVICE_NAME": "billing", "MASTWATCH_SERVICE": "shop"}, None, "shop"),
        ({"OTEL_SERVICE_NAME": " ", "OTEL_RESOURCE_ATTRIBUTES": "team=a, service.name=help%20desk"}, None, "help desk"),
        ({}, None, "default"),
    ],
)
def test_a_service_that_is_not_named_takes_the_name_that_opentelemetry_has(
    sink, monkeypatch, variables, named, service
):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    sink.watch(service=named)
    with mastwatch.run("r"):
        pass
    assert {event.service for event in sink.events()} == {service}
