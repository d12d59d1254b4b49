"""The modes' rates over many runs. Counting them must never hold up the rest of their page."""

from __future__ import annotations

import logging
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass

from mastwatch.bounded import keep_latest
from mastwatch.config.scope import ServiceScope
from mastwatch.review.rates import Rates, measure
from mastwatch.server.context import Context
from mastwatch.store.summaries import Scope

logger = logging.getLogger("mastwatch")

# A page waits this long for its figures, and then goes without.
PATIENCE_SECONDS = 0.5
# Figures are kept this many times as long as they took to count, so an open tab costs a large store little.
KEEP_FACTOR = 50
KEEP_SECONDS = 300
# Counting that is quicker than this is simply done again.
CHEAP_SECONDS = 0.1
FILTERS_KEPT = 32

# The caller's scope, the period in seconds, the service and the release.
_Filter = tuple[ServiceScope, float, str | None, str | None]


@dataclass(frozen=True, slots=True)
class Figures:
    rates: Rates
    counted_at: float
    fresh_until: float


class FigureCache:
    """Counts for one filter at a time, on a thread of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[_Filter, Figures] = {}
        self._counting: Future[None] | None = None

    def get(self, context: Context, seconds: float, service: str | None, release: str | None) -> Figures | None:
        """Return the latest figures. They are old, or `None`, while a slow count is under way."""
        key = (context.scope, seconds, service, release)
        with self._lock:
            kept = self._kept.get(key)
            if kept and context.clock() < kept.fresh_until:
                return kept
            if self._counting is None or self._counting.done():
                self._counting = Future()
                # A daemon, unlike an executor's thread, does not delay shutdown.
                threading.Thread(
                    target=self._count, args=(context, key, self._counting), name="figures", daemon=True
                ).start()
            counting = self._counting
        if wait([counting], PATIENCE_SECONDS).done:
            counting.result()
        return self._kept.get(key)

    def _count(self, context: Context, key: _Filter, counting: Future[None]) -> None:
        try:
            figures = self._measure(context, *key[1:])
        except Exception as error:
            logger.warning("could not count the modes' rates: %s", error)
            counting.set_exception(error)
            return
        with self._lock:
            keep_latest(self._kept, key, figures, FILTERS_KEPT)
        counting.set_result(None)

    def _measure(self, context: Context, seconds: float, service: str | None, release: str | None) -> Figures:
        began, now = time.monotonic(), context.clock()
        rates = measure(context.store, Scope(now - seconds, None, service, release, active=True), context.detection)
        took = time.monotonic() - began
        keep = 0.0 if took < CHEAP_SECONDS else took + min(KEEP_SECONDS, KEEP_FACTOR * took)
        return Figures(rates, now, now + keep)
