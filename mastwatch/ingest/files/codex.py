"""Codex's session logs, `~/.codex/sessions/**/rollout-*.jsonl`. Each line wraps an item of the Responses API.

Nothing marks where a reply begins or ends. Its token counts are a line of their own, which some versions write before
the reply's items, some after them, and some after the results of its calls.
"""

from __future__ import annotations

import re

from mastwatch.events import Event, as_text
from mastwatch.ingest.command_output import read_codex_result
from mastwatch.ingest.files.chat import Chat
from mastwatch.ingest.files.reading import Reading, Record, UnknownRecordError
from mastwatch.ingest.files.times import time_of
from mastwatch.providers import usage
from mastwatch.providers.messages import Message, is_message, read_message
from mastwatch.values import dig, digest, label

NAME = "Codex"

_FIRST_LINE_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
"""Other programs also log a `type` and a `payload`, so a file must begin with one of these types."""
_INJECTED = re.compile(r"\s*(<\w+>|# AGENTS\.md)")
"""Codex adds its own context to the model's input as `user` messages that begin like this."""


def recognises(record: Record) -> bool:
    # The first versions wrote bare items, which are read as a message list, among lines of these two other kinds.
    is_early = record.keys() == {"record_type"} or record.keys() - {"git"} == {"id", "timestamp", "instructions"}
    return is_early or ("payload" in record and "timestamp" in record and isinstance(record.get("type"), str))


def read(record: Record, reading: Reading) -> None:
    if not isinstance(payload := record.get("payload"), dict):
        return
    session = reading.state(_Sessions).find(record["type"], payload, reading)
    session.chat.time = time_of(record["timestamp"])
    session.read(record["type"], payload)


class _Sessions:
    def __init__(self) -> None:
        self._by_id: dict[str, _Session] = {}
        self._by_file: dict[str, _Session] = {}

    def find(self, kind: str, payload: Record, reading: Reading) -> _Session:
        """Return the session that a line belongs to, which is that of the header before it."""
        current = self._by_file.get(reading.file)
        if current is None and kind not in _FIRST_LINE_TYPES:
            raise UnknownRecordError
        if kind == "session_meta" and (name := label(payload.get("id"))):
            if current and current.chat.run != name and not current.has_replied:
                # A fork's log holds its parent's header too, after its own.
                current.forked_from = self._by_id.get(name)
            else:
                current = self._by_id.get(name) or self._begin(name, payload, reading)
        self._by_file[reading.file] = current = current or _Session(reading.chat(reading.run))
        return current

    def _begin(self, name: str, header: Record, reading: Reading) -> _Session:
        session = self._by_id[name] = _Session(reading.chat(name))
        session.forked_from = self._by_id.get(label(header.get("forked_from_id")))
        parent = label(dig(header, "source", "subagent", "thread_spawn", "parent_thread_id"))
        # A subagent may start subagents of its own, and all of them belong to the first conversation.
        session.chat.conversation = self._by_id[parent].chat.conversation if parent in self._by_id else parent or name
        return session


class _Session:
    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.forked_from: _Session | None = None
        """The session that this one was forked from, while its copied lines are being read. After them it is `None`."""
        self.has_replied = False
        self._digests: set[str] = set()
        self._model: str | None = None
        self._total_tokens: object = None
        self._reply_is_open = False
        self._reply_has_usage = True
        self._failed_calls: set[str] = set()

    def read(self, kind: str, payload: Record) -> None:
        if kind == "session_meta":
            self.chat.instruct(label(dig(payload, "base_instructions", "text") or payload.get("instructions")) or None)
        elif kind == "turn_context":
            self._model = label(payload.get("model")) or None
        elif kind == "response_item":
            if not self._is_copied(payload):
                self._read_item(payload)
        elif payload.get("type") == "token_count":
            self._read_usage(payload.get("info"))
        elif payload.get("type") in ("error", "stream_error"):
            self.chat.add(Event(kind="model", model=self._model, error=True, result=label(payload.get("message"))))
        elif _reports_failed_call(payload):
            self._failed_calls.add(label(payload.get("call_id")))

    def _is_copied(self, value: object) -> bool:
        key = digest(as_text(value) or "")
        self._digests.add(key)
        return self.forked_from is not None and key in self.forked_from._digests

    def _read_usage(self, info: object) -> None:
        total = dig(info, "total_token_usage")
        # The same counts come again with each update of the rate limits.
        if not total or total == self._total_tokens:
            return
        self._total_tokens = total
        if self._is_copied(total):
            return
        self.forked_from, self.has_replied = None, True
        model = usage.from_object(dig(info, "last_token_usage")).event(model=self._model)
        if not self._reply_has_usage:
            self.chat.set_usage(model)
            self._reply_is_open, self._reply_has_usage = False, True
        elif self._reply_is_open:
            # The counts before these were those of a model call that wrote no item, such as a compaction.
            self.chat.add(model)
            self._reply_is_open = False
        else:
            # These counts come before the items of their reply.
            self.chat.close()
            self.chat.set_usage(model)
            self._reply_is_open = True

    def _read_item(self, item: Record) -> None:
        # Codex leaves out the ids of items, by which a call that the provider ran is recognised.
        item = {"id": None} | item
        if not is_message(item) or (message := read_message(item)).role == "reasoning":
            return
        if message.role == "assistant":
            self._read_reply(message)
            return
        self._reply_is_open = False
        for result in message.results:
            read_codex_result(result)
            result.error = result.error or result.call_id in self._failed_calls
        if message.role == "system" or _INJECTED.match(message.text or ""):
            self.chat.note(message.text)
        else:
            self.chat.read(message)

    def _read_reply(self, part: Message) -> None:
        if self._reply_is_open:
            self.chat.reply(part, more=True)
        else:
            self.chat.reply(part, Event(kind="model", model=self._model))
            self._reply_is_open, self._reply_has_usage = True, False


def _reports_failed_call(event: Record) -> bool:
    """Say whether this is one of the `..._end` events that tell how a command, a patch or an MCP call went."""
    outcome = event.get("result")
    return event.get("success") is False or bool(dig(outcome, "Err") or dig(outcome, "Ok", "isError"))
