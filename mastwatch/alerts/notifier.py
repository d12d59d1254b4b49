"""Deliver stored alerts at least once, because a duplicate alert is better than a lost one."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import sqlalchemy as sa

from mastwatch.alerts import outbox
from mastwatch.alerts.alert import Alert, issue_alert, outage_alert
from mastwatch.alerts.batch import Batch, PartResult
from mastwatch.alerts.formats import Notification
from mastwatch.alerts.outage import OutageAlarm
from mastwatch.alerts.outage_file import OutageFile
from mastwatch.alerts.routing import Routing
from mastwatch.alerts.schedule import CLAIM_SECONDS, Schedule
from mastwatch.alerts.targets import Target
from mastwatch.alerts.transport import SendResult
from mastwatch.background import Background
from mastwatch.config import Settings
from mastwatch.metrics.registry import Metrics
from mastwatch.store import Store
from mastwatch.store.issues import Issue

logger = logging.getLogger("mastwatch")

POLL_SECONDS = 0.25
OUTAGE_POLL_SECONDS = 1


class Notifier:
    def __init__(self, settings: Settings, store: Store, metrics: Metrics) -> None:
        self.routing = Routing(settings)
        self.targets = self.routing.targets
        self._pending_targets = _PendingTargets(store)
        self._settings = settings
        self._metrics = metrics
        # Each target has its own threads, so that a slow target delays no other.
        self._workers = [
            _TargetWorker(target, store, metrics, self._pending_targets, settings.data_dir) for target in self.targets
        ]
        self._threads = [thread for worker in self._workers for thread in (worker.thread, worker.alarm_thread)]
        metrics.recent_pages.seconds = settings.alerts.hold_seconds
        for target in self.targets:
            metrics.declare_target(target.name)

    def enqueue(self, connection: sa.Connection, alerts: Sequence[Alert], now: float) -> None:
        """Store alerts in the caller's transaction. Call `wake` after it commits."""
        if not alerts or not self.targets:
            return
        for target, routed in self._route(connection, alerts).items():
            if target.forgets:
                _add_latest(connection, target.name, routed, now)
            else:
                outbox.add(connection, target.name, [alert for alert in routed if not alert.reminder], now)
        limit = self._settings.limits.pending_deliveries
        for name, pending in outbox.pending_counts(connection).items():
            if pending > limit:
                outbox.drop_oldest(connection, name, pending - limit)
                self._metrics.dropped.labels("pending_deliveries").inc(pending - limit)

    def _route(self, connection: sa.Connection, alerts: Sequence[Alert]) -> dict[Target, list[Alert]]:
        # A route may have been added since an alert fired. The targets that got the alert must still get its
        # resolution.
        told = outbox.targets_told(connection, [alert for alert in alerts if alert.ends])
        routed: dict[Target, list[Alert]] = {}
        for alert in alerts:
            targets = self.routing.for_alert(alert)
            if alert.ends and told:
                fingerprint = alert.fingerprint
                targets += [one for one in self.targets if (one.name, fingerprint) in told and one not in targets]
            for target in targets:
                routed.setdefault(target, []).append(alert)
        return routed

    def enqueue_test(self, connection: sa.Connection, alert: Alert, now: float) -> None:
        """Store a test alert, and its resolution."""
        self.enqueue(connection, [alert], now)
        resolution = msgspec.structs.replace(alert, ends=now)
        for target in self.routing.for_alert(alert):
            # Alertmanager notifies only of an alert that fires for a while, so there the alert is left to expire.
            if not target.forgets:
                outbox.add(connection, target.name, [resolution], now, due=now + target.test_seconds)

    def announce_issues(self, connection: sa.Connection, issues: Sequence[Issue], now: float) -> None:
        """Queue an informational alert, which pages nobody, for issues that are new or have regressed."""
        wanted = [issue for issue in issues if issue.state == "regressed" or self._settings.alerts.new_issues]
        self.enqueue(connection, [issue_alert(issue, self._settings.base_url, now) for issue in wanted], now)

    def report_outage(self, reason: str | None) -> None:
        """Report why spans are not being analysed, or `None` for no outage. This uses no store and never blocks."""
        alert = outage_alert(reason, self._settings.base_url, time.time()) if reason else None
        for worker in self._workers:
            if worker.target in self.routing.for_outages:
                worker.alarm.present = alert

    def wake(self) -> None:
        self._pending_targets.forget()
        for worker in self._workers:
            worker.thread.wake()

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, deadline: float) -> None:
        self._pending_targets.forget()
        # The first pass tells every thread to stop without waiting, so that they all finish in parallel.
        for limit in (0, deadline):
            for thread in self._threads:
                thread.stop(limit)


