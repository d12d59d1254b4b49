"""One story, told by made-up emitters that each follow a convention and share no name with a real one."""

import json

import pytest

from tests.support.otlp import (
    alarms,
    analyse,
    answers,
    asks,
    assemble,
    by_run,
    calls,
    log,
    logs,
    model_span,
    says,
    span,
    traces,
)

TASK, TOOL, AGENT = "Wie voll sind die Lager?", "zaehle_bestand", "lagerist"
STOCK = {"Nord": "412 Paletten Mehl", "Süd": "leer seit Dienstag", "West": "87 Fässer Öl, zwei undicht"}
HEALTHY = list(STOCK.items())
STUCK = [("Ost", "Zugriff verweigert")] * 12
USAGE = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}


def openai_style(message):
    [part] = message["parts"]
    if part["type"] == "tool_call":
        function = {"name": part["name"], "arguments": json.dumps(part["arguments"])}
        return {"role": "assistant", "tool_calls": [{"id": part["id"], "function": function}]}
    if part["type"] == "tool_call_response":
        return {"role": "tool", "tool_call_id": part["id"], "content": part["response"]}
    return {"role": message["role"], "content": part["content"]}


def flattened(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for step, item in items for key, leaf in flattened(f"{prefix}.{step}", item).items()}


class GenAI:
    """Each method returns a span's attributes. `model` may also fill `events` and `records`."""

    spell = staticmethod(json.dumps)

    def agent(self):
        return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": AGENT, **USAGE}

    def model(self, history, reply, events, records):
        content = {"gen_ai.input.messages": self.spell(history), "gen_ai.output.messages": self.spell([reply])}
        return {"gen_ai.operation.name": "chat", **USAGE, **content}

    def tool(self, call_id, args, result):
        call = {"id": call_id, "arguments": self.spell(args), "result": result}
        attributes = {f"gen_ai.tool.call.{key}": value for key, value in call.items()}
        return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": TOOL, **attributes}


class Structured(GenAI):
    spell = staticmethod(lambda value: value)


class ModelOnly(GenAI):
    def tool(self, *_):
        return None


class BareTools(GenAI):
    def tool(self, *_):
        return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": TOOL}


class DetailsEvent(GenAI):
    def model(self, history, reply, events, records):
        events.append(("gen_ai.client.inference.operation.details", super().model(history, reply, [], [])))
        return {"gen_ai.operation.name": "chat", **USAGE}


class DetailsRecord(Structured, ModelOnly):
    def model(self, history, reply, events, records):
        records.append(("gen_ai.client.inference.operation.details", None, super().model(history, reply, [], [])))
        return {"gen_ai.operation.name": "chat", **USAGE}


class MessageRecords(ModelOnly):
    def model(self, history, reply, events, records):
        for message in map(openai_style, history):
            records.append((f"gen_ai.{message.pop('role')}.message", message, None))
        records.append(("gen_ai.choice", {"index": 0, "message": openai_style(reply)}, None))
        return {"gen_ai.operation.name": "chat", **USAGE}


class OpenInference:
    def agent(self):
        return {"openinference.span.kind": "AGENT", "agent.name": AGENT, "llm.token_count.prompt": 100}

    def model(self, history, reply, events, records):
        def wrapped(message):
            asked = [{"tool_call": call} for call in message.get("tool_calls", ())]
            return {"message": message | {"tool_calls": asked}}

        llm = {
            "input_messages": [wrapped(openai_style(message)) for message in history],
            "output_messages": [wrapped(openai_style(reply))],
            "token_count": {"prompt": 100, "completion": 20},
        }
        return {"openinference.span.kind": "LLM", **flattened("llm", llm)}

    def tool(self, call_id, args, result):
        content = {"input.value": json.dumps(args), "output.value": result}
        return {"openinference.span.kind": "TOOL", "tool.name": TOOL, **content}


