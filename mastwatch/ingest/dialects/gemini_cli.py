"""Gemini CLI's own telemetry: its log events, and its spans.

Each model call is a trace of its own, so the session is what joins them. The log events have the full token counts and
a tool's arguments. The spans have a tool's result, but only where the `telemetry.traces` setting is on.
"""

from __future__ import annotations

from mastwatch.events import Event, canonical_args
from mastwatch.ingest.command_output import gemini_result
from mastwatch.ingest.dialects import build, genai, sessions
from mastwatch.ingest.dialects.sessions import Session
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Attributes, Log, Span
from mastwatch.providers import usage
from mastwatch.providers.messages import read_message
from mastwatch.values import count, dig, digest, label, objects, parsed

SCOPE = "gemini-cli"
LOG_PREFIX = "gemini_cli."
MARKERS = ("gen_ai.tool.call_id", "gen_ai.prompt.name")


def observe_log(log: Log) -> Observation | None:
    attributes, name = log.attributes, log.name.removeprefix(LOG_PREFIX)
    session = Session(label(attributes.get("session.id")))
    model = label(attributes.get("model")) or None
    if name == "user_prompt":
        return sessions.message(log, session, "prompt", from_user=True)
    if name == "api_response":
        counts = {key: value for key, value in attributes.items() if key.endswith("_token_count")}
        chunks = parsed(attributes.get("response_text"))
        parts = [dig(chunk, "candidates", 0, "content") for chunk in objects(chunks) or [chunks]]
        call = usage.from_object(counts).event(model=model)
        call.stop_reason = build.finish_reason(attributes.get("finish_reasons")) or None
        return sessions.steps(log, session, [call, *_text_of(parts)])
    if name == "api_error":
        error = label(attributes.get("error.message") or attributes.get("error")) or None
        return sessions.steps(log, session, [Event(kind="model", model=model, error=True, result=error)])
    if name == "tool_call":
        return _tool_call(log, session, log.span, _logged_call(attributes))
    return None


def observe(span: Span) -> Observation | None:
    attributes = span.attributes
    if span.source.scope != SCOPE:
        return genai.observe(span)
    session = Session(label(attributes.get("gen_ai.conversation.id")))
    given, returned = parsed(attributes.get("gen_ai.input.messages")), parsed(attributes.get("gen_ai.output.messages"))
    if given is None:
        # With `telemetry.traces` off a span is still sent, but it has nothing that its log event lacks.
        return None
    if attributes.get(genai.OPERATION) == "llm_call":
        call = usage.from_attributes(attributes).event(model=label(attributes.get("gen_ai.request.model")) or None)
        call.error, call.result = span.failed, build.error_text(span) if span.failed else None
        observed = sessions.steps(span, session, [call, *_text_of(objects(returned))])
    else:
        call = gemini_result(dig(returned, "response", "responseParts"), dig(returned, "status"))
        call.tool, call.args = label(attributes.get("gen_ai.tool.name")), canonical_args(dig(given, "args"))
        call.call_id, call.error = label(attributes.get("gen_ai.tool.call_id")) or None, call.error or span.failed
        observed = _tool_call(span, session, span.parent, call)
    observed.awaits_other_channel = True
    return observed


def _text_of(parts: list[object] | list[Attributes]) -> list[Event]:
    """Return a streamed reply's text as one message, if it has any."""
    text = "".join(read_message(part).text or "" for part in parts)
    return [Event(kind="message", text=text)] if text else []


def _logged_call(attributes: Attributes) -> Event:
    return Event(
        kind="tool",
        tool=label(attributes.get("function_name")),
        args=canonical_args(attributes.get("function_args")),
        error=sessions.is_false(attributes.get("success")) or bool(dig(parsed(attributes.get("metadata")), "exitCode")),
        result=label(attributes.get("error.message") or attributes.get("error")) or None,
        output_size=count(attributes["content_length"]) if "content_length" in attributes else None,
    )


def _tool_call(record: Log | Span, session: Session, batch_span: str, call: Event) -> Observation:
    observed = sessions.steps(record, session, [call])
    # The log event has no id for the call, but is written inside the span of the batch that the call's span is in.
    observed.call_key = batch_span and digest(batch_span, call.tool or "", call.args or "")
    return observed
