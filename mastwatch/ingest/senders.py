"""Track which services send telemetry in which no dialect finds an agent's step."""

from __future__ import annotations

from dataclasses import dataclass, field

from mastwatch.bounded import Table
from mastwatch.ingest.otlp import Decoded
from mastwatch.privacy.redact import Redactor, clean_name

_MAX_SERVICES = 1000
_MAX_SCOPES = 8


@dataclass
class NotUnderstood:
    service: str
    records: int = 0
    """Spans and log records."""
    scopes: list[str] = field(default_factory=list)
    """The names of the first few libraries that made them."""


class Senders:
    """Lists the services that have sent records but never a step. One step is enough to take a service off the list,
    because an agent also sends unrelated spans, such as those of its HTTP calls.

    Threads may share it, at the risk of a slightly low count.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._understood: Table[str, bool] = Table(_MAX_SERVICES)
        self._others: Table[str, NotUnderstood] = Table(_MAX_SERVICES)

    def note(self, decoded: Decoded) -> None:
        """Take a request whose observations have been cleaned."""
        for service in {
            each.events[0].service for each in decoded.observations if each.events and each.kind != "scope"
        }:
            self._understood.put(service, True)
            self._others.pop(service)
        for source, records in decoded.stepless.items():
            if (service := clean_name(source.service)) in self._understood:
                continue
            entry = self._others.get(service) or NotUnderstood(service)
            entry.records += records
            if len(entry.scopes) < _MAX_SCOPES:
                scope = clean_name(self._redactor.redact_name(source.scope))
                entry.scopes = sorted({*entry.scopes, scope} - {""})
            self._others.put(service, entry)

    def not_understood(self) -> list[NotUnderstood]:
        """Return those with the most records first."""
        return sorted(self._others.values(), key=lambda entry: -entry.records)
