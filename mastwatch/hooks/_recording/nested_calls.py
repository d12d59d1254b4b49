"""Count the identical tool calls that are waiting in this process, each for a request that led to the next.

When two services keep calling each other, each call may be in a run of its own, so no single run shows the loop.
Calls count as nested if they serve the same request with the same arguments, if a model chose each one after the
previous one had started, and if none of them has returned. Calls that are merely made side by side fail those tests.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from mastwatch.bounded import Table

if TYPE_CHECKING:
    from mastwatch.findings import Finding

_MAX_CALLS = 4_096
# One round of such a loop takes less than this. Identical calls that are further apart are treated as unrelated.
_LONGEST_ROUND_SECONDS = 180


_waiting: Table[tuple[Hashable, int], tuple[int, float]] = Table(_MAX_CALLS)
"""By request and call: how many are waiting, and when the latest of them started."""
_stops: Table[Hashable, tuple[float, Finding]] = Table(_MAX_CALLS)


def start_call(request: Hashable, call: int, chosen_at: float, now: float) -> int:
    """Return how many identical calls are waiting already.

    `call` is a hash of the tool and its arguments, and `chosen_at` is when the model began the reply that led to it.
    """
    waiting, latest_start = _waiting.get((request, call)) or (0, now)
    if not now - _LONGEST_ROUND_SECONDS < latest_start <= chosen_at:
        waiting = 0
    _waiting.put((request, call), (waiting + 1, now))
    return waiting


def end_call(request: Hashable, call: int) -> None:
    if _waiting.pop((request, call)):
        _stops.pop(request)


def stop_next_level(request: Hashable, finding: Finding, now: float) -> None:
    """Arrange to stop the run that the current call will start, since most frameworks cannot cancel the call itself."""
    _stops.put(request, (now, finding))


def stop_for(request: Hashable, now: float) -> Finding | None:
    """Return the finding for which a new run with this request must stop, if there is one."""
    stop = _stops.get(request)
    return stop[1] if stop and now - stop[0] < _LONGEST_ROUND_SECONDS else None
