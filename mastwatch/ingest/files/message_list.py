"""Messages of OpenAI's Chat Completions or Responses, or Anthropic's: a list, a request body, or one a line."""

from __future__ import annotations

from typing import Any

from mastwatch.ingest.command_output import read_report
from mastwatch.ingest.files.chat import Chat
from mastwatch.ingest.files.reading import Reading, Record
from mastwatch.providers.messages import is_message, read_message
from mastwatch.values import first, label, objects

NAME = "message lists"

_CONTENT_KEYS = frozenset(("content", "contents", "parts", "refusal", "tool_calls", "function_call"))


def recognises(record: Record) -> bool:
    messages = record.get("messages")
    if isinstance(messages, list):
        return not messages or any(map(_is_readable, messages))
    return _is_bare_message(record)


def is_list(items: list[Any]) -> bool:
    return bool(items) and _is_bare_message(items[0])


def _is_bare_message(record: Any) -> bool:
    return _is_readable(record) and "kind" not in record


def _is_readable(raw: Any) -> bool:
    """Many other logs have a `role` too. Where one keeps its content under keys of its own, it is not this format."""
    return is_message(raw) and ("role" not in raw or not _CONTENT_KEYS.isdisjoint(raw))


def read(record: Record, reading: Reading) -> None:
    if _is_bare_message(record):
        _add(record, reading.chat(reading.run))
        return
    chat = reading.new_chat(label(first(record, "run", "id")))
    chat.tools = record.get("tools")
    chat.instruct(read_message({"content": record.get("system")}).text)
    for position, message in enumerate(record["messages"], 1):
        if _is_readable(message):
            _add(message, chat)
        else:
            reading.complain(f"message {position} has no `{'content' if is_message(message) else 'role'}`")
    chat.close()


def _add(raw: Record, chat: Chat) -> None:
    message = read_message(raw)
    for result in message.results:
        read_report(result)
    if message.role == "assistant":
        # A reply whose calls are listed under a key that we do not know is not a blank one.
        message.hidden |= any(objects(value) for key, value in raw.items() if key not in _CONTENT_KEYS)
        # The Responses API lists each call of one reply as an item of its own, with no role.
        chat.reply(message, more="role" not in raw and chat.is_replying)
    else:
        chat.read(message)
