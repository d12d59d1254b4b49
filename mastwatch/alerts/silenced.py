"""Apply silences to alerts that were already queued when the silence was created."""

from __future__ import annotations

from collections import defaultdict

import sqlalchemy as sa

from mastwatch.alerts import outbox
from mastwatch.alerts.alert import Alert
from mastwatch.alerts.outbox import Delivery
from mastwatch.alerts.transport import NO_ANSWER
from mastwatch.engine.silences import Silence
from mastwatch.store.silences import active_silences

RECHECK_SECONDS = 1


def without_silenced(connection: sa.Connection, target: str, due: list[Delivery], now: float) -> list[Delivery]:
    """Return what may be sent. A silenced alert is delayed until its resolution is queued, and then neither is sent."""
    silences = active_silences(connection, now)
    muted = [delivery.alert for delivery in due if any(_mutes(silence, delivery.alert) for silence in silences)]
    waiting: defaultdict[str, list[Delivery]] = defaultdict(list)
    for delivery in outbox.pending_for(connection, target, muted):
        waiting[delivery.alert.fingerprint].append(delivery)
    for firing, *later in waiting.values():
        if not later:
            # The alert is only delayed, because it must still be sent if the silence ends before the engine sees it.
            outbox.put_off(connection, [firing], now + RECHECK_SECONDS)
        elif firing.alert.reminder or firing.error == NO_ANSWER:
            # The target has this alert, or may have it, so the resolution must still be sent.
            outbox.settle(connection, [firing], "silenced")
        else:
            outbox.settle(connection, [firing, later[0]], "silenced")
    return [delivery for delivery in due if delivery.alert.fingerprint not in waiting]


def _mutes(silence: Silence, alert: Alert) -> bool:
    if alert.ends or not alert.about_a_run:
        return False
    return silence.covers(alert.labels.get("service", ""), alert.tools, alert.annotations.get("pattern", ""))
