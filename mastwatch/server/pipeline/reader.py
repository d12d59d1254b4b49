"""Turn a partition's stored batches into events. Unreadable data is skipped, so that it cannot block every run."""

from __future__ import annotations

import logging
from collections.abc import Set

from mastwatch.events import Event
from mastwatch.ingest.assembly.assembler import Assembler
from mastwatch.server.context import Context
from mastwatch.server.pipeline.inbox import Batch, decode_batch
from mastwatch.store.database import UNDECODABLE
from mastwatch.store.partitions import Checkpoint

logger = logging.getLogger("mastwatch")


def skip(context: Context, what: str) -> None:
    """Count and log the exception that is being handled."""
    context.metrics.dropped.labels("unreadable").inc()
    logger.exception("skipped %s that could not be read", what)


class Reader:
    def __init__(self, context: Context, checkpoint: Checkpoint) -> None:
        settings = context.settings
        self._context = context
        self.position = checkpoint.position
        self.assembler = Assembler(
            settings.runs.assembly_seconds, settings.limits.live_runs, settings.runs.forget_seconds
        )
        if checkpoint.assembler is not None:
            try:
                self.assembler.load(checkpoint.assembler)
            except (ValueError, *UNDECODABLE):
                skip(context, "a checkpoint")

    def checkpoint(self, deleted_runs: Set[str]) -> Checkpoint:
        return Checkpoint(self.position, self.assembler.dump(deleted_runs))

    def read(self, position: int, body: bytes, batch: Batch | None = None) -> tuple[list[Event], float] | None:
        """Return the events that were ready when the batch arrived, and that time."""
        self.position = position
        try:
            batch = batch or decode_batch(body)
        except UNDECODABLE:
            skip(self._context, "a stored batch")
            return None
        try:
            self.assembler.add(batch.observations, batch.arrived)
        except Exception:
            self._add_one_by_one(decode_batch(body))
        return self.assembler.release(batch.arrived), batch.arrived

    def _add_one_by_one(self, batch: Batch) -> None:
        for observation in batch.observations:
            try:
                self.assembler.add((observation,), batch.arrived)
            except Exception:
                skip(self._context, "a span")
