"""Limits on a run's steps, tokens and time. They catch whatever the other detectors miss."""

from __future__ import annotations

from mastwatch import wording
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Signal


class Ceiling(Rule):
    name = "ceiling"
    kinds = ("run_start", "tool", "message", "handoff", "model", "pause")

    steps: int = 0
    tokens: int = 0
    started: float | None = None
    paused: float | None = None
    passed: tuple[str, ...] = ()

    def observe(self, step: ScoredStep) -> Signal | None:
        rules, time, event = step.rules, step.time, step.event
        self.steps += step.kind in ("tool", "message", "handoff")
        self.tokens += event.input_tokens + event.output_tokens
        if self.started is None:
            self.started = time
        elif time is not None and self.paused is not None:
            # Time spent waiting for a person does not count towards the run's duration.
            self.started += time - self.paused
        self.paused = time if step.kind == "pause" else None
        if 0 < rules.max_steps < self.steps and "steps" not in self.passed:
            return self._passed(step, "steps", f"{rules.max_steps:,} steps")
        if 0 < rules.max_tokens < self.tokens and "tokens" not in self.passed:
            return self._passed(step, "tokens", f"{rules.max_tokens:,} tokens")
        if time is None or self.started is None:
            return None
        if 0 < rules.max_run_seconds < time - self.started and "time" not in self.passed:
            return self._passed(step, "time", wording.duration(rules.max_run_seconds))
        return None

    def _passed(self, step: ScoredStep, pattern: str, limit: str) -> Signal:
        self.passed += (pattern,)
        return self.signal(step, None, pattern, severity=step.rules.ceiling_severity, limit=limit)
