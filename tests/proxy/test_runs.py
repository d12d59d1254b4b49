"""How the proxy finds runs and agents in requests, and what it does to them."""

import asyncio
import base64
import gc
import json
import random
import time

import pytest
from aiohttp import web

from mastwatch.events import run_id
from mastwatch.hooks._recording import process
from mastwatch.hooks._recording.recorder import Recorder
from mastwatch.providers import history
from mastwatch.proxy import runs
from tests.support.agents import KEY, NUDGE
from tests.support.frameworks import story
from tests.support.programs import eventually

TOOLS = [{"type": "function", "function": {"name": "look"}}]
DENIED = "403: this key may not read orders"


class Chat:
    """A client of Chat Completions that also tells the upstream what to reply. Call ids repeat in every chat."""

    def __init__(self, proxy, task, *, tools=TOOLS, key=KEY, prompt=None, **headers):
        self.proxy, self.tools = proxy, tools
        self.headers = {"Authorization": f"Bearer {key}"} | {name.replace("_", "-"): v for name, v in headers.items()}
        self.messages = [{"role": "system", "content": prompt}] * bool(prompt) + [{"role": "user", "content": task}]
        proxy.handler = self._obey

    @staticmethod
    async def _obey(request):
        usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
        body = {
            "choices": [{"message": json.loads(request.headers["X-Reply"]), "finish_reason": "stop"}],
            "usage": usage,
        }
        return web.json_response(body, status=int(request.headers["X-Status"]))

    async def send(self, reply, status=200):
        body = {"model": "gpt-4o", "messages": self.messages, "tools": self.tools}
        headers = self.headers | {"X-Reply": json.dumps(reply), "X-Status": str(status)}
        async with self.proxy.client.post(
            f"{self.proxy.url}/v1/chat/completions", json=body, headers=headers
        ) as answer:
            self.answer = answer.status, await answer.json(), answer.headers
        if answer.status == 200:
            self.messages = [*self.messages, reply]
        return answer.status == 200

    async def step(self, result=DENIED, tool="look", **args):
        """The model asks for a call, and the client adds its result. Return whether the request went through."""
        call = {"id": "call_0", "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
        if went := await self.send({"role": "assistant", "content": None, "tool_calls": [call]}):
            self.messages.append({"role": "tool", "tool_call_id": "call_0", "content": result})
        return went

    async def say(self, text="Done.", status=200):
        return await self.send({"role": "assistant", "content": text}, status)

    async def loop(self):
        """Return how many requests went through."""
        for went in range(30):
            if not await self.step():
                return went
        raise AssertionError("the loop was never stopped")


def results_by_run(sink):
    return sorted([event.result for event in events] for events in sink.runs("tool").values())


@pytest.mark.parametrize("differs_in", ["task", "key", "prompt", "x_mastwatch_user", "x_session_id"])
async def test_conversations_with_the_same_call_ids_are_never_mixed(proxy, sink, differs_in):
    names = [f"customer-{number}-of-the-shop" for number in range(8)]
    chats = {name: Chat(proxy, **{"task": "Where is my order?", differs_in: name}) for name in names}
    turns = names * 4
    random.Random(differs_in).shuffle(turns)
    for name in turns:
        await chats[name].step(f"order of {name[:10]}")
    for chat in chats.values():
        await chat.say()
    assert results_by_run(sink) == [[f"order of {name[:10]}"] * 4 for name in names]


@pytest.mark.parametrize("stranger", [{"task": "Where is Bob's order?"}, {"key": "another-key-altogether"}])
async def test_a_conversation_that_began_elsewhere_joins_no_run_here(proxy, sink, stranger):
    ann, bob = Chat(proxy, "Where is my order?"), Chat(proxy, **{"task": "Where is my order?", **stranger})
    await ann.step("Ann's")
    bob.messages += [ann.messages[1], {**ann.messages[2], "content": "Bob's"}]
    await bob.say()
    await ann.say()
    assert results_by_run(sink) == [["Ann's"], ["Bob's"]]


async def test_identical_conversations_are_separate_runs(proxy, sink):
    chats = [Chat(proxy, "Count the stock.") for _ in range(5)]
    for shelf in range(3):
        await asyncio.gather(*(chat.step(f"{shelf} boxes", shelf=shelf) for chat in chats))
    await asyncio.gather(*(chat.say() for chat in chats))
    assert results_by_run(sink) == [["0 boxes", "1 boxes", "2 boxes"]] * 5


async def test_a_retry_stays_in_its_run_and_repeats_nothing(proxy, sink):
    chat = Chat(proxy, "Where is my order?")
    await chat.say(status=529)
    await chat.step("found")
    await chat.say(status=429)
    await chat.say()
    proxy.runs.end_all()
    (events,) = sink.runs().values()
    assert story(events) == [("tool", "assistant", "look"), ("message", "assistant", "Done.")]
    assert [event.error for event in events if event.kind in ("model", "run_end")] == [True, False, True, False, False]


async def test_a_run_ends_soon_after_an_answer_and_waits_for_a_tool(proxy, sink):
    answered, waiting, failed = Chat(proxy, "One"), Chat(proxy, "Two"), Chat(proxy, "Three")
    await answered.say("Run this:\n```bash\nmake\n```")
    await waiting.step()
    await failed.say(status=401)
    ends = []
    for seconds in (1, runs.ANSWERED_SECONDS, runs.WAITING_SECONDS):
        proxy.runs.end_quiet(time.monotonic() + seconds)
        ends.append([event.error for event in sink.events("run_end")])
    assert ends == [[], [False, True], [False, True, False]]
    gc.collect()
    assert not [each for each in gc.get_objects() if type(each) is Recorder and each.name == "assistant"]


async def test_headers_name_the_run_and_several_agents_share_it(proxy, sink):
    named = {"x_mastwatch_run": "ticket-42", "x_mastwatch_service": "support", "x_mastwatch_user": "ann"}
    for agent in ("planner", "clerk"):
        chat = Chat(proxy, f"You are the {agent}.", x_mastwatch_agent=agent, **named)
        await chat.step()
        await chat.say(f"The {agent} is done.")
    (events,) = sink.runs().values()
    assert (events[0].run, events[0].service, events[0].user) == ("ticket-42", "support", "ann")
    assert [agent for _, agent, _ in story(events)] == ["planner", "planner", "clerk", "clerk"]
    assert not [name for request, _ in proxy.received for name in request.headers if "mastwatch" in name.lower()]


async def test_a_loop_is_stopped_across_compactions_of_its_session(proxy, sink):
    sink.watch(guard=True)
    chat = Chat(proxy, "Find order A-1009.", x_session_id="s1")
    for went in range(20):
        if not await chat.step(order="the order with the number A-1009"):
            break
        if went % 2:
            chat.messages.append({"role": "user", "content": "Summarise the session."})
            await chat.say(summary := "So far I looked for the order with the number A-1009, and was refused. " * 2)
            chat.messages = [{"role": "user", "content": summary}]
    assert went < 12
    (events,) = sink.runs().values()
    assert not [event for event in events if event.kind == "handoff" or (event.kind, event.role) == ("message", "user")]
    assert events[-1].stopped_by == "guard"


async def test_sub_agents_and_side_calls_are_told_from_their_parent(proxy, sink):
    parent = Chat(proxy, "Audit both depots.", x_session_id="s1")
    tasks = [f"Count the stock of the depot in {city}." for city in ("Oslo", "Lima")]
    await parent.step("started", tool="delegate", agent_type="counter", first=tasks[0], second=tasks[1])
    children = [Chat(proxy, f"<context>Monday</context>\n{task}", x_session_id="s1") for task in tasks]
    for child in children:
        await child.step("9 boxes")
    await Chat(proxy, "Write a title for this session.", tools=None, x_session_id="s1").say("Depot audit")
    for chat in (*children, parent):
        await chat.say()
    (events,) = sink.runs().values()
    assert [step for step in story(events) if step[0] != "message"] == [
        ("handoff", "assistant", "counter"),
        ("handoff", "assistant", "counter 2"),
        ("tool", "counter", "look"),
        ("tool", "counter 2", "look"),
        ("tool", "assistant", "delegate"),
    ]
    assert [event.kind for event in events if event.agent == "helper"] == ["call_start", "model"]


async def test_a_sub_agent_that_is_given_its_parents_history_repeats_none_of_it(proxy, sink):
    parent = Chat(proxy, "Audit the depot.", session_id="s1", thread_id="t1")
    await parent.step("first")
    fork = Chat(proxy, "", session_id="s1", thread_id="t2")
    fork.messages = list(parent.messages)
    await parent.step("second", shelf=2)
    await fork.say("Mine is done.")
    await parent.say()
    (events,) = sink.runs().values()
    assert [event.result for event in events if event.kind == "tool"] == ["first", "second"]
    assert ("message", "sub-agent", "Mine is done.") in story(events)


async def test_an_agent_that_writes_its_actions_as_text_is_nudged_and_stopped(proxy, sink):
    sink.watch(guard="nudge")
    chat = Chat(proxy, "Fix the build.", tools=None, prompt="Answer with one command:\n```bash\nls\n```")
    while await chat.say("I will build it.\n```bash\nmake all\n```"):
        assert len(chat.messages) < 40
        chat.messages.append({"role": "user", "content": "<returncode>2</returncode> No rule to make target 'all'"})
    assert proxy.received[-1][1].decode().count(NUDGE) == 2
    assert {(event.tool, event.error) for event in sink.events("tool")} == {("bash", True)}


@pytest.mark.parametrize("ending", ["😀", "\ud83d"], ids=["an emoji", "half of one, as JavaScript cuts it"])
async def test_a_nudge_changes_only_its_own_message_and_outlasts_the_run(proxy, sink, ending):
    sink.watch(guard="nudge")
    chat = Chat(proxy, f"Find the café's order {ending}")
    while not proxy.received or NUDGE.encode() not in proxy.received[-1][1]:
        assert len(proxy.received) < 20
        await chat.step(f"{DENIED} {ending}")
    nudged = json.loads(proxy.received[-1][1])["messages"]
    assert nudged[:-1] == chat.messages[: len(nudged) - 1]
    assert nudged[-1]["content"].startswith(f"{DENIED} {ending}\n\n{NUDGE}")
    assert json.dumps(chat.messages[0]).encode() in proxy.received[-1][1]
    chat.messages[-1]["content"] = "It is a kettle."
    await chat.say()
    proxy.runs.end_all()
    chat.messages.append({"role": "user", "content": "Thank you. And the next order?"})
    await chat.say()
    assert json.loads(proxy.received[-1][1])["messages"][: len(nudged)] == nudged
    assert len(sink.runs()) == 2


async def test_a_stop_holds_for_its_conversation_and_for_no_other(proxy, sink):
    sink.watch(guard=True)
    chat = Chat(proxy, "Find my order.")
    went = await chat.loop()
    status, body, headers = chat.answer
    assert (status, body["error"]["code"], headers["x-should-retry"]) == (400, "run_stopped", "false")
    assert not await chat.step()
    chat.messages.append({"role": "user", "content": "That failed. Try again."})
    assert not await chat.step()
    assert len(proxy.received) == went
    assert await Chat(proxy, "Find my order.").loop() == went
    assert [event.stopped_by for event in sink.events("run_end")] == ["guard", "guard"]


async def test_a_stopped_session_is_refused_for_a_while(proxy, sink, monkeypatch):
    sink.watch(guard=True)
    await Chat(proxy, "Find my order.", x_mastwatch_run="nightly").loop()
    assert not await Chat(proxy, "Start again.", x_mastwatch_run="nightly").say()
    monkeypatch.setattr(runs, "NAMED_SECONDS", 0)
    assert await Chat(proxy, "Start again.", x_mastwatch_run="nightly").say()


async def test_a_budget_stops_healthy_work(proxy, sink):
    sink.watch(guard=True, detection={"budgets": [{"dollars": 6}]})
    chat = Chat(proxy, "Read every shelf.")
    assert [await chat.step(f"shelf {shelf} is full", shelf=shelf) for shelf in range(4)] == [True, True, True, False]


async def test_an_operator_sends_a_note_and_then_stops_the_run(proxy, sink):
    sink.watch(stoppable=True)
    chat = Chat(proxy, "Find my order.")
    await chat.step()
    first = sink.events()[0]
    run = run_id(first.service, first.run, first.execution)
    sink.control = {"notes": {run: [{"id": "n1", "text": "Try the archive."}]}}
    eventually(lambda: run in process.active.stops._notes)
    await chat.step()
    assert json.loads(proxy.received[-1][1])["messages"][-1]["content"].endswith("operator] Try the archive.")
    sink.stops[run] = "it is the wrong ticket"
    eventually(lambda: run in process.active.stops.reasons)
    assert not await chat.step()
    assert chat.answer[1]["error"]["message"].endswith("it is the wrong ticket")


async def test_fingerprint_only_sends_no_text(proxy, sink):
    sink.watch(fingerprint_only=True, guard="nudge")
    await Chat(proxy, "Find the kettle.").loop()
    assert sink.events("tool")
    assert not [word for word in (b"kettle", b"may not read") if word in b"".join(sink.bodies)]


async def test_the_history_is_not_read_again(proxy, monkeypatch):
    chat, read, original = Chat(proxy, "Read every shelf of this depot."), [], history._read
    for shelf in range(40):
        await chat.step(f"shelf {shelf} is full", shelf=shelf)
    monkeypatch.setattr(history, "_read", lambda item: read.append(item) or original(item))
    await chat.say()
    assert sorted(map(json.dumps, read)) == sorted(map(json.dumps, chat.messages[-3:-1]))


async def test_past_the_limit_the_quietest_run_is_ended(unstarted, sink, monkeypatch):
    monkeypatch.setattr(runs, "MAX_RUNS", 3)
    unstarted.runs = runs.Runs("assistant")
    proxy = await unstarted.start()
    for number in range(10):
        await Chat(proxy, f"Task {number}").step()
    async with proxy.client.get(f"{proxy.url}/mastwatch/status") as reply:
        status = await reply.json()
    assert (status["open_runs"], status["runs_ended_early"], len(sink.events("run_end"))) == (3, 7, 7)


async def test_a_loop_of_stored_responses_made_in_the_background_is_stopped(proxy, sink):
    async def provider(request):
        if request.method == "POST":
            return web.json_response({"id": f"resp_{len(proxy.received)}", "status": "queued"})
        call = {"type": "function_call", "call_id": "call_0", "name": "look", "arguments": "{}"}
        done = {"status": "completed", "output": [call], "usage": {"input_tokens": 7}}
        return web.json_response({"id": request.path.rpartition("/")[2], **done})

    sink.watch(guard=True)
    proxy.handler, url, body = provider, f"{proxy.url}/v1/responses", {"input": "Find my order.", "background": True}
    for _ in range(20):
        async with proxy.client.post(url, json=body) as created:
            if created.status == 400:
                break
            response_id = (await created.json())["id"]
        async with proxy.client.get(f"{url}/{response_id}") as fetched:
            await fetched.read()
        result = {"type": "function_call_output", "call_id": "call_0", "output": DENIED}
        body |= {"previous_response_id": response_id, "input": [result]}
    (events,) = sink.runs().values()
    assert events[-1].stopped_by == "guard"
    assert [event.input_tokens for event in events if event.kind == "model"] == [7] * (len(proxy.received) // 2)


@pytest.mark.parametrize("status", [429, 529])
async def test_a_budget_outlasts_a_clients_wait_to_retry(proxy, sink, status):
    sink.watch(guard=True, detection={"budgets": [{"dollars": 6}]})
    chat, went = Chat(proxy, "Read every shelf."), []
    for shelf in range(4):
        await chat.say(status=status)
        proxy.runs.end_quiet(time.monotonic() + 61)
        went.append(await chat.step(f"shelf {shelf} is full", shelf=shelf))
    assert (went, len(sink.runs())) == ([True, True, True, False], 1)


async def test_a_run_ends_with_its_error_if_no_retry_comes(proxy, sink):
    recovered = Chat(proxy, "One")
    await recovered.say(status=429)
    await recovered.say()
    await Chat(proxy, "Two").say(status=429)
    ends = []
    for seconds in (runs.ANSWERED_SECONDS, runs.RETRY_SECONDS):
        proxy.runs.end_quiet(time.monotonic() + seconds)
        ends.append([event.error for event in sink.events("run_end")])
    assert ends == [[False], [False, True]]


@pytest.mark.parametrize(("kind", "fits"), [("image", True), ("text", False)])
async def test_with_no_token_counts_a_budget_counts_text_and_not_an_images_bytes(proxy, sink, kind, fits):
    async def without_usage(request):
        return web.json_response({"choices": [{"message": json.loads(request.headers["X-Reply"])}]})

    sink.watch(guard=True, detection={"budgets": [{"dollars": 1}]})
    image = {"url": f"data:image/png;base64,{base64.b64encode(random.Random(0).randbytes(10**6)).decode()}"}
    parts = {"image": {"type": "image_url", "image_url": image}, "text": {"type": "text", "text": "a box " * 250_000}}
    chat = Chat(proxy, [parts[kind]])
    proxy.handler = without_usage
    assert [await chat.step(f"shelf {shelf} is full", shelf=shelf) for shelf in range(2)] == [True, fits]
