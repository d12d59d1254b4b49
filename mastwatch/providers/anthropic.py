"""Anthropic's Messages API."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from mastwatch.providers import usage
from mastwatch.providers.advice import append_to_message
from mastwatch.providers.api import Api, Reply, Request, Stream, error_text
from mastwatch.providers.messages import read_message
from mastwatch.values import dig, label, parsed


class _MessageStream(Stream):
    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, event: Any) -> None:
        match event:
            case {"type": "content_block_delta", "index": index, "delta": dict(delta)}:
                for name in ("text", "partial_json", "content"):
                    if piece := delta.get(name):
                        self._pieces[index, name].append(piece)
            case {"type": "content_block_start", "index": index, "content_block": dict(block)}:
                self._blocks[index] = block
            case {"type": "message_start", "message": dict(message)}:
                self._message, self._usage = message, message.get("usage") or {}
            case {"type": "message_delta", "delta": dict(delta)}:
                self._message |= delta
                self._usage |= {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            case {"type": "message_stop"}:
                self.is_complete = True
            case {"type": "error", "error": error}:
                self._message["error"] = error

    def body(self) -> dict[str, Any]:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, name), pieces in self._pieces.items():
            block, joined = blocks.setdefault(index, {}), "".join(pieces)
            block |= {"input": parsed(joined)} if name == "partial_json" else {name: (block.get(name) or "") + joined}
        return {**self._message, "usage": self._usage, "content": list(blocks.values())}


class Messages(Api):
    name = "messages"
    history_field = "messages"
    read_fields = ("model", "system", "tools", "tool_choice", "metadata", "thread")
    stream = _MessageStream

    def serves(self, path: str) -> bool:
        # OpenAI's Assistants API also posts to `.../threads/ID/messages`.
        return path.endswith("/messages") and "/threads/" not in path

    def read_request(self, body: Mapping[str, Any], path: str = "") -> Request:
        previous = label(dig(body.get("thread"), "previous_message_id"))
        user, session = label(dig(body.get("metadata"), "user_id")), ""
        # Claude Code writes its device, account and session into the user's id, as JSON.
        if user.startswith("{") and isinstance(ids := parsed(user), dict) and "session_id" in ids:
            user, session = label(ids.get("account_uuid")), label(ids["session_id"])
        return Request(
            history=self.history(body),
            model=label(body.get("model")),
            system=body.get("system"),
            tools=body.get("tools"),
            user=user,
            session=session,
            follows=(previous,) if previous else (),
            is_partial=bool(body.get("thread")),
            forces_tool=dig(body.get("tool_choice"), "type") == "tool",
        )

    def read_reply(self, body: Mapping[str, Any]) -> Reply:
        stop_reason = label(body.get("stop_reason"))
        return Reply(
            messages=[read_message({"content": body.get("content")}, "assistant")],
            id=label(body.get("id")),
            model=label(body.get("model")),
            usage=usage.from_object(body.get("usage")),
            stop_reason=stop_reason,
            error=error_text(body.get("error")),
            is_unfinished=stop_reason in ("pause_turn", "compaction"),
        )

    def with_advice(self, item: Any, text: str) -> list[Any] | None:
        return (changed := append_to_message(item, text)) and [changed]

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = "api_error" if status >= 500 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}
