"""Claude Code's own telemetry: its log events, and its spans.

The log events have a tool's arguments and a call's cost. The spans have a tool's output, and say in a child span
whether it failed. Either is enough alone, and where both come they are joined on the id of the tool call.
"""

from __future__ import annotations

from mastwatch.events import Event, canonical_args
from mastwatch.ingest.dialects import genai, sessions
from mastwatch.ingest.dialects.sessions import Session
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Attributes, Log, Span
from mastwatch.providers.usage import Usage
from mastwatch.values import amount, count, dig, digest, first, label, parsed

LOG_PREFIX = "claude_code."
MARKERS = ("terminal.type",)

_SPAN_ARGUMENTS = {"full_command": "command", "file_path": "file_path", "skill_name": "skill"}
"""A span has only the main argument of a few tools. These are its attributes, and the arguments that they stand for."""


def observe_log(log: Log) -> Observation | None:
    attributes, name = log.attributes, log.name.removeprefix(LOG_PREFIX)
    session = _session(attributes)
    if name == "user_prompt":
        return sessions.message(log, session, "prompt", from_user=True)
    if name == "assistant_response":
        return sessions.message(log, session, "response", from_user=False)
    if name == "subagent_completed" and session.subagent:
        return sessions.end(log, session, Event(kind="run_end"))
    if name in ("api_request", "api_error"):
        observed = sessions.steps(log, session, [_model_call(attributes, failed=name == "api_error")])
    elif name == "tool_result" or (name == "tool_decision" and _failure(attributes)):
        # A call that was refused permission has a decision and no result.
        observed = _tool_call(log, session, label(attributes.get("tool_use_id")))
    else:
        return None
    # A log record has a trace only if spans are switched on too.
    observed.awaits_other_channel = bool(log.trace)
    return observed


def observe(span: Span) -> Observation | None:
    attributes = span.attributes
    kind, session = attributes.get("span.type"), _session(attributes)
    call_id = label(attributes.get("tool_use_id"))
    if kind is None or not session.id:
        return genai.observe(span)
    if kind == "llm_request":
        failed = span.failed or sessions.is_false(attributes.get("success"))
        return sessions.steps(span, session, [_model_call(attributes, failed=failed)])
    if kind == "tool":
        return _tool_call(span, session, call_id or span.id)
    if kind in ("tool.execution", "tool.blocked_on_user") and _failure(attributes):
        observed = _tool_call(span, session, call_id or span.parent)
        observed.kind = "tool_detail"
        return observed
    if kind == "interaction":
        return sessions.end(span, session, Event(kind="run_end", error=span.failed, result=span.status or None))
    return None


def _session(attributes: Attributes) -> Session:
    user = label(first(attributes, "enduser.id", "user.account_uuid", "user.id"))
    return Session(label(attributes.get("session.id")), label(attributes.get("agent_id")), user)


def _model_call(attributes: Attributes, *, failed: bool) -> Event:
    read, written = count(attributes.get("cache_read_tokens")), count(attributes.get("cache_creation_tokens"))
    usage = Usage(
        input=count(attributes.get("input_tokens")) + read + written,
        output=count(attributes.get("output_tokens")),
        cache_read=read,
        cache_write=written,
        cache_write_1h=count(attributes.get("cache_creation_1h_tokens")),
    )
    return usage.event(
        model=label(attributes.get("model")) or None,
        dollars=amount(parsed(attributes.get("cost_usd"))),
        stop_reason=label(attributes.get("stop_reason")) or None,
        error=failed,
        result=label(attributes.get("error")) or None,
    )


def _failure(attributes: Attributes) -> bool:
    return sessions.is_false(attributes.get("success")) or attributes.get("decision") == "reject"


def _tool_call(record: Log | Span, session: Session, call_key: str) -> Observation:
    attributes = record.attributes
    call = Event(
        kind="tool",
        tool=label(attributes.get("tool_name")),
        args=_arguments(attributes),
        error=_failure(attributes),
        result=label(attributes.get("error")) or None,
        call_id=label(attributes.get("tool_use_id")) or None,
    )
    if attributes.get("decision") == "reject":
        call.result = f"Permission was refused ({label(attributes.get('source'))})"
    if "tool_result_size_bytes" in attributes:
        call.output_size = count(attributes["tool_result_size_bytes"])
    if isinstance(record, Span) and (output := dict(record.events).get("tool.output")):
        call.result = label(first(output, "output", "content", "diff"))
    observed = sessions.steps(record, session, [call])
    if call_key:
        # The event has the same id whichever of its reports comes first.
        observed.call_key = call.id = digest(observed.session, call_key)
    return observed


def _arguments(attributes: Attributes) -> str | None:
    if (whole := attributes.get("tool_input")) is not None:
        return canonical_args(whole)
    summary = parsed(attributes.get("tool_parameters")) or attributes
    found = {name: value for key, name in _SPAN_ARGUMENTS.items() if (value := dig(summary, key))}
    return canonical_args(found or None)