class OpenLLMetry:
    def agent(self):
        return {"traceloop.span.kind": "agent", "traceloop.entity.name": AGENT}

    def model(self, history, reply, events, records):
        def inlined(message):
            asked = [{"id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]
            return message | {"tool_calls": asked}

        content = {
            "prompt": [inlined(openai_style(message)) for message in history],
            "completion": [inlined(openai_style(reply))],
            "usage": {"prompt_tokens": 100, "completion_tokens": 20},
        }
        return {"llm.request.type": "chat", **flattened("gen_ai", content)}

    def tool(self, call_id, args, result):
        entity = {"name": TOOL, "input": json.dumps({"args": [], "kwargs": args}), "output": json.dumps(result)}
        return {"traceloop.span.kind": "tool", **flattened("traceloop.entity", entity)}


class Vercel:
    def agent(self):
        return {"ai.operationId": "ai.generateText", "ai.telemetry.functionId": AGENT, "ai.usage.promptTokens": 100}

    def model(self, history, reply, events, records):
        [part] = reply["parts"]
        response = {"text": part.get("content")}
        if part["type"] == "tool_call":
            response["toolCalls"] = json.dumps(
                [{"toolCallId": part["id"], "toolName": TOOL, "args": part["arguments"]}]
            )
        ai = {
            "prompt": {"messages": json.dumps([openai_style(message) for message in history])},
            "response": response,
            "usage": {"promptTokens": 100, "completionTokens": 20},
        }
        return {"ai.operationId": "ai.generateText.doGenerate", **flattened("ai", ai)}

    def tool(self, call_id, args, result):
        call = {"name": TOOL, "id": call_id, "args": json.dumps(args), "result": json.dumps(result)}
        return {"ai.operationId": "ai.toolCall", **flattened("ai.toolCall", call)}


EMITTERS = [
    *(GenAI, Structured, ModelOnly, BareTools, DetailsEvent, DetailsRecord, MessageRecords),
    *(OpenInference, OpenLLMetry, Vercel),
]
every_emitter = pytest.mark.parametrize("emitter", [kind() for kind in EMITTERS], ids=lambda each: type(each).__name__)


def story(emitter, steps, trace="trace"):
    """Return a run's requests, a list for each turn. Call ids restart in every run, as a local model's do."""
    history, turns, root = [says(TASK, "user")], [], f"{trace} root"
    for number, (store, result) in enumerate([*steps, (None, None)]):
        call_id, name, events, records = f"call_{number}", f"{trace} {number}", [], []
        reply = asks(call_id, TOOL, lager=store) if store else says("Alle gezählt.")
        attributes = emitter.model(history, reply, events, records)
        spans = [span(attributes, trace=trace, name=name, parent=root, at=(number, number + 0.5), events=events)]
        if store and (attributes := emitter.tool(call_id, {"lager": store}, result)):
            spans.append(span(attributes, trace=trace, parent=root, at=(number + 0.6, number + 0.9)))
        records = [log(*each, trace=trace, span=name, at=number + at / 1000) for at, each in enumerate(records)]
        turns.append([traces(*spans), logs(*records)])
        history = [*history, reply, answers(call_id, result)]
    turns[-1].append(traces(span(emitter.agent(), trace=trace, name=root, parent=None, at=(-1, number + 1))))
    return turns


def sent(turns):
    return [request for turn in turns for request in turn]


def told(steps):
    return [(TOOL, f'{{"lager":"{store}"}}', result) for store, result in steps]


@every_emitter
@pytest.mark.parametrize("every", [0, 1], ids=["at once", "as it runs"])
def test_a_healthy_run_has_each_step_once(emitter, every):
    events = assemble(*sent(story(emitter, HEALTHY)), every=every)
    [record], findings = analyse(events)
    assert calls(events) == told(HEALTHY)
    assert [event.text for event in events if event.kind == "message"] == [TASK, "Alle gezählt."]
    assert (record.model_calls, record.input_tokens, record.output_tokens) == (4, 400, 80)
    assert (record.agents, record.state, findings) == ([AGENT], "ended", [])


@every_emitter
def test_a_loop_pages_though_its_root_never_comes(emitter):
    assert alarms(assemble(*sent(story(emitter, STUCK)[:-1]), every=1)).count("page") == 1


@every_emitter
@pytest.mark.parametrize("every", [0, 1], ids=["at once", "as they run"])
def test_runs_interleaved_from_one_process_stay_apart(emitter, every):
    runs = [story(emitter, STUCK[:3], "one"), story(emitter, STUCK[:3], "two"), story(emitter, HEALTHY, "three")]
    events = assemble(*sent(turn for turns in zip(*runs, strict=True) for turn in turns), every=every)
    assert sorted(map(calls, by_run(events))) == sorted([told(STUCK[:3]), told(STUCK[:3]), told(HEALTHY)])
    assert "page" not in alarms(events)


def test_a_tool_that_the_provider_ran_is_a_call_after_its_model_call():
    def searches(number):
        call = {"type": "server_tool_call", "id": f"s{number}", "name": "web_search", "server_tool_call": {"q": "Oslo"}}
        result = {"type": "server_tool_call_response", "id": f"s{number}", "server_tool_call_response": {"hits": []}}
        return model_span([says("Find it.", "user")], {"role": "assistant", "parts": [call, result]})

    events = assemble(traces(searches(1), searches(2)))
    assert [event.kind for event in events] == ["message", "model", "tool", "model", "tool"]
    assert calls(events) == [("web_search", '{"q":"Oslo"}', '{"hits":[]}')] * 2


def test_the_model_that_answered_is_kept_where_it_is_not_the_one_asked_for():
    names = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "fast", "gen_ai.response.model": "gpt-4o"}
    [event] = assemble(traces(span(names)))
    assert (event.model, event.response_model) == ("fast", "gpt-4o")
