"""What the web pages' filter forms offer, and what a person meant by what they chose or typed."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal

import sqlalchemy as sa

from mastwatch.review.comparison import versions
from mastwatch.store import cohorts

PERIODS = {"1h": 3600, "24h": 86_400, "7d": 7 * 86_400, "30d": 30 * 86_400}
Period = Literal["1h", "24h", "7d", "30d"]


class Choices:
    """The services and releases that have stored runs."""

    def __init__(self, connection: sa.Connection) -> None:
        seen = cohorts.listing(connection, "release")
        self.services = cohorts.services(connection)
        self.services_by_release: dict[str, list[str]] = defaultdict(list)
        """The newest release comes first."""
        named = [cohort for cohort in seen if cohort.name]
        for cohort in reversed(named):
            self.services_by_release[cohort.name].append(cohort.service)
        first_releases = {cohort.service: cohort for cohort in reversed(named)}
        changes = [cohort for cohort in named if cohort is not first_releases[cohort.service]]
        self.latest_to_change = (changes or seen)[-1].service if seen else ""
        """The service that had a new release most recently."""

    def releases_of(self, service: str) -> list[str]:
        """Return one service's releases, or with no service those of all."""
        return [name for name, services in self.services_by_release.items() if not service or service in services]

    def service_meant(self, typed: str) -> str:
        """Letter case does not matter, unless two services differ only in that."""
        typed = typed.strip()
        alike = (service for service in self.services if service.casefold() == typed.casefold())
        return typed if typed in self.services else next(alike, typed)

    def release_meant(self, typed: str, service: str) -> str:
        """Return the release that was meant.

        Another service's release is left over from an earlier choice, so gives "".
        """
        typed = typed.strip()
        if spelling := versions.known_spelling(typed, self.releases_of(service)):
            return spelling
        return "" if service in self.services and typed in self.services_by_release else typed
