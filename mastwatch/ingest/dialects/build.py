"""Build observations from the values that a dialect has found."""

from __future__ import annotations

import re
from itertools import chain, islice, takewhile
from typing import Any

import msgspec

from mastwatch.events import Event, as_text, as_value
from mastwatch.ingest.history import History, opening
from mastwatch.ingest.instructions import instructions_event
from mastwatch.ingest.observation import Kind, Observation
from mastwatch.ingest.records import Attributes, Span
from mastwatch.ingest.text_actions import answered_action
from mastwatch.providers.messages import Message, arguments, read_message, result_text
from mastwatch.providers.usage import Usage
from mastwatch.values import MAX_COUNT, dig, digest, label

_MAX_NEW_MESSAGES = 256
"""How far back an input is searched for the last reply."""
_MAX_NEW_TEXTS = 3
_FIRST_CALL_WITHIN = 16
_MAX_CALLS = 256
_SIGNATURE_KEYS = {"args", "kwargs", "sanitize_inputs_outputs"}
_INDEX = re.compile("[0-9]{1,6}")


class Identity(msgspec.Struct, gc=False):
    agent: str = ""
    run: str = ""
    """The run's name: its conversation, unless the dialect has a better one."""
    conversation: str = ""
    user: str = ""
    tags: tuple[str, ...] = ()


class Exchange(msgspec.Struct, kw_only=True, gc=False):
    """One model call. Messages may be in any format that `read_message` knows, and `None` means not captured."""

    model: str = ""
    response_model: str = ""
    """The model that answered, where the sender names it apart from the one that was asked for."""
    dollars: float | None = None
    usage: Usage = msgspec.field(default_factory=Usage)
    stop_reason: str = ""
    response_id: str = ""
    instructions: str | None = None
    tools: object = None
    inputs: History | list[Any] | None = None
    inputs_recovered: bool = False
    """Whether the inputs are complete even though the span was truncated at the attribute limit."""
    outputs: list[Any] | None = None
    input_size: int | None = None


def observation(span: Span, kind: Kind, events: list[Event]) -> Observation:
    # A call with no parent is a trace of its own, so it is routed by service to meet the rest of its run.
    route = span.trace if span.parent or kind == "scope" else span.source.service_route
    return Observation(
        route=route,
        kind=kind,
        events=events,
        trace=span.trace,
        span=span.id,
        parent=span.parent,
        start=span.start,
        end=span.end,
        emitter=span.source.emitter,
    )


def error_text(span: Span) -> str | None:
    for name, attributes in span.events:
        if name == "exception" and (text := label(attributes.get("exception.message"))):
            return text
    text = span.status.partition("Traceback (most recent call last)")[0]
    # A bare error code does not say what went wrong, so it is dropped. Otherwise different failures would look equal.
    return text if text and text != span.attributes.get("error.type") else None


def tool(span: Span, who: Identity, name: object, call_id: object, args: object, result: object) -> Observation:
    text = result_text(result)
    event = Event(
        kind="tool",
        run=who.run,
        conversation=who.conversation,
        user=who.user,
        tags=who.tags,
        service=span.source.service,
        release=span.source.release,
        id=span.id,
        time=span.end or None,
        duration=span.end - span.start or None,
        agent=who.agent,
        tool=label(name),
        args=arguments(args),
        result=error_text(span) if span.failed and not text else text,
        error=span.failed,
        call_id=label(call_id) or None,
    )
    return observation(span, "tool", [event])


def named_arguments(args: object) -> object:
    """Take the arguments out of a wrapped function's `{"args": [], "kwargs": {...}}`."""
    call = as_value(args) if isinstance(args, str) and '"kwargs"' in args else args
    if isinstance(call, dict) and isinstance(call.get("kwargs"), dict) and call.keys() <= _SIGNATURE_KEYS:
        return args if call.get("args") else call["kwargs"]
    return args


