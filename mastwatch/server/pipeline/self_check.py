"""Analyse the test loop that `server.self_check` sends, to prove that a real loop would raise an alert."""

from __future__ import annotations

from collections.abc import Iterable

from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine
from mastwatch.engine.changes import Changes
from mastwatch.events import Event

SERVICE = "mastwatch.self-check"
MAX_RUNS = 100


class SelfCheck:
    """The test loop has its own engine, so that no setting mutes it and it affects no metric or baseline."""

    def __init__(self) -> None:
        self._engine = Engine(DetectionConfig(), track_changes=True)

    def feed(self, events: Iterable[Event], now: float) -> Changes | None:
        """Return the changes that would be stored if these events raised an alert, or `None` if they raised none."""
        engine = self._engine
        for event in events:
            engine.feed(event, now)
        changes = engine.take_changes()
        if len(engine.runs) > MAX_RUNS or not any(run.record.live for run in engine.runs.values()):
            self._engine = Engine(engine.config, track_changes=True)
        return changes if changes.transitions else None
