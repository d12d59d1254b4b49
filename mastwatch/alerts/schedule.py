"""Decide which of a target's stored alerts to send now, and record the results.

Groups are independent of each other. Within a group, only an alert and its own resolution are kept in order.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec
import sqlalchemy as sa

from mastwatch.alerts import holds, outbox
from mastwatch.alerts.batch import Batch, PartResult
from mastwatch.alerts.holds import WHOLE_TARGET, Hold
from mastwatch.alerts.outbox import Delivery, Group
from mastwatch.alerts.silenced import without_silenced
from mastwatch.alerts.targets import Target
from mastwatch.alerts.transport import SendResult
from mastwatch.metrics.registry import Metrics
from mastwatch.store import Store

logger = logging.getLogger("mastwatch")

# No other node takes a claimed group for this long. The claim is renewed while its request lasts.
CLAIM_SECONDS = 15
FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 15
GIVE_UP_SECONDS = 86_400
MAX_BATCH = 500
# Limits on concurrent requests. One service, or retries, can fill only part of them, so a new alert finds room.
MAX_REQUESTS = 16
MAX_REQUESTS_PER_SERVICE = 4
# A broken tool affects many runs at once, so a group is sent only after no new alert has come for this long.
QUIET_SECONDS = 1
LONGEST_GATHER_SECONDS = 10
# A person caused these resolutions, so they are sent at once, without waiting for the target's `hold_seconds`.
_MANUAL_RESOLUTIONS = ("silenced", "deleted")


def retry_seconds(attempts: int) -> float:
    return float(min(LONGEST_RETRY_SECONDS, FIRST_RETRY_SECONDS * 2 ** min(attempts, 10)))


class Schedule:
    def __init__(self, target: Target, store: Store, metrics: Metrics) -> None:
        self._target = target
        self._name = target.name
        self._store = store
        self._metrics = metrics
        self._replica_missing = False

    def claim(self, now: float, sending: Collection[Batch] = (), *, hurry: bool = False) -> list[Batch]:
        """Claim groups to send besides those in `sending`. With `hurry`, no alert waits for others to join it."""
        with self._store.read() as connection:
            self._metrics.pending_deliveries.labels(self._name).set(
                outbox.pending_counts(connection).get(self._name, 0)
            )
            if not self._ready(connection, now, sending, hurry):
                return []
        batches = []
        with self._store.write() as connection:
            holds.lock(connection, self._name)
            holds.forget(connection, self._name, now - self._target.interval_seconds)
            for group, streak in self._ready(connection, now, sending, hurry):
                if batch := self._batch(connection, group, now):
                    batches.append(batch)
                    holds.put(connection, self._name, group.id, Hold(now, now + CLAIM_SECONDS, streak))
            if batches and self._target.pace_seconds:
                holds.put(connection, self._name, WHOLE_TARGET, Hold(now, now + CLAIM_SECONDS))
        return batches

    def renew(self, sending: Collection[Batch], now: float) -> None:
        claimed = [batch.group_id for batch in sending] + [WHOLE_TARGET] * bool(self._target.pace_seconds)
        with self._store.write() as connection:
            holds.lock(connection, self._name)
            holds.extend(connection, self._name, claimed, now, now + CLAIM_SECONDS)

    def settle(self, batch: Batch, results: Sequence[PartResult], now: float) -> None:
        target = self._target
        counts: Counter[str] = Counter()
        with self._store.write() as connection:
            holds.lock(connection, self._name)
            held = holds.of_target(connection, self._name)
            for part, response in results:
                if response.error:
                    counts += self._failed(connection, part, response, now)
                else:
                    counts += self._accepted(connection, batch, part, response, now)
            still_firing = self._track_firing(connection, batch, results, now)

            streak, wait = held.get(batch.group_id, Hold(0, 0)).streak, 0.0
            if counts["delivered"] and still_firing:
                # Only updates wait. If the target has no firing alert for the group, the next one is sent at once.
                wait = min(target.interval_seconds, target.update_seconds * 2 ** min(streak, 20))
                streak += 1
            holds.put(connection, self._name, batch.group_id, Hold(now, now + wait, streak))
            pause = max(target.pace_seconds, *(response.pause for _, response in results))
            if target.pace_seconds or now + pause > max(now, held[WHOLE_TARGET].until):
                holds.put(connection, self._name, WHOLE_TARGET, Hold(now, now + pause))
        for outcome, count in counts.items():
            self._metrics.deliveries.labels(self._name, outcome).inc(count)

    def _ready(
        self, connection: sa.Connection, now: float, sending: Collection[Batch], hurry: bool
    ) -> list[tuple[Group, int]]:
        """Return the groups that can be sent now, each with its count of recent notifications."""
        groups = outbox.due_groups(connection, self._name, now)
        held = holds.of_target(connection, self._name) if groups else {}
        closed = {key for key, hold in held.items() if hold.lasts(now)} | {batch.group_id for batch in sending}
        if WHOLE_TARGET in closed:
            return []
        groups = [group for group in groups if group.id not in closed and (hurry or self._gathered(group, now))]
        waiting = Counter(group.service for group in groups)
        busy = Counter(batch.service for batch in sending)
        ready = []
        for group in sorted(
            groups, key=lambda g: (g.failed == g.alerts, waiting[g.service], self._waiting_since(g, held))
        ):
            room = 1 if self._target.pace_seconds else MAX_REQUESTS // (2 if group.failed == group.alerts else 1)
            if busy.total() < room and busy[group.service] < MAX_REQUESTS_PER_SERVICE:
                busy[group.service] += 1
                ready.append((group, held.get(group.id, Hold(0, 0)).streak))
        return ready

    @staticmethod
    def _waiting_since(group: Group, held: dict[str, Hold]) -> float:
        """Return when the group began to wait. Each attempt resets this, so a group that keeps failing goes last."""
        return max(group.oldest, held.get(group.id, Hold(0, 0)).since)

    def _gathered(self, group: Group, now: float) -> bool:
        target = self._target
        quiet = target.gather_seconds if group.alerts == 1 else max(target.gather_seconds, QUIET_SECONDS)
        # `abs` keeps a clock that was set back from delaying an alert.
        longest = min(LONGEST_GATHER_SECONDS, target.interval_seconds)
        return abs(now - group.newest) >= quiet or abs(now - group.oldest) >= longest

    def _batch(self, connection: sa.Connection, group: Group, now: float) -> Batch | None:
        due = without_silenced(
            connection, self._name, outbox.due(connection, self._name, group.id, now, MAX_BATCH), now
        )
        if not due:
            return None
        told = {sent.alert.fingerprint: sent for sent in outbox.firing(connection, self._name, group.id)}
        deliveries, postponed = [], {}
        for delivery in due:
            alert = delivery.alert
            sent = told.pop(alert.fingerprint, None)
            if (
                alert.ends
                and sent
                and sent.firing_since
                and alert.annotations.get("resolution") not in _MANUAL_RESOLUTIONS
            ):
                noticed = sent.firing_since + self._target.hold_seconds
                if sent.firing_since <= now < noticed:
                    # The target may not have notified anyone yet, so the alert is sent as still firing, with its
                    # `resolution` annotation. The real resolution follows later.
                    postponed[delivery.seq], alert = noticed, msgspec.structs.replace(alert, ends=None)
            deliveries.append(replace(delivery, alert=alert))
        deliveries.sort(key=lambda delivery: delivery.alert.status)
        return Batch(group.id, group.service, deliveries, [sent.alert for sent in told.values()], postponed)

    def _accepted(
        self, connection: sa.Connection, batch: Batch, part: list[Delivery], response: SendResult, now: float
    ) -> Counter[str]:
        if response.missed and not self._replica_missing:
            logger.warning("could not deliver to a replica of %s: %s", self._name, response.missed)
        self._replica_missing = bool(response.missed)
        # A replica that missed an alert gets it with the next reminder. One that missed a resolution would page someone
        # again, so a resolution is retried until the alert has expired.
        expired = now - self._target.hold_seconds - self._target.expiry_seconds
        finished = []
        for delivery in part:
            if delivery.seq in batch.postponed:
                outbox.retry(connection, [delivery], batch.postponed[delivery.seq], None)
            elif response.missed and delivery.alert.ends and delivery.created > expired:
                outbox.retry(connection, [delivery], now + retry_seconds(delivery.attempts), None)
            else:
                finished.append(delivery)
        outbox.settle(connection, finished, "delivered")
        return Counter(delivered=len(part), partial=len(part) if response.missed else 0)

    def _failed(
        self, connection: sa.Connection, part: list[Delivery], response: SendResult, now: float
    ) -> Counter[str]:
        if not all(delivery.error for delivery in part):
            logger.warning("could not deliver to %s: %s", self._name, response.error)
        given_up = [delivery for delivery in part if _should_give_up(delivery, part, response, now)]
        outbox.settle(connection, given_up, "dropped", response.error)
        wait = max(response.pause, retry_seconds(min(delivery.attempts for delivery in part)))
        outbox.retry(connection, part, now + wait, response.error)
        return Counter(failed=len(part), dropped=len(given_up))

    def _track_firing(self, connection: sa.Connection, batch: Batch, results: Sequence[PartResult], now: float) -> bool:
        """Record which alerts the target now has as firing, and return whether there are any."""
        told = {sent.alert.fingerprint: sent for sent in outbox.firing(connection, self._name, batch.group_id)}
        begun, over = [], []
        for part, response in results:
            for delivery in part:
                alert = delivery.alert
                if alert.ends and alert.fingerprint in told:
                    if not response.error or _should_give_up(delivery, part, response, now):
                        over.append(told.pop(alert.fingerprint))
                elif alert.about_a_run and not (alert.ends or response.error or alert.fingerprint in told):
                    begun.append(delivery)
        outbox.set_firing(connection, over, None)
        outbox.set_firing(connection, begun, now)
        return bool(told or begun)


def _should_give_up(delivery: Delivery, part: list[Delivery], response: SendResult, now: float) -> bool:
    refused = response.blame == "body" and len(part) == 1 and not response.pause
    return refused or now - delivery.created > GIVE_UP_SECONDS
