"""Claude Code's session logs, under `~/.claude/projects`, and its `stream-json` output.

Each line wraps an Anthropic message. A reply takes a line for each of its blocks, and each repeats the reply's usage.
A subagent has a log of its own, and some versions also copy its calls into the parent's log, as `progress` lines.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from mastwatch.events import Event, as_text
from mastwatch.ingest.files.chat import Chat
from mastwatch.ingest.files.reading import Reading, Record, Unfinished
from mastwatch.ingest.files.times import time_of
from mastwatch.providers import usage
from mastwatch.providers.messages import read_message
from mastwatch.values import dig, first, label

NAME = "Claude Code"

_NOT_TYPED_FLAGS = ("isMeta", "isCompactSummary")
_NOT_TYPED_TEXT = re.compile(r"<(?:task-notification|[a-z-]{1,40}-std(?:out|err))>")
"""Claude Code reports background tasks and the output of local commands as `user` messages."""
_NO_MODEL = "<synthetic>"
"""The model's name on a reply that Claude Code wrote itself."""


@dataclass
class _CopiedSubagent:
    """A subagent as its parent's `progress` lines show it: with its calls, but not its text or its final usage."""

    chat: Chat
    events: list[Event]
    reply_ids: set[tuple[str, str]] = field(default_factory=set)


class _Logs(Unfinished):
    def __init__(self) -> None:
        self.seen_lines: set[tuple[str, str]] = set()
        """A resumed or forked session begins with a copy of the earlier one's lines."""
        self.subagent_reply_ids: set[tuple[str, str]] = set()
        """The session and id of each reply in a subagent's own log."""
        self.copies: dict[str, _CopiedSubagent] = {}

    def finish(self, reading: Reading) -> None:
        for copy in self.copies.values():
            if copy.reply_ids.isdisjoint(self.subagent_reply_ids):
                copy.chat.close()
                reading.events += copy.events


def recognises(record: Record) -> bool:
    kind = label(record.get("type"))
    in_session = "sessionId" in record or "leafUuid" in record or ("session_id" in record and "uuid" in record)
    if kind in ("user", "assistant") and not isinstance(record.get("message"), dict):
        return False
    # Langfuse's rows have a session and a type too, but theirs is in capitals.
    return kind.islower() and "role" not in record and (in_session or kind.startswith("file-history"))


def read(record: Record, reading: Reading) -> None:
    kind, logs = record["type"], reading.state(_Logs)
    is_copy = kind == "progress" and dig(record, "data", "type") == "agent_progress"
    if not (is_copy or kind in ("user", "assistant", "result") or record.get("subtype") == "api_error"):
        return
    line = label(record.get("uuid")), label(record.get("timestamp"))
    if line[0] and line in logs.seen_lines:
        return
    logs.seen_lines.add(line)
    session = label(first(record, "sessionId", "session_id")) or reading.run
    if is_copy:
        _read_copy(record, session, logs, reading)
        return
    subagent = label(first(record, "agentId", "parent_tool_use_id")) or (
        "subagent" if record.get("isSidechain") else ""
    )
    if subagent and kind == "assistant":
        logs.subagent_reply_ids.add((session, label(dig(record, "message", "id"))))
    chat = reading.chat(f"{session}/{subagent}" if subagent else session)
    chat.conversation, chat.time = session, time_of(record.get("timestamp"))
    _read_line(record, chat)


def _read_copy(record: Record, session: str, logs: _Logs, reading: Reading) -> None:
    if not isinstance(line := record["data"].get("message"), dict):
        return
    run = f"{session}/{label(record['data'].get('agentId') or record.get('parentToolUseID')) or 'subagent'}"
    if run not in logs.copies:
        events: list[Event] = []
        logs.copies[run] = _CopiedSubagent(Chat(run, events.append, reading.complain), events)
    copy = logs.copies[run]
    if line.get("type") == "assistant":
        copy.reply_ids.add((session, label(dig(line, "message", "id"))))
    copy.chat.conversation, copy.chat.time = session, time_of(line.get("timestamp") or record.get("timestamp"))
    _read_line(line, copy.chat)


def _read_line(line: Record, chat: Chat) -> None:
    kind, raw = line.get("type"), line.get("message")
    if kind == "system":
        chat.add(Event(kind="model", error=True, result=as_text(line.get("error") or None)))
    elif kind == "result":
        if line.get("is_error") or line.get("subtype", "success") != "success":
            chat.add(Event(kind="run_end", error=True, result=label(line.get("result") or line.get("subtype"))))
    elif isinstance(raw, dict):
        _read_message(line, raw, chat)


def _read_message(line: Record, raw: Record, chat: Chat) -> None:
    message = read_message(raw, label(line.get("type")))
    not_typed = any(map(line.get, _NOT_TYPED_FLAGS)) or _NOT_TYPED_TEXT.match(message.text or "")
    if line.get("isApiErrorMessage"):
        chat.add(Event(kind="model", error=True, result=message.text))
    elif raw.get("model") == _NO_MODEL or (not_typed and message.role == "user" and not message.results):
        chat.note(message.text)
    elif message.role == "assistant":
        model = usage.from_object(raw.get("usage")).event(model=label(raw.get("model")) or None)
        model.stop_reason = label(raw.get("stop_reason")) or None
        chat.reply(message, model, label(raw.get("id")))
    else:
        chat.read(message)
