"""Which pages a silence keeps from firing. The service and a connected guard decide alike."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from mastwatch.engine.incidents.incident import Incident
from mastwatch.findings import Finding
from mastwatch.values import matches


@dataclass(frozen=True, slots=True)
class Silence:
    """A field that is `None` matches anything. A tool matches wherever in the loop it is called."""

    id: str
    service: str | None
    tool: str | None
    pattern: str | None
    comment: str
    created: float
    expires: float
    scope: tuple[str, ...] = ("*",)
    """Patterns for the services that it covers. With no `service`, these are the ones its author may act on."""

    def matches(self, page: Finding) -> bool:
        return self.covers(page.service, Incident.opened_by(page).tools, page.pattern)

    def covers(self, service: str, tools: Collection[str], pattern: str) -> bool:
        return self.covers_service(service) and self.tool in (None, *tools) and self.pattern in (None, pattern)

    def covers_service(self, service: str) -> bool:
        return matches(service, self.scope) if self.service is None else service == self.service
