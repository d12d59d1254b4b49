"""Decode an OTLP export request into observations. Stateless and thread-safe."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from mastwatch import conventions
from mastwatch.ingest import dialects
from mastwatch.ingest.dialects import hook
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.otlp import from_json, from_protobuf
from mastwatch.ingest.records import BadRecord, DecodeError, Log, Source, Span
from mastwatch.values import MAX_TIME, count

__all__ = ["BLIND_SPOTS", "DecodeError", "Decoded", "Encoding", "Signal", "decode", "guess_signal"]

Signal = Literal["traces", "logs"]
Encoding = Literal["protobuf", "json"]

BLIND_SPOTS = (
    *("content_missing", "attributes_dropped", "sampled", "run_split", "hook_dropped", "late", "runs_evicted"),
    "old_client",
)

UNREADABLE = "a span could not be read"

_TRACE_ID_CHARS, _SPAN_ID_CHARS = 32, 16
_NO_TRACE, _NO_SPAN = "0" * _TRACE_ID_CHARS, "0" * _SPAN_ID_CHARS
_SAMPLING_THRESHOLD = re.compile(r"\bot=(?:[^,]{0,256};)?th:0*[1-9a-f]")
"""A probability sampler records its threshold in the trace state. Zero keeps every trace."""


@dataclass
class Decoded:
    observations: list[Observation] = field(default_factory=list)
    accepted: int = 0
    ignored: int = 0
    """Spans and log records that are not about agents."""
    rejected: int = 0
    rejection: str = ""
    """The reason for the first rejection."""
    blind_spots: Counter[str] = field(default_factory=Counter)
    stepless: Counter[Source] = field(default_factory=Counter)
    """By sender, the records that report no step of an agent: those ignored, and the spans around other spans."""
    hook_spans: Counter[tuple[str, str, bytes]] = field(default_factory=Counter)
    """The spans from our own hooks, by service, client version and the version byte of their fingerprint."""
    warning: str = ""
    """What the sender should be told about spans that were accepted."""

    def ignore(self, source: Source) -> None:
        self.ignored += 1
        self.stepless[source] += 1


def decode(body: bytes, signal: Signal, encoding: Encoding) -> Decoded:
    """Return what the request says about runs, or raise DecodeError if it is not a request."""
    reader = from_json if encoding == "json" else from_protobuf
    records = (
        reader.read_logs(body, dialects.LOG_PREFIXES) if signal == "logs" else reader.read_spans(body, dialects.MARKERS)
    )
    decoded = Decoded()
    claims: dict[tuple[str, str], Observation] = {}
    for record in records:
        if isinstance(record, Source):
            decoded.ignore(record)
            continue
        try:
            if isinstance(record, Span):
                _add_span(record, decoded, claims)
            elif isinstance(record, Log):
                _add_log(record, decoded)
            else:
                raise record
        # An error in one record must not lose the rest of its batch.
        except Exception as error:
            decoded.rejected += 1
            cause = str(error) if isinstance(error, BadRecord) else f"{UNREADABLE} ({type(error).__name__})"
            decoded.rejection = decoded.rejection or cause
    decoded.observations += claims.values()
    return decoded


def guess_signal(body: bytes) -> Signal:
    """Guess whether a protobuf request holds traces or logs. A file has no URL path to say which."""
    return "traces" if from_protobuf.holds_spans(body) else "logs"


def _add_span(span: Span, decoded: Decoded, claims: dict[tuple[str, str], Observation]) -> None:
    valid = len(span.trace) == _TRACE_ID_CHARS and len(span.id) == _SPAN_ID_CHARS
    valid = valid and span.trace != _NO_TRACE and span.id != _NO_SPAN
    if span.end > MAX_TIME:
        span.end = MAX_TIME
    if not span.attributes:
        decoded.ignore(span.source)
        if valid:
            decoded.observations.append(dialects.application_root(span))
        return
    if not valid:
        raise BadRecord("a span has no valid trace id or span id")
    if len(span.parent) != _SPAN_ID_CHARS or span.parent == _NO_SPAN:
        span.parent = ""
    span.end = span.end or min(span.start, MAX_TIME)
    if not 0 < span.start <= span.end:
        span.start = span.end

    observation = dialects.observe(span)
    if observation is None:
        decoded.ignore(span.source)
        return
    decoded.accepted += 1
    if observation.kind == "runtime_claim":
        claims[observation.kind, observation.trace] = observation
        return
    decoded.observations.append(observation)
    if observation.kind == "hook":
        event = observation.events[0]
        # Spans with our attributes may also be written by hand, and then the scope's version is not one of ours.
        version = span.source.scope_version if span.source.scope == conventions.SCOPE else ""
        decoded.hook_spans[event.service, version, (event.fingerprint or b"")[:1]] += 1
        if claim := hook.claim(span):
            claims[claim.kind, claim.trace] = claim
        if dropped := count(span.attributes.get(conventions.DROPPED)):
            decoded.blind_spots["hook_dropped"] += dropped
    elif observation.kind == "scope":
        decoded.stepless[span.source] += 1
        _name_service(observation, span.source)
    else:
        if span.truncated:
            decoded.blind_spots["attributes_dropped"] += 1
        if span.trace_state and _SAMPLING_THRESHOLD.search(span.trace_state[:512]):
            decoded.blind_spots["sampled"] += 1


def _add_log(log: Log, decoded: Decoded) -> None:
    if len(log.trace) != _TRACE_ID_CHARS or len(log.span) != _SPAN_ID_CHARS or log.trace == _NO_TRACE:
        log.trace = log.span = ""
    log.time = min(log.time, MAX_TIME)
    if observation := dialects.observe_log(log):
        decoded.accepted += 1
        decoded.observations.append(observation)
        _name_service(observation, log.source)
    else:
        decoded.ignore(log.source)


def _name_service(observation: Observation, source: Source) -> None:
    """Put the service on events that are not steps by themselves too, since a token's scope is checked against it."""
    for event in observation.events:
        event.service = source.service
