"""OpenAI's Chat Completions and Responses APIs, which many other providers also speak."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from mastwatch.providers import usage
from mastwatch.providers.advice import append_to_item, append_to_message
from mastwatch.providers.api import Api, Reply, Request, Stream, error_text
from mastwatch.providers.history import TEXTLESS_SYSTEM_MESSAGE, History
from mastwatch.providers.messages import read_message
from mastwatch.values import dig, label, objects

_STORED_RESPONSE = re.compile(r"/responses/([^/]+)(?:/cancel)?$")
_MAX_REFERENCES = 16


class _OpenAI(Api):
    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _user(body: Mapping[str, Any]) -> str:
    return label(body.get("safety_identifier") or body.get("user"))


def _forces_tool(body: Mapping[str, Any]) -> bool:
    return dig(body.get("tool_choice"), "type") in ("function", "custom")


class _ChunkStream(Stream):
    """Only the first choice is kept."""

    def __init__(self) -> None:
        self._head: dict[str, Any] = {}
        self._finish_reason = None
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[tuple[Any, defaultdict[str, list[str]]]] = []
        """Each call's id, and the pieces of its name and arguments."""
        self._call_at: dict[Any, int] = {}

    def add(self, event: Any) -> None:
        if not isinstance(event, dict):
            self.is_complete |= event == "[DONE]"
            return
        for name in ("id", "model", "usage", "error"):
            if event.get(name):
                self._head[name] = event[name]
        for choice in objects(event.get("choices")):
            if not choice.get("index"):
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
                self._add_delta(choice.get("delta") or {})

    def _add_delta(self, delta: dict[str, Any]) -> None:
        for name in ("content", "refusal"):
            if isinstance(text := delta.get(name), str) and text:
                self._texts[name].append(text)
        for piece in objects(delta.get("tool_calls")):
            at, call_id = self._call_at.get(piece.get("index")), piece.get("id")
            function = piece.get("function") or piece.get("custom") or {}
            # Some providers give every call the same index, or none. A new id with a name then begins the next call.
            if at is None or (call_id and call_id != self._calls[at][0] and function.get("name")):
                at = self._call_at[piece.get("index")] = len(self._calls)
                self._calls.append((call_id, defaultdict(list)))
            pieces = self._calls[at][1]
            for name, text in function.items():
                # Some providers repeat the whole name in every piece.
                if isinstance(text, str) and not (name == "name" and pieces[name] == [text]):
                    pieces[name].append(text)

    def body(self) -> dict[str, Any]:
        calls = [{"id": call_id, "function": _joined(pieces)} for call_id, pieces in self._calls]
        message = {"role": "assistant", **_joined(self._texts), "tool_calls": calls}
        return {**self._head, "choices": [{"message": message, "finish_reason": self._finish_reason}]}


def _joined(pieces: Mapping[str, list[str]]) -> dict[str, str]:
    return {name: "".join(parts) for name, parts in pieces.items()}


class ChatCompletions(_OpenAI):
    name = "chat_completions"
    history_field = "messages"
    read_fields = ("model", "tools", "tool_choice", "user", "safety_identifier")
    stream = _ChunkStream

    def serves(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def read_request(self, body: Mapping[str, Any], path: str = "") -> Request:
        return Request(
            history=self.history(body),
            model=label(body.get("model")),
            tools=body.get("tools"),
            user=_user(body),
            forces_tool=_forces_tool(body),
        )

    def read_reply(self, body: Mapping[str, Any]) -> Reply:
        choice = dig(body, "choices", 0)
        return Reply(
            messages=[read_message(dig(choice, "message"), "assistant")],
            id=label(body.get("id")),
            model=label(body.get("model")),
            usage=usage.from_object(body.get("usage")),
            stop_reason=label(dig(choice, "finish_reason")),
            error=error_text(body.get("error")),
        )

    def with_advice(self, item: Any, text: str) -> list[Any] | None:
        return (changed := append_to_message(item, text)) and [changed]


class _ResponseStream(Stream):
    def __init__(self) -> None:
        self._response: dict[str, Any] = {}
        self._items: list[Any] = []

    def add(self, event: Any) -> None:
        match event:
            case {"type": "response.output_item.done", "item": item}:
                self._items.append(item)
            case {"type": kind, "response": dict(response)}:
                self._response = self._response | response
                if kind in ("response.completed", "response.incomplete", "response.failed"):
                    self._response["status"] = response.get("status") or kind.removeprefix("response.")
                    self.is_complete = True
            case {"type": "error"} | {"error": dict()}:
                self._response = self._response | {"error": event.get("error") or event, "status": "failed"}

    def body(self) -> dict[str, Any]:
        # The last event may leave out the items that earlier ones have given.
        return {**self._response, "output": self._response.get("output") or self._items}


def _tools_item(history: History) -> Any:
    """Codex lists its tools in an item at the head of the history, which has the role of a system message."""
    is_textless = len(history) and history.summary(0) == TEXTLESS_SYSTEM_MESSAGE
    return history.items[0] if is_textless else None


class Responses(_OpenAI):
    name = "responses"
    history_field = "input"
    read_fields = (
        *ChatCompletions.read_fields,
        *("instructions", "conversation", "previous_response_id", "background"),
    )
    stream = _ResponseStream

    def serves(self, path: str) -> bool:
        return path.endswith("/responses")

    def fetched_id(self, path: str) -> str | None:
        """Return the id of the stored response that this path reads or cancels."""
        found = _STORED_RESPONSE.search(path)
        return found[1] if found else None

    def read_request(self, body: Mapping[str, Any], path: str = "") -> Request:
        history, previous = self.history(body), label(body.get("previous_response_id"))
        conversation = label(dig(body.get("conversation"), "id") or body.get("conversation"))
        follows, is_compaction = [previous, conversation], False
        for at in reversed(range(len(history))[-_MAX_REFERENCES:]):
            role = history.summary(at).role
            if role == "assistant":
                break
            if role == "other":
                item = history.item(at)
                follows.append(label(item.get("approval_request_id") or item.get("id")))
                is_compaction |= item["type"] == "compaction_trigger"
        return Request(
            history=history,
            model=label(body.get("model")),
            system=body.get("instructions"),
            tools=body.get("tools") or _tools_item(history),
            user=_user(body),
            conversation=conversation,
            follows=tuple(filter(None, follows)),
            is_partial=bool(previous or conversation),
            forces_tool=_forces_tool(body),
            is_compaction=is_compaction,
            in_background=body.get("background") is True,
        )

    def read_reply(self, body: Mapping[str, Any]) -> Reply:
        output, status = objects(body.get("output")), label(body.get("status"))
        return Reply(
            messages=[read_message(item, "assistant") for item in output],
            id=label(body.get("id")),
            item_ids=tuple(filter(None, (label(item.get("id")) for item in output[-_MAX_REFERENCES:]))),
            model=label(body.get("model")),
            usage=usage.from_object(body.get("usage")),
            stop_reason=label(dig(body, "incomplete_details", "reason")) or status,
            error=error_text(body.get("error")),
            is_pending=status in ("queued", "in_progress"),
            awaits_approval=any(item.get("type") == "mcp_approval_request" for item in output),
        )

    def with_advice(self, item: Any, text: str) -> list[Any] | None:
        if changed := append_to_item(item, text):
            return [changed]
        # A result with no place for text, such as a screenshot, may be followed by a message.
        return [item, {"role": "user", "content": text}] if read_message(item).results else None
