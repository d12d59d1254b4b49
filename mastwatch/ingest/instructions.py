"""An agent's system prompt and tool definitions, as an `instructions` event."""

from __future__ import annotations

import functools

from mastwatch.events import Event, as_text
from mastwatch.values import dig, first, label, parsed

_MAX_TOOLS = 256
_MAX_TOOLS_CHARS = 15_000
"""Longer text would be truncated when it is stored, and would no longer be valid JSON."""
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


def instructions_event(prompt: str | None, tools: object = None) -> Event | None:
    """`tools` is a list of definitions in any provider's shape, or the JSON of one."""
    listed = _listed_once(tools) if tools is None or isinstance(tools, str) else _listed(tools)
    return Event(kind="instructions", role="system", text=prompt or None, args=listed) if prompt or listed else None


def _listed(tools: object) -> str | None:
    """Return a JSON list of `name`, `description` and `parameters`, with as many of the three as fit."""
    items = parsed(tools)
    definitions = [_definition(parsed(item)) for item in items[:_MAX_TOOLS]] if isinstance(items, list) else []
    text = None
    for keys in (("name", "description", "parameters"), ("name", "description"), ("name",)):
        kept = [{key: each[key] for key in keys if each[key]} for each in definitions if each["name"]]
        text = as_text(kept or None)
        if len(text or "") <= _MAX_TOOLS_CHARS:
            break
    return text


# Every model call of an agent repeats the same text.
_listed_once = functools.lru_cache(maxsize=32)(_listed)


def _definition(tool: object) -> dict[str, object]:
    fields = dig(tool, "function") or tool
    if not isinstance(fields, dict):
        fields = {"name": fields}
    return {
        "name": label(first(fields, "name", "title", "type")),
        "description": label(fields.get("description")),
        "parameters": parsed(first(fields, *_SCHEMA_KEYS)),
    }
