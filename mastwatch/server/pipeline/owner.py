"""Keep one partition's pipeline running, and rebuild it after any failure."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod

from mastwatch.background import Background
from mastwatch.server.context import Context
from mastwatch.server.pipeline import Pipeline
from mastwatch.store import StoreError
from mastwatch.store.partitions import SupersededError

logger = logging.getLogger("mastwatch")


class Owner(ABC):
    """A subclass supplies the spans: from the inbox on a single node, and from the broker in a cluster."""

    leads = True
    """Exactly one partition leads: it also detects problems across runs, and handles runs that have no partition."""

    def __init__(self, context: Context, partition: str, pause: float, *, last_round: bool = False) -> None:
        self.name = partition
        self.pipeline: Pipeline | None = None
        self.thread = Background(f"analysis-{partition}", self.work, pause, context.metrics, last_round=last_round)
        self._context = context

    @abstractmethod
    def catch_up(self) -> None:
        """Analyse the spans that are waiting."""

    @abstractmethod
    def _superseded(self) -> None:
        """React to another process having taken the partition over."""

    def take_over(self) -> Pipeline:
        self._context.health.watch(self.name)
        pipeline = self.pipeline = Pipeline(self._context, self.name, leads=self.leads)
        self._context.metrics.engines[self.name] = pipeline.engine
        return pipeline

    def drop(self) -> None:
        self.pipeline = None
        self._context.metrics.engines.pop(self.name, None)

    def _step(self, pipeline: Pipeline, *, closing: bool = False) -> None:
        health = self._context.health
        pipeline.step(checkpoint_now=closing or health.failure(self.name) is not None)
        if pipeline.recovered:
            health.works(self.name)

    def work(self) -> None:
        """Catch up. After a failure the next call starts again from the store."""
        try:
            self.catch_up()
        except SupersededError as error:
            logger.warning("%s", error)
            self.drop()
            self._superseded()
        except Exception as error:
            self._context.health.failed(self.name, error)
            self.drop()
            if not isinstance(error, StoreError):
                # A damaged row can cause any kind of exception, so ask for the rows to be checked.
                self._context.store.suspect_rows()
            raise
