"""Profile the service that someone asked for, or say why there is nothing to profile."""

from __future__ import annotations

from dataclasses import replace

from mastwatch.config import Settings
from mastwatch.review.profile import Profile, profile_of, services
from mastwatch.store import Store
from mastwatch.store.summaries import Scope

SERVICES_NAMED = 20


class NoProfileError(Exception):
    """There is nothing to profile. The message tells the user why."""


def chosen_profile(store: Store, scope: Scope, settings: Settings) -> Profile:
    """The scope need not name the service if the store holds only one."""
    known = services(store, scope.since)
    service = known[0] if scope.service is None and len(known) == 1 else scope.service
    listed = f"; there are runs of {', '.join(known[:SERVICES_NAMED])}" if known else ""
    if service is None:
        raise NoProfileError(
            f"name a service with --service{listed}" if known else "the store holds no runs from this period"
        )
    profile = profile_of(store, replace(scope, service=service), settings)
    if not profile.run_ids:
        raise NoProfileError(f"{service!r} has no finished runs in this period{'' if service in known else listed}")
    return profile