def scope(span: Span, who: Identity, *, is_agent: bool) -> Observation:
    """Describe a span that encloses others. Its text and token totals repeat its children's, so they are ignored."""
    name = who.agent if is_agent else ""
    events = []
    if name or not span.parent:
        failure = error_text(span) if span.failed else None
        events.append(Event(kind="run_end", agent=name, error=span.failed, result=failure))
    elif who.conversation or who.user or who.tags:
        # This event only carries the conversation, user and tags, which some senders put only on enclosing spans.
        events.append(Event(kind="run_start"))
    for event in events:
        event.conversation, event.user, event.tags = who.conversation, who.user, who.tags
    observed = observation(span, "scope", events)
    observed.final = not span.parent and (is_agent or span.failed)
    return observed


def model(span: Span, who: Identity, exchange: Exchange) -> Observation:
    call = exchange.usage.event(
        duration=span.end - span.start or None,
        model=exchange.model or None,
        response_model=exchange.response_model if exchange.response_model not in ("", exchange.model) else None,
        dollars=exchange.dollars,
        stop_reason=exchange.stop_reason or None,
        error=span.failed,
        result=error_text(span) if span.failed else None,
    )
    observed = observation(span, "model", [])
    observed.has_content = bool(exchange.inputs) or exchange.outputs is not None
    observed.response = exchange.response_id and digest(exchange.response_id)
    if exchange.inputs:
        prompt, observed.opening = opening(exchange.inputs)
        prompt = exchange.instructions or prompt
        observed.instructions = digest(prompt) if prompt else ""
        whole = _add_inputs(observed, exchange.inputs, prompt, cut=span.truncated and not exchange.inputs_recovered)
        # Instructions that were truncated at the attribute limit would look like a change, so they are skipped.
        if not (span.truncated and observed.earlier_reply) and (told := instructions_event(prompt, exchange.tools)):
            observed.events.insert(0, told)
        if span.truncated or exchange.outputs is None:
            _recall_calls(observed, exchange.inputs)
        if whole and not span.truncated and exchange.input_size is not None:
            call.input_size = min(exchange.input_size, MAX_COUNT)
    observed.events.append(call)
    if exchange.outputs is not None and not (span.failed and not exchange.outputs):
        replies = [read_message(raw, "assistant") for raw in exchange.outputs[:_MAX_CALLS]]
        call.output_size = add_reply(observed, replies)
        call.stop_reason = call.stop_reason or (replies[-1].finish_reason if replies else "") or None
    place(observed.events, span, who)
    return observed


def place(events: list[Event], span: Span, who: Identity) -> None:
    for event in events:
        event.run, event.service, event.release = who.run, span.source.service, span.source.release
        event.agent = event.agent or who.agent
    for head in events[:1]:
        head.conversation, head.user, head.tags = who.conversation, who.user, who.tags


def input_events(message: Message) -> list[Event]:
    if not message.text:
        return message.results
    outside = message.role == "user" and not message.results
    return [*message.results, Event(kind="message", role="user" if outside else "system", text=message.text)]


def _add_inputs(observed: Observation, inputs: History | list[Any], prompt: str | None, *, cut: bool) -> bool:
    """Add what follows the last reply, since the rest is history. Return whether the history was sent."""
    new: list[Event] = []
    backwards = map(read_message, islice(reversed(inputs), _MAX_NEW_MESSAGES))
    for message in backwards:
        if message.role == "assistant" and not message.results:
            # The Responses API lists one reply as its text and then an item for each call.
            reply = takewhile(lambda part: part.role == "assistant", chain([message], backwards))
            text = next((part.text for part in reply if part.text), None)
            observed.earlier_reply = reply_key(text, message.calls)
            # A truncated input may end in the same old turn every time, and an action in text has no id to reveal that.
            if new and not (cut or message.calls) and (answered := answered_action(text, new[0].text, prompt)):
                new[0] = answered[1]
            break
        if message.role != "system":
            new[:0] = input_events(message)
    results = [event for event in new if event.kind == "tool"][:_MAX_CALLS]
    observed.events += results + [event for event in new if event.kind == "message"][-_MAX_NEW_TEXTS:]
    # If there are tool results but no earlier reply, the provider stores the history and it was not sent.
    return bool(observed.earlier_reply or not results)


