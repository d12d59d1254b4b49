"""What passes between the engine and the model's worker. These are stored: add fields with defaults, rename none."""

from __future__ import annotations

from typing import Literal

import msgspec

from mastwatch.findings import Finding, Signal

Verdict = Literal["stuck", "working", "unsure"]
Reason = Literal["schedule", "suspicion", "confirmation", "recovery"]
"""Why a check is made: it was due, the rules are suspicious, the last answer was stuck, or an alert is open."""
Effect = Literal["none", "unconfirmed", "alert", "alert_continues", "overridden", "resolved", "patience"]
"""What the engine did with an opinion."""


class Request(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    """Asks for a second opinion on a run, or on the series of runs that ends with it."""

    run_id: str
    event: int
    """The last event that the model is to see."""
    step: int
    """How many steps the run had taken by then, or how many runs the series had."""
    reason: Reason
    suspicious: bool = False
    tokens: int = 0
    dollars: float | None = None
    """What the run or the series had used by then."""
    nudges: int = 0
    stuck_since: int | None = None
    """The event at which the loop began, if the answer before was stuck too."""
    subject: str = ""
    runs: tuple[str, ...] = ()
    """For a series: its subject, and the ids of its latest runs, oldest first."""

    @property
    def key(self) -> str:
        """Names what the request is about. A later request with the same key makes an earlier one pointless."""
        return self.subject or self.run_id


class Opinion(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    request: Request
    verdict: Verdict
    explanation: str = ""
    loop: Signal | None = None
    """For a run that is stuck, the page that describes and costs its fruitless steps."""
    first_run: int = 0
    """For a series that is stuck, the position in `request.runs` of its first fruitless run."""


class ConfirmedLoop(msgspec.Struct, kw_only=True, frozen=True):
    """What the service tells a guard about a loop that the second opinion found in the guard's run."""

    page: Finding
    step: int
    """The step at which the model last found the run stuck."""
    nudges: int
    """How many nudges the run had been given by then."""
