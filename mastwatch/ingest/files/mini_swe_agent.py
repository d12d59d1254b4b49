"""mini-swe-agent's `.traj.json`. Version 1 writes commands in text; version 2 may also call a tool."""

from __future__ import annotations

from mastwatch.events import Event
from mastwatch.ingest.files.chat import Chat
from mastwatch.ingest.files.reading import Reading, Record
from mastwatch.ingest.files.times import time_of
from mastwatch.ingest.text_actions import failed
from mastwatch.providers import usage
from mastwatch.providers.messages import Message, read_message
from mastwatch.values import dig, label, objects

NAME = "mini-swe-agent"


def recognises(record: Record) -> bool:
    info = record.get("info")
    tagged = label(record.get("trajectory_format")).startswith(NAME)
    return "messages" in record and (tagged or (isinstance(info, dict) and "exit_status" in info))


def read(record: Record, reading: Reading) -> None:
    chat = reading.new_chat()
    for raw in objects(record["messages"]):
        response = raw if "output" in raw and "usage" in raw else dig(raw, "extra", "response")
        written = raw.get("timestamp") or dig(raw, "extra", "timestamp") or dig(response, "created")
        chat.time = time_of(written) or chat.time
        # A person at the terminal may break in, and version 2 marks what they typed.
        chat.unattended = not label(dig(raw, "extra", "interrupt_type")).startswith("User")
        if raw.get("role") != "exit":
            _add(raw, response, chat)
    chat.close()
    if status := label(dig(record, "info", "exit_status")):
        chat.add(Event(kind="run_end") if status == "Submitted" else Event(kind="run_end", error=True, result=status))


def _add(raw: Record, response: object, chat: Chat) -> None:
    counts, name = dig(response, "usage"), label(dig(response, "model"))
    model = usage.from_object(counts).event(model=name or None) if counts else None
    # With the Responses API a reply is the whole response, which holds a list of items.
    messages = list(map(read_message, objects(raw["output"]))) if response is raw else [read_message(raw)]
    replies = [message for message in messages if message.role == "assistant"]
    for number, reply in enumerate(replies):
        chat.reply(reply, model, more=number > 0)
    if messages and not replies:
        if model:
            # The agent drops a reply that it cannot parse, and records its cost on the error message.
            chat.reply(Message("assistant", hidden=True), model)
        for result in messages[0].results:
            result.error = failed(result.result or "")
        chat.read(messages[0])
