"""A run that an engine is watching."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mastwatch.detectors.suite import Suite
from mastwatch.engine.fleet.sample import RunSample
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Signal


@dataclass(slots=True)
class LiveRun:
    record: RunRecord
    suite: Suite | None
    """`None` while the detectors' state is not in memory. `Engine.resume` brings it back."""
    replayed_pages: Sequence[Signal] = ()
    """The pages that came up while resuming. If the settings have changed, nobody may have been sent them yet."""
    sample: RunSample | None = None
