"""A run whose fingerprints were written by a client of another release, in a format that cannot be read."""

from __future__ import annotations

from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Signal
from mastwatch.progress.fingerprint import is_other_version


class OldClient(Rule):
    name = "old_client"
    kinds = ("tool", "message", "handoff")

    reported: bool = False

    def observe(self, step: ScoredStep) -> Signal | None:
        fingerprint = step.event.fingerprint
        if fingerprint is None or self.reported or not is_other_version(fingerprint):
            return None
        self.reported = True
        return self.signal(step, None, "old_fingerprints")
