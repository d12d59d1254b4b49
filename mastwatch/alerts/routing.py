"""Choose the targets for an alert by its service."""

from __future__ import annotations

from fnmatch import fnmatchcase

from mastwatch.alerts.alert import Alert
from mastwatch.alerts.targets import Target, configured_targets
from mastwatch.config import Settings
from mastwatch.config.scope import ServiceScope


class Routing:
    def __init__(self, settings: Settings) -> None:
        self.top_level = configured_targets(settings)
        self._routes = [(route, configured_targets(settings, route)) for route in settings.alerts.routes]
        self.targets = [*self.top_level, *(target for _, targets in self._routes for target in targets)]

    @property
    def for_outages(self) -> list[Target]:
        """An outage goes to the top-level targets. If there are none, every team is told that it is not monitored."""
        return self.top_level or self.targets

    def for_service(self, service: str) -> list[Target]:
        found: list[Target] = []
        for route, targets in self._routes:
            if fnmatchcase(service, route.service):
                found += targets
                if not route.continue_matching:
                    return found
        return found + self.top_level

    def for_alert(self, alert: Alert) -> list[Target]:
        targets = self.for_service(alert.labels.get("service", ""))
        return targets if alert.labels["severity"] == "page" else [one for one in targets if not one.always_pages]

    def for_scope(self, scope: ServiceScope) -> list[Target]:
        """Return the targets that a team's alerts can reach. The other targets' names would reveal services."""
        reached = {target.name for pattern in scope.patterns for target in self.for_service(pattern)}
        for route, targets in self._routes:
            if all(map(scope.covers, ServiceScope.around(route.service).patterns)):
                reached.update(target.name for target in targets)
        return [target for target in self.targets if target.name in reached]
