"""Read one chat message, in any of the formats that providers and conventions use.

Emitters mix these freely (OpenAI's messages inside GenAI attributes, Bedrock's blocks inside span events), so a message
is recognised by its shape and not by where it was found.
"""

from __future__ import annotations

from typing import Any

import msgspec

from mastwatch.events import Event, as_text, canonical_args
from mastwatch.values import dig, first, label, objects

_ROLES = {
    "ai": "assistant",
    "model": "assistant",
    "tool-call": "assistant",
    "human": "user",
    "developer": "system",
    "function": "tool",
}
_CALLS = {"tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call"}
_SERVER_CALLS = {"server_tool_use", "mcp_tool_use", "server_tool_call"}
_RESULTS = {
    "tool_call_response",
    "tool-result",
    "tool_result",
    "function_result",
    "function_call_output",
    "custom_tool_call_output",
}
_TEXTS = {"", "text", "input_text", "output_text", "refusal"}
_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_ARGUMENT_KEYS = ("arguments", "input", "args", "action", "actions", "operation", "queries", "code", "server_tool_call")
_RESULT_KEYS = ("response", "result", "output", "content", "results", "outputs", "tools", "server_tool_call_response")
_ITEM_ID_PREFIX = "fc_"
"""Some emitters give the Responses API's id of the output item, which no result quotes, as the call's id."""
_WITHHELD = ("<elided>", "__REDACTED__")
"""What emitters write in place of content that they were told to hide."""


class Message(msgspec.Struct):
    role: str
    name: str = ""
    text: str | None = None
    calls: list[Event] = []
    """The tools that it asks for, as `call_start` events."""
    results: list[Event] = []
    """The results that it brings, as `tool` events without arguments."""
    served: list[Event] = []
    """The calls that the provider ran itself, such as a web search: each a `call_start` and then a `tool` event."""
    finish_reason: str = ""
    hidden: bool = False
    """It has content that was withheld or is not text, so it is not an empty message."""


def standard_role(role: object) -> str:
    name = label(role).strip().lower()
    return _ROLES.get(name, name)


def is_message(raw: object) -> bool:
    if not isinstance(raw, dict):
        return False
    kind = label(raw.get("type"))
    return "role" in raw or kind in _CALLS or kind in _RESULTS or kind == "reasoning" or _is_tool_item(kind, raw)


def _is_tool_item(kind: str, raw: dict[str, Any]) -> bool:
    """The Responses API has an item type for each built-in tool: `shell_call`, `shell_call_output` and so on."""
    return kind.endswith(("_call", "_output")) and ("call_id" in raw or "id" in raw) and "role" not in raw


def read_message(raw: object, default_role: str = "user") -> Message:
    if not isinstance(raw, dict):
        return Message(default_role, text=raw if isinstance(raw, str) else None)
    kind = label(raw.get("type"))
    if kind in _CALLS:
        return Message("assistant", calls=[_call(raw)])
    if kind in _RESULTS:
        return Message("tool", results=[_result(raw)])
    if kind == "reasoning":
        return Message("reasoning")
    if kind and _is_tool_item(kind, raw):
        return _read_tool_item(kind, raw)

    role = standard_role(raw.get("role")) or default_role
    message = Message(role, label(raw.get("name")), finish_reason=label(raw.get("finish_reason")))
    content = first(raw, "parts", "content", "contents", "refusal")
    texts = []
    for part in content if isinstance(content, list) else () if content is None else (content,):
        text = _read_part(part, message)
        if text is None or text in _WITHHELD:
            message.hidden = True
        else:
            texts.append(text)
    if texts:
        message.text = "\n".join(texts)
    if not message.calls and (calls := raw.get("tool_calls") or raw.get("function_call")):
        message.calls = [_call(call) for call in objects([calls] if isinstance(calls, dict) else calls)]
    if role == "tool" and not message.results:
        message.results = [_result({**raw, "content": content if message.text is None else message.text})]
        message.text = None
    return message


