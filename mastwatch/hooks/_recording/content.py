"""Read the text and size of messages from any framework. Their types differ, but they use the same few field names."""

from __future__ import annotations

from itertools import takewhile

from mastwatch.hooks._safety.values import snapshot
from mastwatch.values import field

# Fields that hold text or further parts, and fields that hold a tool's arguments or result as data.
_NESTING = frozenset(
    {"calls", "content", "function", "function_call", "function_response", "message", "output", "parts"}
    | {"blocks", "contents", "result", "results", "text", "thinking", "tool_calls", "toolResult", "toolUse"}
)
_DATA = frozenset({"args", "arguments", "input", "json", "response", "tool_kwargs"})
_MEASURED = _NESTING | _DATA
_MAX_DEPTH = 12


def size(value: object, depth: int = _MAX_DEPTH) -> int:
    """Count the characters of text, arguments and results in messages. Ids, images and files do not count."""
    if isinstance(value, str):
        return len(value)
    if value is None or depth == 0:
        return 0
    if isinstance(value, list | tuple):
        return sum(size(item, depth - 1) for item in value)
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if fields is None:
        fields = {name: getattr(value, name, None) for name in _MEASURED}
    return sum(
        len(snapshot(fields[name]) or "") if name in _DATA else size(fields[name], depth - 1)
        for name in fields.keys() & _MEASURED
    )


def text_of(content: object) -> str:
    """Join the text in a string or a list of content blocks."""
    if isinstance(content, str):
        return content
    blocks = content if isinstance(content, list | tuple) else ()
    texts = (block if isinstance(block, str) else field(block, "text") for block in blocks)
    return "\n".join(text for text in texts if text and isinstance(text, str))


def result_of(content: object) -> object:
    """Return a tool's result as plain text if it holds only text.

    Images are kept, because two different screenshots would otherwise look like the same result.
    """
    if isinstance(content, list) and all(isinstance(field(block, "text"), str) for block in content):
        return text_of(content)
    return "" if content is None else content


def system_prompt(messages: object) -> str:
    """Join the text of the system messages that a history begins with."""
    history = messages if isinstance(messages, list | tuple) else ()
    opening = takewhile(lambda message: field(message, "role") in ("system", "developer"), history)
    return text_of([text_of(field(message, "content") or field(message, "contents")) for message in opening])
