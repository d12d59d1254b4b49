"""Add advice (a nudge or an operator's note) to the end of a message, in a way that each provider accepts.

The text goes inside a tool's result where there is one, since providers refuse a message between a call and its result.
Each function returns a changed copy.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

SEPARATOR = "\n\n"


def append(text: str, advice: str) -> str:
    return f"{text}{SEPARATOR}{advice}" if text else advice


def with_text(content: Any, text: str, kind: str = "text") -> Any:
    """Return a string, or a list of content blocks whose text blocks have the type `kind`, with `text` at its end."""
    if not content:
        return text
    if isinstance(content, str):
        return append(content, text)
    blocks = list(content)
    for index, block in reversed(list(enumerate(blocks))):
        if isinstance(block, Mapping) and block.get("type") == "tool_result":
            blocks[index] = {**block, "content": with_text(block.get("content"), text)}
            return blocks
    match blocks:
        case [*rest, {"text": str(said)} as block]:
            return [*rest, {**block, "text": append(said, text)}]
    return [*blocks, {"type": kind, "text": text}]


def append_to_message(message: Any, text: str, kind: str = "text") -> Any:
    """Add to a message of the Messages or Chat Completions API. `None` if it is the model's own."""
    if isinstance(message, Mapping) and message.get("role") in ("user", "tool", "function"):
        return {**message, "content": with_text(message.get("content"), text, kind)}
    return None


def append_to_item(item: Any, text: str) -> Any:
    """Add to an input item of the Responses API. Return `None` if it cannot hold text, as with a screenshot."""
    match item:
        case {"type": "shell_call_output", "output": [*rest, dict(last)]}:
            return {**item, "output": [*rest, {**last, "stderr": append(last.get("stderr") or "", text)}]}
        case {"type": "function_call_output" | "custom_tool_call_output" | "apply_patch_call_output"}:
            return {**item, "output": with_text(item.get("output"), text, "input_text")}
        case {"type": str(kind), "output": str(output)} if kind.endswith("_call_output"):
            return {**item, "output": append(output, text)}
    return append_to_message(item, text, "input_text")


def append_to_content(content: Any, text: str) -> Any:
    """Add to a content of the Gemini API. `None` if it is the model's own."""
    if not isinstance(content, Mapping) or content.get("role") == "model":
        return None
    parts = content.get("parts") or []
    parts = [parts] if isinstance(parts, Mapping) else list(parts)
    for index, part in reversed(list(enumerate(parts))):
        for name in part.keys() & {"functionResponse", "function_response"}:
            result = part[name]
            parts[index] = {**part, name: {**result, "response": _with_advice_field(result.get("response"), text)}}
            return {**content, "parts": parts}
    return {**content, "parts": [*parts, {"text": text}]}


def _with_advice_field(response: Any, text: str) -> dict[str, Any]:
    """Add text to a function response. If it has `output` or `error`, Gemini reads only that field as the result."""
    fields = dict(response or {})
    for name in ("error", "output"):
        if name in fields:
            given = fields[name]
            return {**fields, name: append(given, text) if isinstance(given, str) else [given, text]}
    return {**fields, "notice": text}
