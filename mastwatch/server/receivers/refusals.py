"""The reasons for refusing a request. Each refusal is counted and logged, since its spans may never be sent again."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from starlette.types import Scope

from mastwatch.metrics.registry import Metrics

logger = logging.getLogger("mastwatch")

Transport = Literal["http", "grpc"]
Refusal = Literal["bad_request", "too_large", "unsupported", "unauthorized", "forbidden", "overloaded", "unavailable"]

RETRY_AFTER_SECONDS = 1
# A sender that is refused a thousand times a second must not fill the disk.
LOG_SECONDS = 1


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def sender_of(scope: Scope) -> str:
    return host_and_port(*scope["client"]) if scope.get("client") else "an unknown address"


class RefusedError(Exception):
    def __init__(self, refusal: Refusal, reason: str) -> None:
        super().__init__(reason)
        self.refusal: Refusal = refusal

    @property
    def retryable(self) -> bool:
        return self.refusal in ("overloaded", "unavailable")


class Outcomes:
    """Counts OTLP requests by outcome, and logs refusals at a limited rate."""

    def __init__(self, metrics: Metrics) -> None:
        self._requests = metrics.requests
        self._lock = threading.Lock()
        self._logged_at: dict[str, float] = {}
        self._unlogged: Counter[str] = Counter()

    @contextmanager
    def of_request(self, transport: Transport, sender: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            self.refused(transport, sender, error)
            raise
        self._requests.labels(transport, "ok").inc()

    def refused(self, transport: Transport, sender: str, error: RefusedError) -> None:
        self._requests.labels(transport, error.refusal).inc()
        self.log(f"refused a request over {transport} as {error.refusal}", f"{error} (from {sender})")

    def log(self, kind: str, detail: str, *, every: float | None = None) -> None:
        """Write at most one line of each kind in `every` seconds. The next line counts those that were left out."""
        now = time.monotonic()
        with self._lock:
            if now - self._logged_at.get(kind, -math.inf) < (every or LOG_SECONDS):
                self._unlogged[kind] += 1
                return
            self._logged_at[kind] = now
            others = self._unlogged.pop(kind, 0)
        more = f", and {others} more since the last such line" if others else ""
        logger.warning("%s: %s%s", kind, " ".join(detail.split()), more)