def _read_tool_item(kind: str, raw: dict[str, Any]) -> Message:
    if kind.endswith("_output"):
        return Message("tool", results=[_result(raw)])
    call = _call(raw)
    call.tool = call.tool or kind.removesuffix("_call")
    if raw.get("call_id"):
        return Message("assistant", calls=[call])
    # With no `call_id`, the client is not expected to run the tool: the provider ran it, and the item has the result.
    return Message("assistant", served=[call, _served_result(raw)])


def _read_part(part: object, message: Message) -> str | None:
    """Return a part's text. A call or a result goes into `message`."""
    if not isinstance(part, dict):
        return part if isinstance(part, str) else None
    kind = label(part.get("type"))
    if kind == "text" and isinstance(text := part.get("content"), str):
        return text
    if kind in _CALLS:
        message.calls.append(_call(part))
    elif kind in _RESULTS:
        message.results.append(_result(part))
    elif kind in _SERVER_CALLS:
        message.served.append(_call(part))
    elif "tool_use_id" in part or kind == "server_tool_call_response":
        message.served.append(_served_result(part))
    elif isinstance(call := first(part, "toolUse", "functionCall", "function_call"), dict):
        message.calls.append(_call(call))
    elif isinstance(result := first(part, "toolResult", "functionResponse", "function_response"), dict):
        message.results.append(_result(result))
    elif kind in _TEXTS and isinstance(text := first(part, "content", "text", "refusal"), str):
        # Gemini gives its reasoning as text with a flag.
        return None if part.get("thought") else text
    return None


def _call(raw: dict[str, Any]) -> Event:
    function = nested if isinstance(nested := first(raw, "function", "custom"), dict) else raw
    call_id = label(first(raw, *_ID_KEYS))
    return Event(
        kind="call_start",
        tool=label(first(function, "name", "toolName")),
        args=arguments(first(function, *_ARGUMENT_KEYS)),
        call_id=None if call_id.startswith(_ITEM_ID_PREFIX) and "call_id" not in raw else call_id or None,
    )


def _result(raw: dict[str, Any]) -> Event:
    value = first(raw, *_RESULT_KEYS)
    # Gemini's results must be objects, so a client wraps plain text in one.
    if "type" not in raw and "response" in raw and isinstance(value, dict) and len(value) == 1:
        value = label(first(value, "output", "error")) or value
    return Event(
        kind="tool",
        tool=label(first(raw, "name", "toolName")) or None,
        result=result_text(value),
        error=raw.get("is_error") is True or raw.get("status") in ("error", "failed") or _holds_failure(raw),
        call_id=label(first(raw, *_ID_KEYS)) or None,
    )


def _holds_failure(raw: dict[str, Any]) -> bool:
    """Gemini marks a failure with an `error` key in the response, and a shell gives each command's outcome."""
    if raw.get("type") == "shell_call_output":
        return any(dig(command, "outcome", "exit_code") != 0 for command in objects(raw.get("output")))
    return "type" not in raw and bool(dig(raw, "response", "error"))


def _served_result(raw: dict[str, Any]) -> Event:
    value = first(raw, *_RESULT_KEYS, "error")
    result = _result(raw)
    result.result = result_text(_without_encrypted(value))
    result.error = result.error or bool(raw.get("error") or dig(value, "error_code"))
    return result


def _without_encrypted(value: Any, depth: int = 8) -> Any:
    """Encrypted content differs each time, so it would hide that two results are the same."""
    if isinstance(value, list) and depth:
        return [_without_encrypted(item, depth - 1) for item in value]
    if isinstance(value, dict):
        return {name: item for name, item in value.items() if not name.startswith("encrypted_")}
    return value


def arguments(value: object) -> str | None:
    return None if value is None or value in _WITHHELD else canonical_args(value)


def result_text(value: object) -> str | None:
    """Return a tool's result as text, without the list of text blocks that may wrap it."""
    if isinstance(value, list) and value:
        blocks = [dig(block, "text") for block in value if isinstance(block, dict) and _is_text_block(block)]
        if len(blocks) == len(value):
            return "\n".join(blocks)
    return None if value in _WITHHELD else as_text(value)


def _is_text_block(block: dict[str, Any]) -> bool:
    # A search hit may have a `text` too, and its other keys are part of the result.
    return isinstance(block.get("text"), str) and (len(block) == 1 or block.get("type") in ("text", "input_text"))
