"""Export a run's events, with everything that `mastwatch scan` needs to reach the same findings from them."""

from __future__ import annotations

from collections.abc import Iterator

from mastwatch.events import Event
from mastwatch.store import Store, events, findings, summaries

HUNG_CALLS = 1_000


def exported(store: Store, run_id: str) -> Iterator[Event]:
    """Yield the run's events.

    A hung call is detected from the time that passes with no event, which a file cannot show. So that time is recorded
    in `quiet_for` on the event before it.
    """
    with store.read() as connection:
        hung = findings.search(connection, limit=HUNG_CALLS, run_id=run_id, detector="hung_call")
        found_at = {row.finding.event: row.arrived for row in reversed(hung)}
        arrivals = summaries.arrivals(connection, run_id, list(found_at))
    for position, event in events.stream(store, run_id):
        if position in arrivals:
            event.quiet_for = found_at[position] - arrivals[position]
        yield event
