"""A single node's one partition, whose spans wait in the store's inbox."""

from __future__ import annotations

import logging
import math
import os
import signal
import time

from mastwatch.server.context import Context
from mastwatch.server.pipeline import Pipeline
from mastwatch.server.pipeline.inbox import HARD_LIMIT_FACTOR, LOCAL_PARTITION, LocalInbox, Stored
from mastwatch.server.pipeline.owner import Owner

logger = logging.getLogger("mastwatch")

# How often held spans are released and timers checked when nothing arrives.
TICK_SECONDS = 0.1
# A pipeline step has a fixed cost, so small requests accumulate for this long between steps.
GATHER_SECONDS = 0.02


class LocalPartition(Owner):
    def __init__(self, context: Context) -> None:
        super().__init__(context, LOCAL_PARTITION, TICK_SECONDS, last_round=True)
        self.inbox = LocalInbox(context, self.thread.wake)
        self._deadline = math.inf

    def stop(self, deadline: float) -> None:
        """Analyse what is waiting until `deadline`, on the monotonic clock. The rest is read after a restart."""
        self._deadline = min(deadline, self._deadline)
        self.thread.stop(deadline + TICK_SECONDS)
        self.drop()

    def healthy(self) -> bool:
        return self.inbox.healthy() and self.pipeline is not None and not self._context.health.failure(self.name)

    def take_over(self) -> Pipeline:
        pipeline = super().take_over()
        self.inbox.seek(pipeline.position)
        return pipeline

    def catch_up(self) -> None:
        # This is more than the inbox admits, so only a restart or a huge request leaves spans unread.
        read_ahead = (HARD_LIMIT_FACTOR + 1) * self._context.settings.limits.backlog_spans
        behind = True
        while behind and time.monotonic() < self._deadline:
            pipeline = self.pipeline or self.take_over()
            batches: list[Stored] = []
            all_read = False
            if sum(pipeline.backlog.weights().values()) < read_ahead:
                batches, all_read = self.inbox.read()
                pipeline.read(batches, all_read)
            checkpointed = pipeline.checkpointed
            self._step(pipeline, closing=self.thread.stopping and all_read)
            self.inbox.note_progress(pipeline.backlog.weights())
            if pipeline.checkpointed is not None and pipeline.checkpointed != checkpointed:
                self.inbox.discard(pipeline.checkpointed)
            behind = not all_read or bool(pipeline.backlog)
            if batches and not behind and self.thread.running:
                time.sleep(GATHER_SECONDS)

    def _superseded(self) -> None:
        self._deadline = -math.inf
        logger.error("another `mastwatch serve` now uses this store, so this one stops")
        os.kill(os.getpid(), signal.SIGTERM)
