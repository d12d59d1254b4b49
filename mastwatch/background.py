"""A background thread that repeats one task, and keeps running when the task fails."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

from mastwatch.metrics.registry import Metrics
from mastwatch.store import StoreError

logger = logging.getLogger("mastwatch")


class Background:
    """Runs `task` every `pause` seconds, or sooner when woken. With `last_round`, it runs once more on stopping."""

    def __init__(
        self,
        name: str,
        task: Callable[[], object],
        pause: float,
        metrics: Metrics,
        *,
        wait_first: bool = False,
        last_round: bool = False,
    ) -> None:
        self.stopping = False
        self.failing = False
        self._task = task
        self._pause = pause
        self._metrics = metrics
        self._last_round = last_round
        self._wait_first = wait_first
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, deadline: float) -> None:
        """Wait for the thread until `deadline`, on the monotonic clock."""
        self.stopping = True
        self.wake()
        if self.running:
            self._thread.join(max(0.0, deadline - time.monotonic()))

    def _run(self) -> None:
        if self._wait_first:
            self._woken.wait(self._pause)
        while not self.stopping:
            self._attempt()
            if self.failing:
                time.sleep(min(self._pause, 1.0))
            self._woken.wait(self._pause)
            self._woken.clear()
        if self._last_round:
            self._attempt()

    def _attempt(self) -> None:
        try:
            self._task()
        except Exception as error:
            expected = isinstance(error, StoreError)
            self._metrics.errors.labels("store" if expected else "internal").inc()
            if not self.failing:
                logger.error("%s failed and will be retried: %s", self._thread.name, error, exc_info=not expected)
            self.failing = True
        else:
            if self.failing:
                logger.info("%s works again", self._thread.name)
            self.failing = False
