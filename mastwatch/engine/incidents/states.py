"""The state machine of an incident.

    warned ──▶ firing ◀──▶ muted
       │         ▲           ▲
       │         └▶ suspended ◀┘
       └──────▶ closed ◀── (from any state)

An alert starts when an incident enters `firing`, and resolves when it leaves. Nothing else starts or resolves one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from mastwatch.engine.incidents.incident import Incident, IncidentState
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding

Resolution = Literal["ended", "recovered", "idle", "expired", "silenced", "deleted", "paused", "stopped"]

_NEXT_STATES: dict[IncidentState, tuple[IncidentState, ...]] = {
    "warned": ("firing", "muted", "suspended", "closed"),
    "firing": ("muted", "suspended", "closed"),
    "muted": ("firing", "suspended", "closed"),
    "suspended": ("firing", "muted", "closed"),
    "closed": (),
}


@dataclass(frozen=True, slots=True)
class Transition:
    """An alert starts to fire or, if there is a resolution, stops."""

    run: RunRecord | None
    """The run that shows the incident, or `None` if that run has been deleted."""
    page: Finding
    incident: Incident
    since: float
    at: float
    resolution: Resolution | None = None


def state_for(incident: Incident, run: RunRecord | None, *, muted: bool) -> tuple[IncidentState, Resolution | None]:
    """Return the state that an incident which has paged belongs in, and, unless that is `firing`, the reason."""
    if incident.scope == "run":
        if run is None:
            return "closed", "deleted"
        if run.state != "running":
            return "suspended", "stopped" if run.stopped_by else run.state
    return ("muted", "silenced") if muted else ("firing", None)


def move(
    incident: Incident, state: IncidentState, reason: Resolution | None, run: RunRecord | None, now: float
) -> Transition | None:
    """Put the incident in another state, and return the alert or resolution that this causes, if any."""
    assert state in _NEXT_STATES[incident.state], f"an incident cannot go from {incident.state} to {state}"
    page, was_firing_since = incident.page, incident.firing_since
    incident.state = state
    incident.firing_since = now if state == "firing" else None
    if state == "closed":
        incident.page = incident.expires = None
    if page and state == "firing":
        return Transition(run, page, incident, now, now)
    if page and was_firing_since is not None:
        return Transition(run, page, incident, was_firing_since, max(now, was_firing_since), reason)
    return None
