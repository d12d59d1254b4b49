"""A cache of the failure modes' rates. Counting them can be slow, and must never delay the rest of their web page."""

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

# A web page waits this long for the rates, and is then rendered without them.
WAIT_SECONDS = 0.5
# Rates are cached for this many times as long as they took to count, so an open tab puts little load on a large store.
KEEP_FACTOR = 50
KEEP_SECONDS = 300
# Rates that take less time than this to count are not cached.
CHEAP_SECONDS = 0.1
FILTERS_KEPT = 32

# The caller's scope, the period in seconds, the service and the release.
_Filter = tuple[ServiceScope, float, str | None, str | None]


@dataclass(frozen=True, slots=True)
class CountedRates:
    rates: Rates
    counted_at: float
    fresh_until: float


class RateCache:
    """Counts for one filter at a time, on a thread of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[_Filter, CountedRates] = {}
        self._counting: Future[None] | None = None

    def get(self, context: Context, seconds: float, service: str | None, release: str | None) -> CountedRates | None:
        """Return the latest rates. They are out of date, or `None`, while a slow count is in progress."""
        key = (context.scope, seconds, service, release)
        with self._lock:
            kept = self._kept.get(key)
            if kept and context.clock() < kept.fresh_until:
                return kept
            if self._counting is None or self._counting.done():
                self._counting = Future()
                # A daemon, unlike an executor's thread, does not delay shutdown.
                threading.Thread(
                    target=self._count, args=(context, key, self._counting), name="rates", daemon=True
                ).start()
            counting = self._counting
        if wait([counting], WAIT_SECONDS).done:
            counting.result()
        return self._kept.get(key)

    def _count(self, context: Context, key: _Filter, counting: Future[None]) -> None:
        try:
            counted = self._measure(context, *key[1:])
        except Exception as error:
            logger.warning("could not count the modes' rates: %s", error)
            counting.set_exception(error)
            return
        with self._lock:
            keep_latest(self._kept, key, counted, FILTERS_KEPT)
        counting.set_result(None)

    def _measure(self, context: Context, seconds: float, service: str | None, release: str | None) -> CountedRates:
        began, now = time.monotonic(), context.clock()
        rates = measure(context.store, Scope(now - seconds, None, service, release, active=True), context.detection)
        took = time.monotonic() - began
        keep = 0.0 if took < CHEAP_SECONDS else took + min(KEEP_SECONDS, KEEP_FACTOR * took)
        return CountedRates(rates, now, now + keep)