def _add_latest(connection: sa.Connection, target: str, alerts: Sequence[Alert], now: float) -> None:
    """Queue alerts without duplicating a waiting reminder, and cancel the queued resolution of one that fires again."""
    waiting = outbox.pending_for(connection, target, (alert for alert in alerts if not alert.ends))
    queued = {delivery.alert.fingerprint for delivery in waiting if delivery.alert.reminder}
    outbox.add(connection, target, [a for a in alerts if not (a.reminder and a.fingerprint in queued)], now)
    # This must follow the insert, or SQLite could give a new row the id of a deleted one that is still being sent.
    outbox.withdraw(connection, [delivery for delivery in waiting if delivery.alert.ends])


class _PendingTargets:
    """Caches which targets have alerts waiting, so that all idle targets share one query per poll."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._busy: set[str] = set()
        self._read_at = -math.inf

    def has_work(self, target: str) -> bool:
        with self._lock:
            if (now := time.monotonic()) - self._read_at >= POLL_SECONDS:
                # The time is set before the query, so that a call to `forget` during the query still takes effect.
                self._read_at = now
                with self._store.read() as connection:
                    self._busy = outbox.targets_with_work(connection)
            return target in self._busy

    def forget(self) -> None:
        self._read_at = -math.inf


class _TargetWorker:
    """Delivers one target's alerts. One thread does all store access, and each batch is sent on a new thread."""

    def __init__(
        self, target: Target, store: Store, metrics: Metrics, pending_targets: _PendingTargets, data_dir: Path
    ) -> None:
        self.target = target
        self._pending_targets = pending_targets
        self._pending = metrics.pending_deliveries.labels(target.name)
        self._schedule = Schedule(target, store, metrics)
        self._sending: dict[str, Batch] = {}
        self._results: dict[str, list[PartResult]] = {}
        self._renewed = self._next_request = 0.0
        self.alarm = OutageAlarm(target, self._post, OutageFile(data_dir, target.name))
        self.thread = Background(f"deliver-{target.name}", self._deliver, POLL_SECONDS, metrics, last_round=True)
        self.alarm_thread = Background(
            f"outage-{target.name}", lambda: self.alarm.ring(time.monotonic()), OUTAGE_POLL_SECONDS, metrics
        )

    def _deliver(self) -> None:
        self._round()
        while self.thread.stopping and self._sending:
            time.sleep(POLL_SECONDS / 10)
            self._round()

    def _round(self) -> None:
        for group_id, results in self._results.copy().items():
            # A result is kept until it has been stored. Otherwise a failure of the store would send the alert again.
            self._schedule.settle(self._sending[group_id], results, time.time())
            del self._sending[group_id], self._results[group_id]
        if not self._sending:
            self._renewed = time.monotonic()
        elif time.monotonic() - self._renewed >= CLAIM_SECONDS / 3:
            self._schedule.renew(self._sending.values(), time.time())
            self._renewed = time.monotonic()
        if not self._pending_targets.has_work(self.target.name):
            self._pending.set(0)
            return
        for batch in self._schedule.claim(time.time(), self._sending.values(), hurry=self.thread.stopping):
            self._sending[batch.group_id] = batch
            threading.Thread(target=self._send, args=(batch,), name=f"send-{self.target.name}", daemon=True).start()

    def _send(self, batch: Batch) -> None:
        try:
            results = batch.send(self._post)
        except Exception as error:
            logger.exception("could not make a request for %s", self.target.name)
            results = [(batch.deliveries, SendResult(type(error).__name__, "receiver"))]
        self._results[batch.group_id] = results
        self.thread.wake()

    def _post(self, notification: Notification) -> SendResult:
        time.sleep(max(0.0, self._next_request - time.monotonic()))
        response = self.target.post(notification)
        self._next_request = time.monotonic() + self.target.pace_seconds
        return response
