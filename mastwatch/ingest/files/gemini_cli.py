"""Gemini CLI's sessions, `~/.gemini/tmp/*/chats/session-*`: one JSON object, or a header and then a message a line.

In the second form a message is written again, whole, each time that it gains token counts or a tool's result.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import PurePath

from mastwatch.events import Event, canonical_args
from mastwatch.ingest.command_output import gemini_result
from mastwatch.ingest.files.chat import Chat
from mastwatch.ingest.files.reading import Reading, Record, Unfinished, UnknownRecordError
from mastwatch.ingest.files.times import time_of
from mastwatch.providers import usage
from mastwatch.providers.messages import Message, read_message
from mastwatch.values import first, label, objects

NAME = "Gemini CLI"

_MESSAGE_TYPES = ("user", "gemini", "info", "warning", "error")
_INJECTED = "<session_context>"
"""Gemini CLI describes the workspace to the model in a `user` message that opens with this."""


@dataclass
class _Session:
    chat: Chat
    messages: dict[str, Record] = field(default_factory=dict)
    """The latest version of each message, with its times read."""


class _Sessions(Unfinished):
    def __init__(self) -> None:
        self.by_id: dict[str, _Session] = {}
        self.by_file: dict[str, _Session] = {}

    def finish(self, reading: Reading) -> None:
        for session in self.by_id.values():
            for message in session.messages.values():
                _read_message(message, session.chat)


def recognises(record: Record) -> bool:
    is_message = record.get("type") in _MESSAGE_TYPES and record.keys() >= {"id", "timestamp", "content"}
    return _is_header(record) or (is_message and "role" not in record) or "$set" in record or "$rewindTo" in record


def _is_header(record: Record) -> bool:
    return "sessionId" in record and "projectHash" in record


def read(record: Record, reading: Reading) -> None:
    sessions = reading.state(_Sessions)
    if _is_header(record):
        name = label(record["sessionId"]) or reading.run
        session = sessions.by_file[reading.file] = sessions.by_id.setdefault(name, _Session(reading.chat(name)))
        # A subagent's session is kept in a folder that is named after its parent's.
        session.chat.conversation = PurePath(reading.file).parent.name if record.get("kind") == "subagent" else name
    elif reading.file not in sessions.by_file:
        raise UnknownRecordError
    # `$set` and `$rewindTo` change what the model is shown next. What the agent had done is still part of the run.
    messages = sessions.by_file[reading.file].messages
    for message in [record] if "type" in record else objects(record.get("messages")):
        for timed in (message, *objects(message.get("toolCalls"))):
            timed["timestamp"] = time_of(timed.get("timestamp"))
        messages[label(message.get("id")) or f"#{len(messages)}"] = message


def _read_message(raw: Record, chat: Chat) -> None:
    chat.time, kind = raw["timestamp"] or chat.time, raw.get("type")
    # A tool's result is also repeated as a part of a `user` message, so only the text is taken from here.
    text = read_message({"content": raw.get("content")}).text
    if kind == "gemini":
        # After compressing the history, Gemini CLI writes the replies that it keeps again, as bare lists of parts.
        if first(raw, "model", "tokens", "toolCalls") or isinstance(raw.get("content"), str):
            _read_reply(raw, text, chat)
    elif kind == "error" and (text or "").lstrip("✕ ").startswith("[API Error"):
        chat.add(Event(kind="model", error=True, result=text))
    elif kind == "user" and text and text.startswith(_INJECTED):
        chat.note(text)
    elif kind == "user" and text:
        chat.read(Message("user", text=text))


def _read_reply(raw: Record, text: str | None, chat: Chat) -> None:
    records = objects(raw.get("toolCalls"))
    calls = [
        Event(
            kind="call_start",
            tool=label(record.get("name")),
            args=canonical_args(record.get("args")),
            call_id=label(record.get("id")) or None,
        )
        for record in records
    ]
    model = usage.from_object(raw.get("tokens")).event(model=label(raw.get("model")) or None)
    chat.reply(Message("assistant", text=text, calls=calls, hidden=bool(raw.get("thoughts"))), model)
    for call, record in zip(calls, records, strict=True):
        chat.time = record["timestamp"] or chat.time
        result = gemini_result(record.get("result"), record.get("status"))
        result.tool, result.call_id = call.tool, call.call_id
        chat.answer(result)
