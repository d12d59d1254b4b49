"""What `mastwatch run` writes on standard error: each finding, and a last line with the steps and their cost."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from mastwatch.cli._shared import printable
from mastwatch.config.money import ModelPrice
from mastwatch.engine import prices
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.proxy.runs import Runs
from mastwatch.wording import counted, dollars

_MAX_HELD_LINES = 50


class RunSummary:
    def __init__(self, runs: Runs, own_prices: Sequence[ModelPrice]) -> None:
        self._counts, self._prices = runs.counts, own_prices
        self._tokens = self._unpriced_calls = 0
        self._dollars = 0.0
        self._last_stop = ""
        # A command may draw on the terminal, so there the lines wait until it has exited.
        self._held: deque[str] | None = deque(maxlen=_MAX_HELD_LINES) if sys.stderr and sys.stderr.isatty() else None
        # The first price takes a quarter of a second to load, and no response should wait for that.
        self._pricing = ThreadPoolExecutor(1)
        runs.on_model_call = lambda call: self._pricing.submit(self._add_model_call, call)

    def add_finding(self, finding: Finding) -> None:
        if finding.severity != "info":
            self._say(f"{finding.severity}: {finding.summary}")

    def add_stop(self, reason: str) -> None:
        if reason != self._last_stop:
            self._last_stop = reason
            self._say(reason)

    def finish(self, *, was_ended: bool) -> None:
        self._pricing.shutdown()
        held, self._held = self._held or (), None
        for line in held:
            self._say(line)
        if was_ended:
            self._say("the command was ended, because it kept trying after its run was stopped")
        self._say(self._totals())

    def _add_model_call(self, call: Event) -> None:
        self._tokens += call.input_tokens + call.output_tokens
        cost = prices.price(call, self._prices)
        self._dollars += cost or 0.0
        self._unpriced_calls += cost is None

    def _totals(self) -> str:
        counts = self._counts
        if not counts["runs"] and not counts["requests"]:
            return "saw no model calls. If the command made some, it does not take its base URL from the environment."
        parts = [
            counted(counts["runs"], "run") + f" ({counts['runs_stopped']} stopped)" * bool(counts["runs_stopped"]),
            counted(counts["model_calls"], "model call"),
            counted(counts["tool_calls"], "tool call"),
            counted(self._tokens, "token"),
        ]
        if not self._unpriced_calls:
            parts.append(dollars(self._dollars))
        else:
            unpriced = f"no price is known for {counted(self._unpriced_calls, 'call')}"
            parts.append(f"at least {dollars(self._dollars)} ({unpriced})" if self._dollars else unpriced)
        unwatched = sum(counts[kind] for kind in ("unreadable_requests", "oversized_requests", "unwatched_websockets"))
        if unwatched:
            parts.append(f"{counted(unwatched, 'request')} forwarded unread")
        return ", ".join(parts)

    def _say(self, line: str) -> None:
        if self._held is not None:
            self._held.append(line)
        elif sys.stderr:
            # The reader of a pipe may have gone, which is no reason to change the command's exit code.
            with suppress(OSError):
                print(f"mastwatch: {' '.join(printable(line).split())}", file=sys.stderr, flush=True)
