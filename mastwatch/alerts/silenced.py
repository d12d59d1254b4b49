"""A silence also catches the pages that were queued before it."""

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
    """Return what may be sent. A silenced page is put off until its resolution is queued, and then neither goes."""
    silences = active_silences(connection, now)
    muted = [delivery.alert for delivery in due if any(_mutes(silence, delivery.alert) for silence in silences)]
    waiting: defaultdict[str, list[Delivery]] = defaultdict(list)
    for delivery in outbox.pending_for(connection, target, muted):
        waiting[delivery.alert.fingerprint].append(delivery)
    for page, *later in waiting.values():
        if not later:
            # If the silence ends before the engine has heard of it, the page must still go.
            outbox.put_off(connection, [page], now + RECHECK_SECONDS)
        elif page.alert.reminder or page.error == NO_ANSWER:
            # The target has this page, or may have, so it needs the resolution.
            outbox.settle(connection, [page], "silenced")
        else:
            outbox.settle(connection, [page, later[0]], "silenced")
    return [delivery for delivery in due if delivery.alert.fingerprint not in waiting]


def _mutes(silence: Silence, alert: Alert) -> bool:
    if alert.ends or not alert.about_a_run:
        return False
    return silence.covers(alert.labels.get("service", ""), alert.tools, alert.annotations.get("pattern", ""))
