"""Google's Gemini API, and Vertex AI's form of it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from mastwatch.providers import usage
from mastwatch.providers.advice import append_to_content
from mastwatch.providers.api import Api, Reply, Request, Stream, error_text
from mastwatch.providers.messages import read_message
from mastwatch.values import dig, label, objects

_PATH = re.compile(r"/models/(.+)(?::|%3A)(?:generateContent|streamGenerateContent)$")


class _ContentStream(Stream):
    """Each event is a reply that holds the next parts. No event marks the end, since usage may follow the last part."""

    def __init__(self) -> None:
        self._head: dict[str, Any] = {}
        self._finish_reason = None
        self._parts: list[dict[str, Any]] = []

    def add(self, event: Any) -> None:
        if isinstance(event, dict):
            self._head |= event
            for candidate in objects(event.get("candidates")):
                if not candidate.get("index"):
                    self._finish_reason = candidate.get("finishReason") or self._finish_reason
                    self._parts += objects(dig(candidate, "content", "parts"))

    def body(self) -> dict[str, Any]:
        parts: list[dict[str, Any]] = []
        for is_text, group in groupby(self._parts, lambda part: "text" in part and not part.get("thought")):
            alike = list(group)
            parts += [{"text": "".join(part["text"] for part in alike)}] if is_text else alike
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": self._finish_reason}
        return {**self._head, "candidates": [candidate]}


class GenerateContent(Api):
    name = "generate_content"
    history_field = "contents"
    read_fields = ("systemInstruction", "system_instruction", "tools", "toolConfig")
    stream = _ContentStream

    def serves(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def read_request(self, body: Mapping[str, Any], path: str = "") -> Request:
        named, calling = _PATH.search(path), dig(body.get("toolConfig"), "functionCallingConfig")
        return Request(
            history=self.history(body),
            model=named[1] if named else "",
            system=body.get("systemInstruction") or body.get("system_instruction"),
            tools=body.get("tools"),
            forces_tool=dig(calling, "mode") == "ANY" and len(dig(calling, "allowedFunctionNames") or ()) == 1,
        )

    def read_reply(self, body: Mapping[str, Any]) -> Reply:
        candidate = dig(body, "candidates", 0)
        return Reply(
            messages=[read_message(dig(candidate, "content"), "assistant")],
            id=label(body.get("responseId")),
            model=label(body.get("modelVersion")),
            usage=usage.from_object(body.get("usageMetadata")),
            stop_reason=label(dig(candidate, "finishReason") or dig(body, "promptFeedback", "blockReason")),
            error=error_text(body.get("error")),
        )

    def with_advice(self, item: Any, text: str) -> list[Any] | None:
        return (changed := append_to_content(item, text)) and [changed]

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        name = "UNAVAILABLE" if status >= 500 else "FAILED_PRECONDITION"
        return {"error": {"code": status, "message": message, "status": name}}
