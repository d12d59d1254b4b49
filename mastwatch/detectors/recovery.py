"""Which problem a signal is about, and whether the run has since got over that problem."""

from __future__ import annotations

import msgspec

from mastwatch.detectors.sentences import LOOPS
from mastwatch.findings import Severity, Signal

LOOP = "loop"
"""The topic that all detectors share when they find the run going round in circles."""
LOOP_MODES = ("1.3", "1.5")
# Steps of progress that a run must make before it can count as recovered.
RECOVERY_STEPS = 3


def topic_of(signal: Signal) -> str:
    """Name the problem that a signal reports. A run has at most one open incident for each topic."""
    return LOOP if signal.pattern in LOOPS or signal.mode in LOOP_MODES else signal.detector


def opens_incident(signal: Signal) -> bool:
    """Any page does, and so does the warning that comes before a loop's page."""
    return signal.severity == "page" or (signal.severity == "warning" and signal.pattern in LOOPS)


class Recovery(msgspec.Struct, array_like=True, gc=False):
    """The progress that a run has made since a detector reported a problem."""

    severity: Severity
    steps_of_progress: int = 0

    @property
    def is_enough(self) -> bool:
        return self.steps_of_progress >= RECOVERY_STEPS

    def count_fruitless_step(self) -> None:
        """A step that leads nowhere cancels one that made progress, until there have been enough of those."""
        if not self.is_enough:
            self.steps_of_progress = max(0, self.steps_of_progress - 1)
