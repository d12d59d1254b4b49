"""Keep the warnings about hung calls up to date, since a call goes on hanging with no event to say so."""

from __future__ import annotations

from mastwatch.detectors import hung_call
from mastwatch.detectors.suite import Suite
from mastwatch.engine.record import RunRecord


def update_durations(record: RunRecord, now: float, suite: Suite | None = None) -> bool:
    """Bring each hung call's duration up to the arrival time `now`, and return whether any summary has changed.

    Given the `suite`, which has just seen an event, a call that has ended gets its final duration.
    """
    changed = False
    for call in record.recounted:
        if call.is_waiting and call.since is not None:
            call.is_waiting = suite is None or suite.rules.hung_call.is_open(call.first_event)
            call.until = record.sender_time(now)
            agent = call.agents[0] if call.agents else ""
            summary = hung_call.describe(agent, call.tool, call.seconds or 0.0, is_open=call.is_waiting).summary
            changed |= summary != call.headline
            call.headline = summary
    return changed
