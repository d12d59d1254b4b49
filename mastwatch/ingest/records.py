"""A span or log record, the same whether it came as protobuf or as JSON."""

from __future__ import annotations

from typing import Any

import msgspec

from mastwatch.events import DEFAULT_SERVICE, stable_id
from mastwatch.values import label

Attributes = dict[str, Any]


class DecodeError(ValueError):
    """The body is not an OTLP export request."""


class BadRecord(ValueError):  # noqa: N818
    """One span or log record cannot be used. The message never quotes it."""


class Source(msgspec.Struct, frozen=True, gc=False):
    service: str
    release: str
    scope: str
    """The name of the library that made the record."""
    emitter: str
    """A hash of that name, which is safe to store."""
    service_route: str
    """The routing key for calls that have no shared trace, so that all of a service's such calls reach one worker."""
    scope_version: str = ""
    """The version of the library that made the record."""

    @classmethod
    def of(cls, resource: Attributes, scope_name: str, scope_version: str = "") -> Source:
        service = label(resource.get("service.name")) or DEFAULT_SERVICE
        release = label(resource.get("service.version"))
        return cls(service, release, scope_name, stable_id(scope_name)[:8], stable_id(service), scope_version)


class Span(msgspec.Struct, gc=False):
    source: Source
    trace: str
    id: str
    parent: str
    start: float
    end: float
    attributes: Attributes
    failed: bool = False
    status: str = ""
    events: tuple[tuple[str, Attributes], ...] = ()
    truncated: bool = False
    """The sender dropped attributes or span events at its limit."""
    trace_state: str = ""


class Log(msgspec.Struct, gc=False):
    source: Source
    trace: str
    span: str
    time: float
    name: str
    body: Any
    attributes: Attributes


Record = Span | Log | BadRecord | Source
"""A record that was skipped without being read is represented by its source alone."""


def event_name(prefixes: tuple[str, ...], *candidates: object) -> str:
    """Return the first candidate with one of the prefixes. An event may be named in a field, attribute or body."""
    return next((name for name in candidates if isinstance(name, str) and name.startswith(prefixes)), "")
