"""OpenHands' events: a saved trajectory, an evaluation's `history`, or a conversation's folder with a file for each.

Before version 1 an event has an `action` or an `observation`. Since then it has a `kind`.
"""

from __future__ import annotations

import re
from pathlib import PurePath

from mastwatch.events import Event, canonical_args
from mastwatch.ingest.files.chat import Chat
from mastwatch.ingest.files.reading import Reading, Record
from mastwatch.ingest.files.times import time_of
from mastwatch.providers import usage
from mastwatch.providers.messages import Message, read_message
from mastwatch.values import dig, first, label, objects

NAME = "OpenHands"

_CLASS_NAME = re.compile("[A-Z][A-Za-z]+")
_NOT_STEPS = ("change_agent_state", "agent_state_changed", "recall", "condensation", "condense", "null")
_STILL_RUNNING = "-1"
"""The exit code of a command that has not ended when its output is reported."""


class _UsageByResponse(dict[str, Record]):
    """Version 1 keeps token counts apart from its events, in the conversation's `base_state.json`."""


def recognises(record: Record) -> bool:
    if "kind" in record:
        return "source" in record and "timestamp" in record and _CLASS_NAME.fullmatch(label(record["kind"])) is not None
    is_step = ("action" in record and "args" in record) or ("observation" in record and "extras" in record)
    return is_step or record.keys() >= {"agent", "workspace", "max_iterations"}


def read(record: Record, reading: Reading) -> None:
    folder = PurePath(reading.file).parent
    chat = reading.chat(str(folder.parent) if folder.name == "events" and reading.run == reading.file else reading.run)
    chat.time = time_of(record.get("timestamp")) or chat.time
    kind = first(record, "action", "observation")
    if "kind" in record:
        _read_event(record, chat, reading.state(_UsageByResponse))
    elif isinstance(metrics := dig(record, "stats", "usage_to_metrics"), dict):
        calls = (call for each in metrics.values() for call in objects(dig(each, "token_usages")))
        reading.state(_UsageByResponse).update({label(call.get("response_id")): call for call in calls})
    elif kind == "agent_state_changed" and dig(record, "extras", "agent_state") == "error":
        chat.add(Event(kind="run_end", error=True, result=label(dig(record, "extras", "reason")) or None))
    elif kind in _NOT_STEPS or (record.get("source") == "user" and kind != "message"):
        return
    elif "args" in record:
        _read_action(label(kind), record, chat)
    elif kind and kind != "think":
        running = label(dig(record, "extras", "metadata", "exit_code")) == _STILL_RUNNING
        error = kind == "error" or (record.get("success") is False and not running)
        _answer(chat, record.get("cause"), label(record.get("content")), error=error)


def _read_action(action: str, record: Record, chat: Chat) -> None:
    args = record["args"] if isinstance(record["args"], dict) else {}
    text = label(args.get("content") if action in ("system", "message") else args.get("thought"))
    response = dig(record, "tool_call_metadata", "model_response")
    counts, name = dig(response, "usage"), label(dig(response, "model"))
    if action == "system":
        chat.tools = args.get("tools")
        chat.instruct(text)
    elif record.get("source") == "user":
        chat.read(Message("user", text=text))
    else:
        reply = Message("assistant", text=label(args.get("final_thought")) or text)
        if action not in ("message", "finish", "think"):
            tool = label(dig(record, "tool_call_metadata", "function_name")) or action
            reply.calls = [_call(tool, record.get("id"), args, "thought")]
        model = usage.from_object(counts).event(model=name or None) if counts else None
        chat.reply(reply, model, label(dig(response, "id")))


def _read_event(record: Record, chat: Chat, usages: _UsageByResponse) -> None:
    kind, call_id, response = record["kind"], record.get("tool_call_id"), label(record.get("llm_response_id"))
    counts = usages.get(response) if response else None
    model = usage.from_object(counts).event(model=label(counts.get("model")) or None) if counts else None
    if kind == "SystemPromptEvent":
        chat.tools = record.get("tools")
        chat.instruct(label(dig(record, "system_prompt", "text")))
    elif kind == "MessageEvent" and (message := read_message(record.get("llm_message"))).role == "assistant":
        chat.reply(message, model)
    elif kind == "MessageEvent":
        chat.read(message)
    elif kind == "ConversationErrorEvent":
        cause = ": ".join(filter(None, (label(record.get("code")), label(record.get("detail")))))
        chat.add(Event(kind="run_end", error=True, result=cause or None))
    elif kind == "ActionEvent":
        args = record.get("action") or dig(record, "tool_call", "arguments")
        call = _call(label(record.get("tool_name")), call_id, args, "kind")
        thought = read_message({"content": record.get("thought")}).text
        chat.reply(Message("assistant", text=thought, calls=[call]), model, response)
    elif kind == "ObservationEvent":
        seen = record.get("observation")
        text = read_message({"content": dig(seen, "content") or dig(seen, "output")}).text
        failed = label(dig(seen, "exit_code")) not in ("", "0", _STILL_RUNNING)
        _answer(chat, call_id, text or "", error=failed or bool(dig(seen, "is_error")))
    elif call_id:
        _answer(chat, call_id, label(first(record, "error", "rejection_reason")), error=True)


def _call(tool: str, call_id: object, args: object, leave_out: str) -> Event:
    if isinstance(args, dict):
        args = {key: value for key, value in args.items() if key != leave_out}
    return Event(kind="call_start", tool=tool, args=canonical_args(args), call_id=label(call_id) or None)


def _answer(chat: Chat, call_id: object, text: str, *, error: bool) -> None:
    chat.read(Message("tool", results=[Event(kind="tool", result=text, error=error, call_id=label(call_id) or None)]))
