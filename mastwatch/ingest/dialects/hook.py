"""Our own hooks' spans, as `mastwatch.conventions` describes them. One span is one event."""

from __future__ import annotations

import base64
import re
import typing

from mastwatch import conventions
from mastwatch.events import MAX_TAGS, Event, Kind, as_text, stable_id
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import BadRecord, Span
from mastwatch.values import count, dig, label, parsed

_KINDS = typing.get_args(Kind)
_CALLS = ("call_start", "tool", "model", "handoff")
_TRACE_ID = re.compile("[0-9a-f]{32}")
_MAX_FINGERPRINT_CHARS = 64 * 1024


def observe(span: Span) -> Observation | None:
    get = span.attributes.get
    kind = get(conventions.KIND)
    if kind not in _KINDS:
        # A newer hook may know kinds that this service does not.
        return None
    event = Event(
        kind=typing.cast(Kind, kind),
        run=label(get("gen_ai.conversation.id")) or span.trace,
        service=label(get(conventions.SERVICE)) or span.source.service,
        execution=label(get(conventions.EXECUTION)) or span.trace,
        release=span.source.release,
        id=span.id,
        time=span.end or None,
        duration=span.end - span.start or None,
        agent=label(get("gen_ai.agent.name")),
        to=label(get(conventions.TO)) or None,
        tool=label(get("gen_ai.tool.name")) or None,
        args=as_text(get("gen_ai.tool.call.arguments")),
        result=as_text(get("gen_ai.tool.call.result")),
        error=span.failed,
        call_id=label(get("gen_ai.tool.call.id")) or None,
        model=label(get("gen_ai.request.model")) or None,
        stoppable=get(conventions.STOPPABLE) is True,
        conversation=label(get(conventions.CONVERSATION)),
        user=label(get(conventions.USER)),
    )
    if isinstance(tags := get(conventions.TAGS), list):
        event.tags = tuple(filter(None, map(label, tags[:MAX_TAGS])))
    if (trace := get(conventions.TRACE) or get(conventions.HOST_TRACE)) and _TRACE_ID.fullmatch(label(trace)):
        event.trace_id = trace
    if kind == "run_end" and (stopper := get(conventions.STOPPED_BY)) in ("guard", "operator"):
        event.stopped_by = stopper
    if kind == "run_end":
        event.resumed = get(conventions.RESUMED) is True
    elif kind == "call_start":
        event.identical_calls_waiting = count(get(conventions.IDENTICAL_CALLS_WAITING))
    if said := dig(parsed(get("gen_ai.output.messages")), 0):
        event.text = as_text(dig(said, "parts", 0, "content"))
        if (role := dig(said, "role")) in ("user", "system"):
            event.role = role
    if kind != "tool":
        event.input_tokens = count(get("gen_ai.usage.input_tokens"))
        event.output_tokens = count(get("gen_ai.usage.output_tokens"))
        event.cache_read_tokens = count(get(conventions.CACHE_READ_TOKENS))
        event.cache_write_tokens = count(get(conventions.CACHE_WRITE_TOKENS))
        event.cache_write_1h_tokens = count(get(conventions.CACHE_WRITE_1H_TOKENS))
        event.response_model = label(get("gen_ai.response.model")) or None
        event.reasoning_tokens = count(get(conventions.REASONING_TOKENS))
        event.stop_reason = label(dig(get("gen_ai.response.finish_reasons"), 0)) or None
        if (size := get(conventions.INPUT_SIZE)) is not None:
            event.input_size = count(size)
        if (size := get(conventions.OUTPUT_SIZE)) is not None:
            event.output_size = count(size)
    if fingerprint := label(get(conventions.FINGERPRINT)):
        event.fingerprint = _fingerprint(fingerprint)
    return Observation(route=stable_id(event.execution), events=[event])


def _fingerprint(text: str) -> bytes:
    if len(text) > _MAX_FINGERPRINT_CHARS:
        raise BadRecord(f"{conventions.FINGERPRINT} is longer than {_MAX_FINGERPRINT_CHARS} characters")
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise BadRecord(f"{conventions.FINGERPRINT} is not base64") from None


def claim(span: Span) -> Observation | None:
    """Return a claim on the host's trace, so that its other spans are not counted as well as the hook's."""
    trace = label(span.attributes.get(conventions.HOST_TRACE))
    if span.attributes[conventions.KIND] in _CALLS and _TRACE_ID.fullmatch(trace):
        return Observation(route=trace, kind="hook_claim", trace=trace)
    return None
