"""Alert a target when the service cannot analyse spans. The store may be the cause, so this does not use it."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable

import msgspec

from mastwatch.alerts.alert import Alert
from mastwatch.alerts.formats import Notification
from mastwatch.alerts.outage_file import OutageFile
from mastwatch.alerts.schedule import retry_seconds
from mastwatch.alerts.targets import REMINDER_SECONDS, Target
from mastwatch.alerts.transport import SendResult

logger = logging.getLogger("mastwatch")

# An outage must be over for this long before it resolves, so that an intermittent fault is one alert.
RECOVERY_SECONDS = 30
# After a restart, an earlier outage's alert resolves unless the fault is reported again within this time.
RESTART_SECONDS = 10


class OutageAlarm:
    def __init__(self, target: Target, post: Callable[[Notification], SendResult], file: OutageFile) -> None:
        self.present: Alert | None = None
        """Set by the thread that watches the service, and `None` while all is well."""
        self._target = target
        self._post = post
        self._alert: Alert | None = None
        self._file = file
        self._has_read_file = False
        self._over_at = self._next_attempt = 0.0
        self._told_at: float | None = None
        self._failures = 0

    def ring(self, now: float) -> None:
        """Send what is due. `now` is on the monotonic clock."""
        if not self._has_read_file:
            self._has_read_file = True
            if earlier := self._file.load():
                self._alert, self._told_at, self._over_at = earlier, -math.inf, now + RESTART_SECONDS
        if present := self.present:
            self._alert = self._alert or present
            self._over_at = now + RECOVERY_SECONDS
        alert = self._alert
        if alert is None or (self._failures and now < self._next_attempt):
            return
        if self._told_at is not None:
            if now >= max(self._over_at, self._told_at + self._target.hold_seconds):
                alert = msgspec.structs.replace(alert, ends=time.time())
            elif not self._target.forgets or now < self._next_attempt:
                return

        response = self._post(Notification.of(alert))
        if response.error:
            if not self._failures:
                logger.warning("could not tell %s of the outage: %s", self._target.name, response.error)
            self._next_attempt = now + max(response.pause, retry_seconds(self._failures))
            self._failures += 1
            return
        self._failures, self._next_attempt = 0, now + REMINDER_SECONDS
        if alert.ends:
            self._alert = self._told_at = None
            self._file.save(None)
        elif self._told_at is None:
            self._told_at = now
            self._file.save(alert)
