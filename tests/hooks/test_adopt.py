"""`mastwatch.run()` around code that only another instrumentor reports."""

import json
import uuid
from contextlib import nullcontext, suppress

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import mastwatch
from mastwatch.hooks._recording import current_run
from mastwatch.hooks._steering import polling
from mastwatch.ingest.otlp import decode
from tests.support.programs import eventually


class Instrumented:
    """An agent with spans in the GenAI conventions, from a provider that is not the global one."""

    def __init__(self):
        self.exported = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exported))
        self.span = self.provider.get_tracer("some.instrumentor").start_as_current_span
        self.calls = 0

    def call_tool(self, tool=lambda: "403: key may not read orders"):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_order"}
        with self.span("tool", attributes=attributes | {"gen_ai.tool.call.arguments": '{"id": 1}'}) as span:
            self.calls += 1
            span.set_attribute("gen_ai.tool.call.result", tool())

    def work(self, rounds):
        with self.span("agent", attributes={"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}):
            for _ in range(rounds):
                # As a framework does, to hand the error to the model.
                with suppress(Exception):
                    self.call_tool()

    def export(self):
        return encode_spans(self.exported.get_finished_spans()).SerializeToString()


@pytest.fixture
def agent():
    return Instrumented()


def test_the_spans_are_steps_of_the_run_and_no_worker_makes_another_run_of_them(sink, agent):
    with mastwatch.run("ticket") as run:
        agent.work(2)
    assert list(sink.runs()) == [run.id]
    assert [(e.agent, e.tool, e.args) for e in sink.events("tool")] == [("clerk", "get_order", '{"id":1}')] * 2
    trace = agent.exported.get_finished_spans()[0].context.trace_id
    assert {event.trace_id for event in sink.events("tool")} == {f"{trace:032x}"}
    # Decoding keeps no state, so this holds on any node of a cluster.
    assert decode(agent.export(), "traces", "protobuf").observations == []


def test_the_guard_sees_them_and_its_stop_holds(sink, agent):
    sink.watch(guard=True)
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("ticket"):
        agent.work(40)
    assert agent.calls == 6
    assert [event.stopped_by for event in sink.events("run_end")] == ["guard"]


def test_an_operator_stops_the_one_run_that_the_service_shows(service, agent, monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.02)
    name = uuid.uuid4().hex
    mastwatch.watch(service.url, service=name, stoppable=True)
    with mastwatch.run(name) as run:
        agent.work(2)
        service.export(agent.export())
        eventually(lambda: [seen["tool_calls"] for seen in service.runs(service=name)] == [2])
        service.http.post(f"/api/v1/runs/{run.id}/stop").raise_for_status()
        with pytest.raises(mastwatch.RunStopped):
            eventually(agent.call_tool)
        # Cleaning up is not held up.
        with agent.provider.get_tracer("some.database").start_as_current_span("COMMIT"):
            pass
    assert service.runs(service="unknown_service") == []


def test_a_guard_that_sends_nothing_leaves_the_spans_to_the_service(agent):
    mastwatch.watch(send=False, guard=True)
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("ticket"):
        agent.work(40)
    assert b"mastwatch.execution" not in agent.export()


def test_a_tool_that_the_user_reports_counts_once(sink, agent):
    with mastwatch.run("ticket"):
        agent.call_tool(mastwatch.tool(name="get_order")(lambda: "403"))
    assert len(sink.events("tool")) == 1


def test_content_in_log_records_is_read_too(sink, agent):
    said = [{"role": "assistant", "parts": [{"type": "text", "content": "It has shipped."}]}]
    logger = LoggerProvider(shutdown_on_exit=False).get_logger("some.instrumentor")
    with mastwatch.run("ticket") as run, agent.span("chat", attributes={"gen_ai.operation.name": "chat"}):
        run.message("customer", "Has it shipped?", role="user")
        details = {"gen_ai.output.messages": json.dumps(said)}
        logger.emit(event_name="gen_ai.client.inference.operation.details", attributes=details)
    assert [(e.kind, e.text) for e in sink.events("model", "message")[1:]] == [
        ("model", None),
        ("message", "It has shipped."),
    ]


@pytest.mark.parametrize("where", ["outside a run", "under a framework's hook", "switched off"])
def test_other_spans_are_left_as_they_are(sink, agent, where):
    sink.watch(frameworks=[] if where == "switched off" else None)
    with nullcontext() if where == "outside a run" else mastwatch.run("ticket"):
        if where == "under a framework's hook":
            current_run.begin("framework")
        agent.work(1)
    assert sink.events("tool") == []
    assert b"mastwatch" not in agent.export()


def test_a_real_frameworks_own_spans_are_enough_to_nudge_and_stop_it(sink, agent):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.instrumented import InstrumentationSettings

    read = []

    def model(messages, _):
        read.append(messages[-1].parts[-1].content)
        return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("get_order", {"order": "A-1009"})])

    @mastwatch.tool
    def get_order(order: str) -> str:
        return "403: key may not read orders"

    spans = Instrumentation(InstrumentationSettings(tracer_provider=agent.provider))
    clerk = pydantic_ai.Agent(FunctionModel(model), name="clerk", tools=[get_order], capabilities=[spans])
    sink.watch(guard="nudge")
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("ticket") as run:
        clerk.run_sync("Where is my order?")
    assert sum("get_order" in text for text in read) == 2
    assert list(sink.runs()) == [run.id]
    assert [event.agent for event in sink.events("tool")] == ["clerk"] * 6
    assert len(sink.events("model")) == 6
    assert decode(agent.export(), "traces", "protobuf").observations == []
