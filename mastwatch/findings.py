"""What a detector or the judge concludes about a run."""

from __future__ import annotations

from typing import Literal

import msgspec

Severity = Literal["info", "warning", "page"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "page")

Likeness = Literal["same", "similar", "varied"]
"""`same`: identical. `similar`: they differ only in numbers, ids or times. `varied`: they differ in words too."""

Muted = Literal["shadow", "silence", "ended"]

SECOND_OPINION = "second_opinion"
"""The detector's name on a loop that a model found by reading the run."""


class Evidence(msgspec.Struct, frozen=True, gc=False):
    event: int
    """The 0-based index of the event within its run."""
    agent: str = ""
    excerpt: str = ""


class Signal(msgspec.Struct, kw_only=True):
    """What a detector reports. The engine adds the run, an id and the mode's fix."""

    detector: str
    severity: Severity
    summary: str
    mode: str | None = None
    """A MAST mode such as "1.3", or `None` for a fault that is not the agents' own."""
    agents: list[str] = []
    evidence: list[Evidence] = []
    fix: str = ""
    tool: str | None = None
    """The tool most involved, if any."""
    runs: list[str] = []
    """In a loop across runs, the ids of the latest of them."""
    cycle: list[str] = []
    """The repeating steps in order, each as "agent: tool" or "agent -> receiver"."""
    pattern: str = ""
    """A short name for what went wrong that is the same across runs, so it can be grouped and silenced."""
    count: int = 0
    likeness: Likeness = "same"
    """In a loop of calls, how alike the results of the counted calls are."""
    first_event: int | None = None
    """The index of the first event of the loop or other problem."""
    since: float | None = None
    tokens_wasted: int = 0
    tokens_per_minute: float | None = None
    dollars_wasted: float | None = None
    dollars_per_hour: float | None = None
    lasts: float | None = None
    """For a finding about many runs: its alert fires until this many seconds pass with no further such run."""
    confidence: float | None = None
    reasoning: str | None = None
    muted: Muted | None = None
    """Why a finding of severity `page` sends no alert."""


class Finding(Signal, kw_only=True):
    """A signal with its id and its run. The field names are public and stored."""

    id: str
    run: str
    """The run's name."""
    run_id: str
    service: str
    release: str = ""
    event: int
    """The 0-based index, within the run, of the event at which this was raised."""
    time: float | None = None
    incident: int | None = None
    """On a finding of severity `page`: the number of the incident that it opened in its run, counting from 1."""
