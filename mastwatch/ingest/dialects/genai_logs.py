"""GenAI content in log records: a whole model call in one record, or one record for each message."""

from __future__ import annotations

from mastwatch.events import stable_id
from mastwatch.ingest.dialects import build, genai
from mastwatch.ingest.dialects.genai_events import CHOICE, DETAILS, ROLES
from mastwatch.ingest.instructions import instructions_event
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Log, Span
from mastwatch.providers.messages import read_message
from mastwatch.values import digest, parsed

PREFIX = "gen_ai."


def observe(log: Log) -> Observation | None:
    body = parsed(log.body)
    body = body if isinstance(body, dict) else {"content": log.body}
    if log.name == DETAILS:
        return _whole(log, {**body, **log.attributes})
    if not log.span or (log.name != CHOICE and log.name not in ROLES):
        return None
    span = _span(log, {})
    observed = build.observation(span, "log", [])
    if log.name == CHOICE:
        observed.part = "reply"
        reply = read_message(body.get("message", body.get("content")), "assistant")
        # With content off the record still comes, and still names the tools that were asked for.
        observed.has_content = reply.text is not None or bool(reply.calls)
        if observed.has_content:
            build.add_reply(observed, [reply])
            build.place(observed.events, span, genai.identity(log.attributes))
        return observed
    # Google's emitters wrap the message once more.
    raw = body["content"] if isinstance(body.get("content"), dict) and "parts" in body["content"] else body
    message = read_message({"role": ROLES[log.name], **raw})
    if message.role == "assistant":
        observed.part, observed.earlier_reply = "earlier_reply", build.reply_key(message.text, message.calls)
    elif message.role == "system":
        observed.part, observed.events = "input", list(filter(None, [instructions_event(message.text)]))
    else:
        observed.part, observed.events = "input", build.input_events(message)
        if message.role == "user" and message.text:
            observed.opening = digest(message.text)
    return observed


def _span(log: Log, attributes: dict[str, object]) -> Span:
    # A record does not say whether its span has a parent. Nearly all do, and so are routed by trace.
    return Span(log.source, log.trace, log.span, log.span, log.time, log.time, attributes)


def _whole(log: Log, attributes: dict[str, object]) -> Observation:
    span = _span(log, attributes)
    if not log.trace:
        span.id = stable_id(log.source.service, repr(log.time), str(attributes.get("gen_ai.response.id")))
        span.trace = span.id * 2
    observed = build.model(span, genai.identity(attributes), genai.exchange(span))
    observed.kind = "log"
    return observed
