"""The places that alerts go to, and how often each may be written to."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from mastwatch.alerts.apprise_transport import AppriseTransport
from mastwatch.alerts.formats import Notification, alertmanager_body, slack_body, webhook_body
from mastwatch.alerts.pagerduty import pagerduty_body
from mastwatch.alerts.transport import HttpTransport, SendResult
from mastwatch.config import Settings
from mastwatch.config.alerts import AlertsConfig, Route
from mastwatch.config.urls import split_urls

# Alertmanager expires an alert that is not repeated. The margin keeps an alert firing while mastwatch restarts.
REMINDER_SECONDS = 60
LEAST_EXPIRY_SECONDS = 5 * REMINDER_SECONDS
_ALERTS_PATH = "/api/v2/alerts"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Target:
    name: str
    """Waiting alerts are stored under it, so it must be the same after a restart and on every node."""
    body: Callable[[Notification], Any]
    send: Callable[[Any], SendResult]
    """Delivers what `body` has made."""
    gather_seconds: float = 0
    """How long an alert waits for others in its group, so that they are sent together."""
    update_seconds: float = 0
    """The wait after a group's first notification. It doubles with each further one, up to `interval_seconds`."""
    interval_seconds: float = 0
    pace_seconds: float = 0
    """If set, requests go one at a time and this far apart."""
    expiry_seconds: float = 0
    """If set, the target forgets an alert that is not repeated for this long."""
    hold_seconds: float = 0
    """The target notifies nobody of an alert that fires for less than this."""
    always_pages: bool = False
    """Whether every alert to this target pages someone. If so, it gets no informational alerts."""
    test_seconds: float = 0
    """How long a test alert fires before it is resolved, so that a phone has time to ring."""

    @property
    def forgets(self) -> bool:
        return self.expiry_seconds > 0

    def post(self, notification: Notification) -> SendResult:
        return self.send(self.body(notification))


def configured_targets(settings: Settings, route: Route | None = None) -> list[Target]:
    """Return a route's targets, or the top-level ones. Raises `ConfigError` for a URL that Apprise cannot use."""
    return list(_targets(route or settings, settings.alerts, f":{route.label}" if route else ""))


def _targets(given: Settings | Route, config: AlertsConfig, suffix: str) -> Iterator[Target]:
    for_machines = partial(Target, gather_seconds=0.2, update_seconds=5, interval_seconds=config.group_interval_seconds)
    # People read each of these messages, and Slack allows only one a second.
    for_people = partial(for_machines, gather_seconds=3, update_seconds=60, pace_seconds=1)
    if given.webhook:
        send = HttpTransport([given.webhook.get_secret_value()]).send
        yield for_machines(name=f"webhook{suffix}", body=webhook_body, send=send)
    if given.alertmanager:
        urls = [url.rstrip("/").removesuffix(_ALERTS_PATH) + _ALERTS_PATH for url in split_urls(given.alertmanager)]
        expiry = max(LEAST_EXPIRY_SECONDS, config.hold_seconds)
        yield Target(
            name=f"alertmanager{suffix}",
            body=lambda notification: alertmanager_body(notification, time.time() + expiry),
            send=HttpTransport(urls).send,
            expiry_seconds=expiry,
            hold_seconds=config.hold_seconds,
        )
    if given.slack_webhook:
        send = HttpTransport([given.slack_webhook.get_secret_value()]).send
        yield for_people(name=f"slack{suffix}", body=slack_body, send=send)
    if given.pagerduty_key:
        yield for_machines(
            name=f"pagerduty{suffix}",
            body=partial(pagerduty_body, given.pagerduty_key.get_secret_value()),
            send=HttpTransport([config.pagerduty_url]).send,
            always_pages=True,
            test_seconds=60,
        )
    # Each URL is a target of its own, so that a retry for one does not repeat the message on the others.
    for number, url in enumerate(split_urls(given.apprise) if given.apprise else (), 1):
        name = f"apprise-{number}{suffix}"
        transport = AppriseTransport(url, name)
        yield for_people(name=name, body=transport.message, send=transport.send)
