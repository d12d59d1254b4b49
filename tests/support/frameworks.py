"""What every framework's hook must do, tested with the framework's real model client against a scripted model."""

import asyncio
import gc
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import threading
import uuid
from contextlib import suppress

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import mastwatch
from examples.scripted_model import (
    CACHE_READ_TOKENS,
    CACHE_WRITE_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    REASONING_TOKENS,
    Reply,
    ScriptedModel,
)
from mastwatch.hooks._recording.recorder import Recorder
from tests.support.programs import ROOT, eventually, missing
from tests.support.provider_rules import assert_acceptable

TASK = "Tell the customer where their orders are."
PROMPT = "You answer for the shop, and never guess."
NUDGE = "[Loop warning]"
ANSWER = "The kettle has shipped, and the other order is not ours to see."
SUBTASK = "Check the stock of kettles."
REFUSAL = "403: this account may not read that order"
ORDERS = {"A-1": "one kettle, shipped on Monday", "A-2": "three lamps, waiting for payment"}
MAX_TURNS = 20
NO_TELEMETRY = {"AGENT_FRAMEWORK_USER_AGENT_DISABLED": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}


def require_framework(package):
    try:
        found = importlib.util.find_spec(package)
    except ModuleNotFoundError:
        found = None
    if not found:
        missing(f"{package} is not installed")


def get_order(order_id: str) -> str:
    """Look up an order."""
    if order_id not in ORDERS:
        raise PermissionError(REFUSAL)
    return ORDERS[order_id]


def story(events):
    """A run's steps in a form that is quick to compare."""
    return [
        (event.kind, event.agent, event.tool or event.to or event.text)
        for event in events
        if event.kind in ("tool", "handoff") or (event.kind == "message" and event.role == "assistant")
    ]


def unfinished(events):
    ended = {event.call_id for event in events if event.kind != "call_start"}
    return [event for event in events if event.kind == "call_start" and event.call_id not in ended]


def fresh_service_name(service, **options):
    """Report to the shared service under a name that no other test uses."""
    name = uuid.uuid4().hex
    mastwatch.watch(service.url, service=name, **options)
    return name


def runs_of(service, name):
    return [run for run in service.runs() if run["service"] == name]


def findings_of(service, name):
    runs = {run["id"] for run in runs_of(service, name)}
    return [finding for finding in service.findings() if finding["run_id"] in runs]


class Scripted:
    tool = "get_order"

    @pytest.fixture(autouse=True)
    def _model(self):
        with ScriptedModel() as self.model:
            yield
            self.model.shutdown()

    def lookup(self, order_id, text=""):
        return Reply(text, tool=self.tool, args={"order_id": order_id})

    def answer(self, text):
        return Reply(text)

    def healthy(self):
        return [self.lookup("A-1"), self.lookup("B-7"), self.lookup("A-2"), self.answer(ANSWER)]


