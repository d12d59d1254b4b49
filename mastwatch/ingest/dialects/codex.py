"""Codex's own telemetry, which is log events."""

from __future__ import annotations

from mastwatch.events import Event, canonical_args
from mastwatch.ingest.command_output import read_codex_result
from mastwatch.ingest.dialects import sessions
from mastwatch.ingest.dialects.sessions import Session
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Attributes, Log
from mastwatch.providers.usage import Usage
from mastwatch.values import count, label

LOG_PREFIX = "codex."

_REQUESTS = ("api_request", "sse_event", "websocket_request", "websocket_event")
_FIRST_ERROR_STATUS = 400


def observe_log(log: Log) -> Observation | None:
    attributes, name = log.attributes, log.name.removeprefix(LOG_PREFIX)
    session = Session(label(attributes.get("conversation.id")), user=label(attributes.get("user.account_id")))
    if name == "user_prompt":
        return sessions.message(log, session, "prompt", from_user=True)
    event = _tool_call(attributes) if name == "tool_result" else _model_call(attributes) if name in _REQUESTS else None
    return sessions.steps(log, session, [event]) if event else None


def _tool_call(attributes: Attributes) -> Event:
    call = Event(
        kind="tool",
        tool=label(attributes.get("tool_name")),
        args=canonical_args(attributes.get("arguments")),
        result=label(attributes["output"]) if "output" in attributes else None,
        # Codex reports any command that ran as a success, so the exit code is read from the output below.
        error=sessions.is_false(attributes.get("success")),
        call_id=label(attributes.get("call_id")) or None,
    )
    read_codex_result(call)
    return call


def _model_call(attributes: Attributes) -> Event | None:
    """Of the many events of one request, only the one with its token counts or its error stands for the call."""
    model, status = label(attributes.get("model")) or None, count(attributes.get("http.response.status_code"))
    if "input_token_count" in attributes:
        return Usage(
            input=count(attributes["input_token_count"]),
            output=count(attributes.get("output_token_count")),
            cache_read=count(attributes.get("cached_token_count")),
            cache_write=count(attributes.get("cache_write_token_count")),
            reasoning=count(attributes.get("reasoning_token_count")),
        ).event(model=model)
    if (error := label(attributes.get("error.message"))) or status >= _FIRST_ERROR_STATUS:
        return Event(kind="model", model=model, error=True, result=error or f"HTTP {status}")
    return None
