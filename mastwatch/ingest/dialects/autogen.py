"""AutoGen's runtime spans. A team has no model spans and its tool spans are empty, so steps are read from messages."""

from __future__ import annotations

import re
from typing import Any

from mastwatch.events import Event, as_text, stable_id
from mastwatch.handoffs import is_handoff_name
from mastwatch.ingest.dialects import build, genai
from mastwatch.ingest.dialects.build import Identity
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Span
from mastwatch.providers import usage
from mastwatch.providers.messages import arguments, read_message, result_text
from mastwatch.values import dig, label, parsed

_MESSAGE_TYPE = "messaging.message.type"
MARKERS = ("recipient_agent_class", _MESSAGE_TYPE)

_TEAM = re.compile(r"\.\(([^()]{1,200})\)-[AT]$")
"""A destination reads "type.(team id)-A" for an agent and ends in "-T" for a topic."""
_SPOKEN = ("TextMessage", "ThoughtEvent", "MultiModalMessage", "StructuredMessage", "StopMessage")
_MAX_TASK_MESSAGES = 20
_MAX_CALLS = 256


def observe(span: Span) -> Observation | None:
    attributes = span.attributes
    team = _TEAM.search(label(attributes.get("messaging.destination"))[-300:])
    if team is None:
        return genai.observe(span)
    message_type = attributes.get(_MESSAGE_TYPE)
    if message_type == "GroupChatMessage":
        # The trace of the agent's turn also has a tool span. It is claimed so that the call is not counted twice.
        return Observation(route=span.trace, kind="runtime_claim", trace=span.trace)
    if message_type == "GroupChatTermination":
        observed = build.observation(span, "scope", [Event(kind="run_end")])
        observed.parent, observed.final = "", True
    elif steps := _steps(span, team[1]):
        observed = steps
    else:
        return None
    observed.route = observed.session = stable_id(span.source.service, team[1])
    return observed


def _steps(span: Span, team: str) -> Observation | None:
    text = label(span.attributes.get("message"))
    # A `response` repeats the messages of a turn, which were each published already.
    envelope = parsed(text) if text.startswith('{"message') else None
    is_task = bool(dig(envelope, "messages"))
    messages = dig(envelope, "messages") if is_task else [dig(envelope, "message")]
    if not isinstance(messages, list):
        return None
    messages = [message for message in messages[-_MAX_TASK_MESSAGES:] if isinstance(message, dict)]
    events = [event for message in messages for event in _events(message, is_task=is_task)]
    if not events:
        return None
    build.place(events, span, Identity(run=team, conversation=team))
    observed = build.observation(span, "model", events)
    # Every recipient's span carries the message again.
    observed.span = stable_id(label(messages[0].get("id")) or span.id)
    observed.has_content = True
    return observed


def _events(message: dict[str, Any], *, is_task: bool) -> list[Event]:
    kind, source, content = label(message.get("type")), label(message.get("source")), message.get("content")
    items = [item for item in content[:_MAX_CALLS] if isinstance(item, dict)] if isinstance(content, list) else []
    events = []
    if not is_task and isinstance(counts := message.get("models_usage"), dict):
        events.append(usage.from_object(counts).event())
    if kind.startswith(_SPOKEN):
        text = read_message({"content": content}).text if isinstance(content, list) else as_text(content)
        events.append(Event(kind="message", role="user" if is_task or source == "user" else "assistant", text=text))
    elif kind == "HandoffMessage":
        events.append(Event(kind="handoff", to=label(message.get("target")) or None))
    elif kind == "ToolCallRequestEvent":
        events += [
            Event(
                kind="call_start",
                tool=label(item.get("name")),
                args=arguments(item.get("arguments")),
                call_id=label(item.get("id")) or None,
            )
            for item in items
            if not _is_handoff(item)
        ]
    elif kind == "ToolCallExecutionEvent":
        events += [
            Event(
                kind="tool",
                result=result_text(item.get("content")),
                error=item.get("is_error") is True,
                call_id=label(item.get("call_id")) or None,
            )
            for item in items
        ]
    for event in events:
        event.agent = source
    return events


def _is_handoff(item: dict[str, Any]) -> bool:
    """A handoff's tool takes no arguments, and its `HandoffMessage` follows."""
    return is_handoff_name(label(item.get("name"))) and item.get("arguments") == "{}"