class HookContract(Scripted):
    """The tests that every hook must pass.

    A subclass gives `ask`, which runs an agent that has `PROMPT` and `get_order`, and returns its answer. The agent
    must call its model over HTTP, at `self.model.url`. `hooks=2` asks for the hook to be added twice. A framework that
    cannot stream may ignore `stream`, and a synchronous one must run in `asyncio.to_thread`, since some tests run
    several at once. Set a `sees_*` flag to False if the framework does not pass that information on.
    """

    example = ""
    """The name of its file in `examples/`, which a subclass must set."""
    agent = "clerk"
    error_text = REFUSAL
    task_messages = 0
    """1 where the framework shows the task only after its run has started, so that it is a message."""
    sees_input_size = True
    sees_tool_errors = True
    sees_stop_reason = True
    token_details = (CACHE_READ_TOKENS, CACHE_WRITE_TOKENS, REASONING_TOKENS)
    """What the framework passes on of them."""
    streamed_token_details = None
    """Where a stream passes on less."""
    conversation = user = None
    """What `ask` gives the framework, if it takes them."""

    async def ask(self, task, *, stream=False, hooks=1):
        raise NotImplementedError

    def stop_in(self, error):
        return error

    def loop(self):
        return itertools.repeat(self.lookup("B-7"))

    def counted(self, replies):
        self.calls = 0
        for reply in replies:
            self.calls += 1
            yield reply

    async def test_a_loop_pages_while_it_runs(self, service):
        name = fresh_service_name(service)
        paged = []

        def replies():
            yield from itertools.islice(self.loop(), 12)
            paged.extend(eventually(lambda: [f for f in findings_of(service, name) if f["severity"] == "page"]))
            yield self.answer(ANSWER)

        self.model.script(TASK, replies())
        assert await self.ask(TASK) == ANSWER
        assert [(page["mode"] in ("1.3", "1.5"), page["agents"]) for page in paged] == [(True, [self.agent])]

    async def test_a_healthy_run_is_quiet_and_counted_exactly(self, service):
        name = fresh_service_name(service)
        self.model.script(TASK, self.healthy())
        assert await self.ask(TASK) == ANSWER
        (run,) = eventually(lambda: [run for run in runs_of(service, name) if run["state"] == "ended"])
        expected = {
            "tool_calls": 3,
            "tool_errors": int(self.sees_tool_errors),
            "model_calls": 4,
            "handoffs": 0,
            "messages": 1 + self.task_messages,
            "input_tokens": 4 * INPUT_TOKENS,
            "output_tokens": 4 * OUTPUT_TOKENS,
        }
        assert {key: run[key] for key in expected} == expected
        assert set(run["agents"]) - {"user"} == {self.agent}
        assert len(runs_of(service, name)) == 1
        assert findings_of(service, name) == []

    @pytest.mark.parametrize("options", [{}, {"stream": True}, {"hooks": 2}], ids=["plain", "streamed", "twice"])
    async def test_each_step_is_reported_once_and_in_order(self, sink, options):
        if "hooks" in options:
            sink.watch()
        self.model.script(TASK, self.healthy())
        assert await self.ask(TASK, **options) == ANSWER
        (events,) = sink.runs().values()
        assert (events[0].kind, events[-1].kind, events[-1].error) == ("run_start", "run_end", False)
        assert story(events) == [*[("tool", self.agent, self.tool)] * 3, ("message", self.agent, ANSWER)]
        (task,) = [event.text for event in events if event.role == "user" and event.text]
        assert TASK in task
        tools = [event for event in events if event.kind == "tool"]
        assert [json.loads(tool.args) for tool in tools] == [{"order_id": key} for key in ("A-1", "B-7", "A-2")]
        assert [tool.error for tool in tools] == [False, self.sees_tool_errors, False]
        for tool, result in zip(tools, (ORDERS["A-1"], self.error_text, ORDERS["A-2"]), strict=True):
            assert result in tool.result
        models = [event for event in events if event.kind == "model"]
        assert [(m.agent, m.input_tokens, m.output_tokens) for m in models] == [
            (self.agent, INPUT_TOKENS, OUTPUT_TOKENS)
        ] * 4
        assert all("scripted" in model.model for model in models), "a price needs the model's name"
        details = ("stream" in options and self.streamed_token_details) or self.token_details
        assert {(m.cache_read_tokens, m.cache_write_tokens, m.reasoning_tokens) for m in models} == {details}
        (instructions,) = [event for event in events if event.kind == "instructions"]
        assert (instructions.agent, PROMPT in instructions.text) == (self.agent, True)
        assert self.tool in [tool["name"] for tool in json.loads(instructions.args)]
        if self.conversation:
            assert {event.conversation for event in events} - {""} == {self.conversation}
        assert {event.user for event in events} - {""} == ({self.user} if self.user else set())
        assert all(model.output_size for model in models)
        sizes = [model.input_size for model in models]
        if self.sees_input_size:
            assert len(TASK) <= sizes[0] < sizes[1] - len(ORDERS["A-1"]) < sizes[2] < sizes[3]
        else:
            assert sizes[1:] == [None] * 3
        assert len([event for event in events if event.kind == "call_start"]) == 7
        assert not unfinished(events)

    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    async def test_the_guard_ends_a_loop_before_the_next_model_call(self, sink, stream):
        calls_when_paged = []
        sink.watch(guard=lambda finding: calls_when_paged.append(self.calls) is None)
        self.model.script(TASK, self.counted(itertools.islice(self.loop(), MAX_TURNS - 2)))
        with pytest.raises(RuntimeError) as raised:
            await self.ask(TASK, stream=stream)
        stop = self.stop_in(raised.value)
        assert isinstance(stop, mastwatch.RunStopped)
        assert stop.finding.mode in ("1.3", "1.5")
        assert calls_when_paged == [self.calls]
        (end,) = sink.events("run_end")
        assert ("the guard stopped" in end.result, end.stopped_by) == (True, "guard")

    def nudges_in_view(self):
        return json.dumps(self.model.requests[-1]).count(NUDGE)

    async def test_a_model_that_heeds_a_nudge_finishes_and_pages_nobody(self, service):
        name = fresh_service_name(service, guard="nudge")

        def replies():
            yield from itertools.takewhile(lambda _: not self.nudges_in_view(), self.loop())
            yield from (self.lookup("A-1"), self.lookup("A-2"), self.answer(ANSWER))

        self.model.script(TASK, replies())
        assert await self.ask(TASK) == ANSWER
        eventually(lambda: [run for run in runs_of(service, name) if run["state"] == "ended"])
        assert {finding["severity"] for finding in findings_of(service, name)} == {"warning"}
        assert_acceptable(self.model.requests)

    @pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
    async def test_a_model_that_ignores_two_nudges_is_stopped(self, sink, stream):
        sink.watch(guard="nudge")
        self.model.script(TASK, itertools.islice(self.loop(), MAX_TURNS - 2))
        with pytest.raises(RuntimeError) as raised:
            await self.ask(TASK, stream=stream)
        assert isinstance(self.stop_in(raised.value), mastwatch.RunStopped)
        assert len(sink.events("nudge")) == 2
        assert sum(NUDGE in json.dumps(request) for request in self.model.requests) >= 2
        if self.sees_input_size:
            assert self.nudges_in_view() == 2
        assert not [event for event in sink.events() if event.kind != "nudge" and NUDGE in repr(event)]
        assert_acceptable(self.model.requests)

    async def test_an_operator_stops_the_run_that_the_framework_joined(self, sink):
        sink.watch(stoppable=True)

        def replies(run):
            yield self.lookup("A-1")
            sink.stops[run.id] = "too costly"
            eventually(lambda: _is_stopped(run))
            yield from self.healthy()

        async def work():
            with mastwatch.run("ticket-42") as run:
                self.model.script(TASK, self.counted(replies(run)))
                await self.ask(TASK)

        with pytest.raises(mastwatch.RunStopped, match="too costly"):
            await work()
        assert self.calls == 2
        (events,) = sink.runs().values()
        assert {event.run for event in events} == {"ticket-42"}
        assert story(events) == [("tool", self.agent, self.tool)] * 2

    async def test_concurrent_runs_stay_apart(self, sink):
        in_step = threading.Barrier(2, timeout=60)

        def replies(order):
            for reply in (self.lookup(order), self.lookup(order + "0"), self.answer(f"That is all about {order}.")):
                in_step.wait()
                yield reply

        for order in ORDERS:
            self.model.script(f"Where is {order}?", replies(order))
        await asyncio.gather(*(self.ask(f"Where is {order}?") for order in ORDERS))
        runs = sorted([event.args or event.text for event in run if story([event])] for run in sink.runs().values())
        assert runs == [
            [f'{{"order_id":"{order}"}}', f'{{"order_id":"{order}0"}}', f"That is all about {order}."]
            for order in ORDERS
        ]

    async def test_a_failed_model_call_is_reported_and_still_raises(self, sink):
        self.model.script(TASK, itertools.repeat(Reply("the credit is used up", status=400)))
        with pytest.raises(Exception, match="the credit is used up"):
            await self.ask(TASK)
        (events,) = sink.runs().values()
        models = [event for event in events if event.kind == "model"]
        assert models
        assert all(model.error and model.result for model in models)
        assert (events[-1].kind, events[-1].error) == ("run_end", True)

    async def test_a_refusal_keeps_its_stop_reason_and_tokens(self, sink):
        self.model.script(TASK, [Reply("I cannot help with that.", stop_reason="refusal"), self.answer(ANSWER)])
        # Some frameworks raise on a refusal, some return it and some ask again.
        with suppress(Exception):
            await self.ask(TASK)
        refused = sink.events("model")[0]
        assert refused.input_tokens == INPUT_TOKENS
        assert refused.stop_reason in ({"refusal", "content_filter", "safety"} if self.sees_stop_reason else {None})

    async def test_nothing_of_a_run_is_kept_after_it(self, sink):
        sink.watch(service="short-lived")
        self.model.script(TASK, self.healthy())
        await asyncio.create_task(self.ask(TASK))
        assert sink.events("run_end")
        await asyncio.sleep(0)
        gc.collect()
        assert not [kept for kept in gc.get_objects() if type(kept) is Recorder and kept.service == "short-lived"]

    def test_the_example_beside_the_frameworks_own_telemetry(self, service, tmp_path):
        name = uuid.uuid4().hex
        done = run_example(self.example, service.url, tmp_path, traced=True, MASTWATCH_SERVICE=name)
        assert "the guard stopped run" in done.stdout
        assert_one_run_paged_once(service, name)


