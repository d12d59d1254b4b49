"""Services that call each other with the same request, each waiting for the other."""

import asyncio
import contextvars
from contextlib import nullcontext

import pytest

import mastwatch
from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine

SAY = {"billing": "This is a shipping problem: order A-1009.", "shipping": "This is a billing matter: order A-1009."}
DEEPEST = 40


def pages_in(events):
    engine = Engine(DetectionConfig())
    return [finding for event in events for finding in engine.feed(event) if finding.severity == "page"]


def with_inject(run, message):
    return mastwatch.resume(run.inject())


def without_inject(run, message):
    return mastwatch.run("request", task=message)


def ping_pong(next_run, depths, *, decorated=True, say=lambda me, depth: SAY[me]):
    """Each level runs in a context of its own, as a server's handler does."""

    def handle(me, peer, block, depth):
        depths.append(depth)
        with block as run:
            with run.model(me, "gpt-4o"):
                pass
            if depth == DEEPEST:
                return "done"

            def ask_peer(message):
                return contextvars.Context().run(handle, peer, me, next_run(run, message), depth + 1)

            if decorated:
                return mastwatch.tool(agent=me)(ask_peer)(say(me, depth))
            # A framework's hook announces the call, and cannot keep it from being made.
            with run._recorder.start_tool(me, "ask_peer", {"message": say(me, depth)}):
                return ask_peer(say(me, depth))

    return handle("billing", "shipping", mastwatch.run("request", task="Where is my refund?"), 0)


@pytest.mark.parametrize("next_run", [with_inject, without_inject])
def test_it_pages_before_any_call_returns(sink, next_run):
    ping_pong(next_run, [])
    events = sink.events()
    waiting = events[: [event.kind for event in events].index("tool")]
    page = pages_in(waiting)[0]
    assert (page.detector, page.mode, page.tool, page.count) == ("nested_calls", "1.3", "ask_peer", 10)


@pytest.mark.parametrize("guard", [True, "nudge"])
@pytest.mark.parametrize("decorated", [True, False])
@pytest.mark.parametrize("next_run", [with_inject, without_inject])
def test_the_guard_stops_it_and_then_lets_the_same_request_in_again(sink, next_run, decorated, guard):
    sink.watch(guard=guard)
    for _ in range(2):
        depths = []
        with pytest.raises(mastwatch.RunStopped, match="10 identical calls"):
            ping_pong(next_run, depths, decorated=decorated)
        assert 18 < max(depths) < 24


def test_calls_that_go_deep_with_new_requests_are_left_alone(sink):
    sink.watch(guard=True)
    assert ping_pong(with_inject, [], say=lambda me, depth: f"Look into part {depth}") == "done"
    assert {event.identical_calls_waiting for event in sink.events()} == {0}


@pytest.mark.parametrize("thinks", [True, False])
@pytest.mark.parametrize("own_runs", [True, False])
async def test_identical_calls_side_by_side_are_left_alone(sink, thinks, own_runs):
    sink.watch(guard=True)

    @mastwatch.tool(agent="clerk")
    async def search(query):
        await asyncio.sleep(0.05)

    async def serve():
        with mastwatch.run("request", task="Where is my refund?") if own_runs else nullcontext():
            if thinks:
                with mastwatch.current_run().model("clerk"):
                    await asyncio.sleep(0.01)
            await search("refund")

    with mastwatch.run("batch"):
        await asyncio.gather(*(serve() for _ in range(30)), return_exceptions=not own_runs)
    assert {event.identical_calls_waiting for event in sink.events()} == {0}
