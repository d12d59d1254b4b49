"""A model call's raw request and response, as a provider's client or LangChain has them."""

from __future__ import annotations

from typing import Any

from mastwatch.ingest.dialects.build import Exchange
from mastwatch.providers import usage
from mastwatch.providers.messages import is_message, read_message
from mastwatch.values import dig, label


def read_request(found: Exchange, request: object) -> bool:
    """Take the messages, the system prompt and the tools. Return whether there was a list of messages."""
    messages = dig(request, "messages") or dig(request, "input") or dig(request, "contents") or request
    if isinstance(messages, str) and messages is not request:
        messages = [{"role": "user", "content": messages}]
    # LangChain sends a batch of one.
    if isinstance(dig(messages, 0), list):
        messages = dig(messages, 0)
    if not isinstance(messages, list) or not messages:
        return False
    messages = list(map(_with_role, messages))
    if not all(map(is_message, messages)):
        return False
    found.inputs, found.tools = messages, found.tools or dig(request, "tools")
    found.instructions = read_message({"content": dig(request, "system") or dig(request, "instructions")}).text
    return True


def read_response(found: Exchange, response: object) -> None:
    """Take the reply, and the token counts if any are missing."""
    generation = dig(response, "generations", 0, 0) or dig(response, "generations", 0)
    choice = generation or dig(response, "choices", 0) or dig(response, "candidates", 0) or response
    # Gemini has the message under `content`, where the others have it under `message`.
    inner = dig(choice, "content") if dig(choice, "content", "parts") else dig(choice, "message")
    reply = _with_role(inner if isinstance(inner, dict) else response)
    counts = dig(reply, "usage_metadata") or dig(response, "usage_metadata") or dig(response, "usage")
    if counts and not (found.usage.input and found.usage.output):
        found.usage = usage.from_object(counts)
    if isinstance(items := dig(response, "output") or response, list):
        found.outputs = _listed_reply(items)
    elif is_message(reply) or dig(reply, "content") or dig(reply, "tool_calls"):
        found.outputs = [reply]
    elif isinstance(text := dig(generation, "text"), str):
        found.outputs = [text]


def _listed_reply(items: list[Any]) -> list[Any]:
    """A list holds the reply's messages, its tool calls alone (from the Vercel AI SDK), or the parts of its content."""
    if any(map(is_message, items)):
        return items
    return [{"tool_calls" if dig(items, 0, "toolName") else "content": items}]


def _with_role(message: Any) -> Any:
    """LangChain has a class where others have a role, and may keep the fields under `kwargs` or `data`."""
    if not isinstance(message, dict):
        return message
    if is_message(message):
        calls = message.get("tool_calls") or dig(message, "additional_kwargs", "tool_calls")
        return message | {"tool_calls": calls} if calls else message
    fields = dig(message, "kwargs") or dig(message, "data") or message
    path = message.get("id")
    kind = label(path[-1] if isinstance(path, list) and path else message.get("type")).lower()
    if not kind or not isinstance(fields, dict) or "content" not in fields:
        return message
    return _with_role({"role": kind.removesuffix("chunk").removesuffix("message"), **fields})