class SubagentContract(Scripted):
    """A subclass gives `ask_with_storeman`, whose agent can set a sub-agent to work with the reply `errand`."""

    errand = Reply()

    async def ask_with_storeman(self):
        raise NotImplementedError

    async def test_a_subagent_is_a_handoff_in_the_same_run(self, sink):
        self.model.script(TASK, [self.errand, self.answer(ANSWER)])
        self.model.script(SUBTASK, [self.answer("Nine left.")])
        await self.ask_with_storeman()
        (events,) = sink.runs().values()
        assert story(events) == [
            ("handoff", "clerk", "storeman"),
            ("message", "storeman", "Nine left."),
            ("tool", "clerk", self.errand.tool),
            ("message", "clerk", ANSWER),
        ]
        (task,) = [event.text for event in events if event.role == "user" and event.text]
        assert TASK in task
        assert not unfinished(events)

    async def test_an_operators_stop_ends_a_subagent_and_its_caller(self, sink):
        sink.watch(stoppable=True)
        answered_after_the_stop = []

        def afterwards(who):
            answered_after_the_stop.append(who)
            yield self.answer(ANSWER)

        def storeman(run):
            sink.stops[run.id] = "too costly"
            eventually(lambda: _is_stopped(run))
            yield self.lookup("A-1")
            yield from afterwards("storeman")

        async def work():
            with mastwatch.run("ticket-42") as run:
                self.model.script(TASK, itertools.chain([self.errand], afterwards("clerk")))
                self.model.script(SUBTASK, storeman(run))
                await self.ask_with_storeman()

        with pytest.raises(mastwatch.RunStopped, match="too costly"):
            await work()
        assert answered_after_the_stop == []
        (events,) = sink.runs().values()
        assert ("tool", "storeman", self.tool) in story(events)