def _recall_calls(observed: Observation, inputs: History | list[Any]) -> None:
    """When the reply is missing, get each result's tool and arguments, and a key for the run, from the history."""
    early = (call.call_id for raw in islice(inputs, _FIRST_CALL_WITHIN) for call in read_message(raw).calls)
    if first_call := next(filter(None, early), None):
        observed.first_call = digest(first_call)
    results = {event.call_id: event for event in observed.events if event.kind == "tool" and event.call_id}
    for raw in islice(reversed(inputs), _MAX_NEW_MESSAGES):
        if not results:
            break
        for call in read_message(raw).calls:
            if result := results.pop(call.call_id or "", None):
                result.tool, result.args = call.tool, call.args


def reply_key(text: str | None, calls: list[Event]) -> str:
    """Many replies have no text, so the last call is part of what tells one from another."""
    return digest((text or "").strip(), f"{calls[-1].tool} {calls[-1].args}" if calls else "")


def add_reply(observed: Observation, replies: list[Message]) -> int | None:
    """Add a reply's text and the calls that it asks for. Return its size, if its content was captured."""
    texts: list[str] = []
    calls: list[Event] = []
    served: list[Event] = []
    size, hidden = 0, False
    for reply in replies:
        if reply.text is not None:
            texts.append(reply.text)
        calls += reply.calls
        served += reply.served
        hidden |= reply.hidden
    if hidden and not (texts or calls or served):
        return None
    del calls[_MAX_CALLS:]
    text = "\n".join(filter(None, texts))
    observed.reply = reply_key(text, calls)
    if served:
        observed.events += _finished_calls(served[: 2 * _MAX_CALLS])
    if text or not (calls or served):
        observed.events.append(Event(kind="message", text=text))
    observed.events += calls
    for call in calls:
        size += len(call.tool or "") + len(call.args or "")
    return min(len(text) + size, MAX_COUNT)


def _finished_calls(served: list[Event]) -> list[Event]:
    """Pair the calls that the provider ran itself with their results, by id or else in order."""
    calls = [event for event in served if event.kind == "call_start"]
    results = [event for event in served if event.kind == "tool"]
    for call in calls:
        call.kind = "tool"
        if (at := next((at for at, result in enumerate(results) if result.call_id == call.call_id), None)) is not None:
            result = results.pop(at)
            call.result, call.error = result.result, result.error
    return calls


def size_of(value: object) -> int:
    return len(as_text(value) or "")


def unflatten(attributes: Attributes, prefix: str, drop: tuple[str, ...] = ()) -> tuple[list[Any] | None, int]:
    """Rebuild a list from keys such as `prefix.0.tool_calls.1.id`, without the path steps in `drop`.

    Also return the characters in its values. The list is `None` if there is no such key.
    """
    root: dict[Any, Any] = {}
    size = 0
    for key, value in attributes.items():
        if not key.startswith(prefix):
            continue
        size += len(value) if isinstance(value, str) else 0
        steps = [step for step in key[len(prefix) :].split(".", 8) if step not in drop]
        node = root
        for step in steps[:-1]:
            if not isinstance(node.get(step), dict):
                node[step] = {}
            node = node[step]
        if steps:
            node[steps[-1]] = value
    rebuilt = _with_lists(root, 8)
    return (rebuilt if isinstance(rebuilt, list) else None), size


def _with_lists(node: Any, depth: int) -> Any:
    if not isinstance(node, dict) or not node or not depth:
        return node
    if all(map(_INDEX.fullmatch, node)):
        return [_with_lists(node[index], depth - 1) for index in sorted(node, key=int)]
    return {key: _with_lists(value, depth - 1) for key, value in node.items()}


def finish_reason(value: object) -> str:
    return label(dig(value, 0) if isinstance(value, list) else value)
