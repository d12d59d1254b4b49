"""GenAI content in span events, as Strands sends it, or in a list of them, as Logfire does."""

from __future__ import annotations

from typing import Any

from mastwatch.ingest.dialects.build import Exchange, size_of
from mastwatch.ingest.records import Attributes, Span
from mastwatch.providers.messages import read_message
from mastwatch.values import dig, parsed

DETAILS = "gen_ai.client.inference.operation.details"
CHOICE = "gen_ai.choice"
ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def with_details(span: Span) -> Attributes:
    """Return the span's attributes, with those that it keeps in `operation.details` events."""
    attributes = span.attributes
    for name, details in span.events:
        if name == DETAILS:
            attributes = {**details, **attributes}
    return attributes


def _content(value: object) -> Any:
    blocks = parsed(value)
    return blocks if isinstance(blocks, list) else value


def fill(exchange: Exchange, span: Span) -> None:
    inputs, outputs, size = [], [], 0
    for name, attributes in span.events:
        if name in ROLES:
            inputs.append({**attributes, "role": ROLES[name], "content": _content(attributes.get("content"))})
            size += size_of(attributes.get("content"))
        elif name == CHOICE:
            outputs.append({**attributes, "role": "assistant", "content": _content(attributes.get("message"))})
    exchange.inputs, exchange.outputs, exchange.input_size = inputs or None, outputs or None, size


def fill_from_attribute(exchange: Exchange, events: str) -> None:
    """Read Logfire's `events` attribute, a JSON list of the input and then the reply."""
    listed = parsed(events)
    if not isinstance(listed, list):
        return
    outputs = []
    while listed and dig(listed[-1], "event.name") in (CHOICE, "gen_ai.assistant.message"):
        last = listed.pop()
        outputs.append(last.get("message", last))
    exchange.inputs, exchange.outputs, exchange.input_size = listed or None, outputs[::-1] or None, size_of(listed)


def tool_content(span: Span) -> tuple[object, object]:
    """Return a tool span's arguments and result. Its `tool.message` holds the arguments, despite the name."""
    events = dict(span.events)
    if DETAILS not in events:
        return dig(events, "gen_ai.tool.message", "content"), dig(events, CHOICE, "message")
    attributes = with_details(span)
    asked = read_message(dig(parsed(attributes.get("gen_ai.input.messages")), 0))
    answered = read_message(dig(parsed(attributes.get("gen_ai.output.messages")), 0))
    return asked.calls[0].args if asked.calls else None, answered.results[0].result if answered.results else None