class PauseContract(Scripted):
    """A subclass gives `ask_with_approval`, whose agent needs a person's leave for `get_order`, and gets it."""

    async def ask_with_approval(self, while_paused):
        raise NotImplementedError

    async def test_a_run_that_waits_for_a_person_is_paused_and_then_goes_on(self, sink):
        def while_paused():
            kinds = [event.kind for event in sink.events()]
            assert (kinds[-1], kinds.count("pause"), "run_end" in kinds) == ("pause", 1, False)
            assert not unfinished(sink.events())

        self.model.script(TASK, [self.lookup("A-1"), self.answer(ANSWER)])
        await self.ask_with_approval(while_paused)
        (events,) = sink.runs().values()
        assert [event.kind for event in events if event.kind.startswith(("run_", "pause"))] == [
            "run_start",
            "pause",
            "run_end",
        ]
        (answered,) = [event for event in events if event.kind == "tool" and (event.args or event.result)]
        assert (answered.agent, answered.tool, ORDERS["A-1"] in answered.result) == (self.agent, self.tool, True)
        assert story(events)[-1] == ("message", self.agent, ANSWER)
        assert not [event for event in events if event.error]
        assert not unfinished(events)


# An application that already exports its traces to the service. Frameworks with telemetry pick this provider up.
_TRACED = """
import os, runpy, sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider(resource=Resource({"service.name": os.environ["MASTWATCH_SERVICE"]}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(os.environ["MASTWATCH_ENDPOINT"] + "/v1/traces")))
trace.set_tracer_provider(provider)
sys.path.insert(0, os.path.dirname(sys.argv[1]))
runpy.run_path(sys.argv[1], run_name="__main__")
sys.modules["mastwatch"].flush(30)
provider.shutdown()
"""


def run_example(name, endpoint, folder, *, traced=False, **env):
    command = [sys.executable, *(["-c", _TRACED] if traced else []), ROOT / "examples" / name]
    env |= NO_TELEMETRY | {"PATH": os.environ["PATH"], "HOME": str(folder), "MASTWATCH_ENDPOINT": endpoint}
    env["PYTHONPATH"] = str(ROOT)
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def assert_one_run_paged_once(service, name):
    # Once a later third-party span has been analysed, any second report of the run would have been too.
    later = uuid.uuid4().hex
    provider = TracerProvider(resource=Resource({"service.name": later}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{service.url}/v1/traces")))
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "wait", "gen_ai.agent.name": "test"}
    provider.get_tracer("test").start_span("execute_tool wait", attributes=call).end()
    provider.shutdown()
    eventually(lambda: runs_of(service, later))
    (run,) = runs_of(service, name)
    assert (run["state"], run["tool_calls"] > 0) == ("ended", True)
    assert run["input_tokens"] == run["model_calls"] * INPUT_TOKENS
    assert [finding["severity"] for finding in findings_of(service, name)].count("page") == 1


def _is_stopped(run):
    try:
        run.check()
    except mastwatch.RunStopped:
        return True
    return False
