"""Track whether this process could detect a loop and send an alert right now. Times are on the monotonic clock."""

from __future__ import annotations

import time

from mastwatch.metrics.registry import Metrics
from mastwatch.store import StoreError

# Someone is paged for a failure that lasts this long, which is longer than a database restart or a store rebuild.
OUTAGE_SECONDS = 30
MISSED_SELF_CHECKS = 5


class HealthMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self.repairs = metrics.counter(
            "store_repairs", "Damaged SQLite files rebuilt, and unreadable rows set aside.", kind=("file", "rows")
        )
        self.self_check_age = metrics.gauge(
            "self_check_age_seconds",
            "Time since the self-check last passed in every partition of this node.",
        )
        self.self_check_interval = metrics.gauge(
            "self_check_interval_seconds", "How often the test loop is sent, or 0."
        )


class Health:
    """The self-check's results, and the failures of each part. A part is a partition or the inbox."""

    def __init__(self, metrics: Metrics, self_check_seconds: float) -> None:
        self.metrics = HealthMetrics(metrics)
        self.metrics.self_check_age.set_function(self._self_check_age)
        self.metrics.self_check_interval.set(self_check_seconds)
        self._self_check_seconds = self_check_seconds
        self._failures: dict[str, tuple[float, str]] = {}
        self._checked_at: dict[str, float] = {}

    def failed(self, part: str, error: Exception) -> None:
        # Only a `StoreError`'s message is safe to show. Other messages may contain an agent's text.
        reason = str(error) if isinstance(error, StoreError) else f"{type(error).__name__}; see the service's log"
        since, _ = self._failures.get(part, (time.monotonic(), ""))
        self._failures[part] = since, reason

    def works(self, part: str) -> None:
        self._failures.pop(part, None)

    def failure(self, part: str, lasting: float = 0) -> str | None:
        """Return why the part fails, if it has for at least `lasting` seconds."""
        failure = self._failures.get(part)
        return failure[1] if failure and time.monotonic() - failure[0] >= lasting else None

    def watch(self, partition: str) -> None:
        self._checked_at.setdefault(partition, time.monotonic())

    def self_check_passed(self, partition: str) -> None:
        self._checked_at[partition] = time.monotonic()

    def forget(self, partition: str) -> None:
        self._checked_at.pop(partition, None)
        self.works(partition)

    def outage(self) -> str | None:
        """Return the outage message to send to the alert targets, or `None` if there is no outage."""
        for part in list(self._failures):
            if reason := self.failure(part, OUTAGE_SECONDS):
                return f"Spans cannot be analysed: {reason}"
        if self._self_check_age() > max(OUTAGE_SECONDS, MISSED_SELF_CHECKS * self._self_check_seconds):
            return "The loop that the service sends itself as a test no longer raises an alert."
        return None

    def _self_check_age(self) -> float:
        now = time.monotonic()
        return now - min(self._checked_at.copy().values(), default=now) if self._self_check_seconds else 0.0
