"""The `[alerts]` table."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, model_validator

from mastwatch.config.section import Section
from mastwatch.config.urls import AlertmanagerUrls, AppriseUrls, HttpUrl, SecretUrl, Token

# Each target of a route has its own threads and its own series in the metrics.
MAX_ROUTES = 200


class Route(Section):
    """The targets for some services' alerts. The first matching route is used, or else the top-level targets."""

    service: Annotated[str, Field(min_length=1)]
    """A shell-style pattern."""
    name: Annotated[str, Field(min_length=1)] | None = None
    """Used in its targets' names, as in `webhook:NAME`. By default the pattern. Changing it loses queued alerts."""
    continue_matching: bool = False
    """Also send these alerts where they would go without this route."""
    webhook: SecretUrl | None = None
    """A URL that takes Alertmanager's webhook."""
    alertmanager: AlertmanagerUrls | None = None
    """The URLs of an Alertmanager's replicas."""
    slack_webhook: SecretUrl | None = None
    """A Slack incoming webhook."""
    pagerduty_key: Token | None = None
    """The integration key of a PagerDuty service."""
    apprise: AppriseUrls | None = None
    """Apprise URLs."""

    @property
    def label(self) -> str:
        return self.name or self.service

    @model_validator(mode="after")
    def _has_a_target(self) -> Self:
        if not (self.webhook or self.alertmanager or self.slack_webhook or self.pagerduty_key or self.apprise):
            raise ValueError("a route needs a target, or its alerts would reach nobody")
        return self


class AlertsConfig(Section):
    group_interval_seconds: NonNegativeFloat = 300
    """The longest wait between two notifications about one cause, except in Alertmanager. 0 sends each at once."""
    hold_seconds: NonNegativeFloat = 305
    """The least time that an alert fires in Alertmanager. Keep it above your `group_wait` and `group_interval`."""
    new_issues: bool = False
    """Send an informational alert for each new issue. An issue that regresses always sends one."""
    pagerduty_url: HttpUrl = "https://events.pagerduty.com/v2/enqueue"
    """PagerDuty's Events API v2. An account in the EU uses `events.eu.pagerduty.com`."""
    routes: Annotated[tuple[Route, ...], Field(max_length=MAX_ROUTES)] = ()

    @model_validator(mode="after")
    def _routes_are_distinct(self) -> Self:
        labels = [route.label for route in self.routes]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"two routes are called {repeated[0]!r}; give one of them another `name`")
        return self
