"""Pass second opinions from the store to a pipeline's engine."""

from __future__ import annotations

import sqlalchemy as sa

from mastwatch.engine import Engine
from mastwatch.engine.opinions.messages import Effect
from mastwatch.server.context import Context
from mastwatch.server.pipeline.run_cache import RunCache
from mastwatch.store import opinions


class OpinionLink:
    """An opinion's effect is stored in the transaction that stores its alert, so each takes effect exactly once."""

    def __init__(self, context: Context, partition: str, engine: Engine, cache: RunCache, *, leads: bool) -> None:
        self._context = context
        self._partition = partition
        self._engine = engine
        self._cache = cache
        self._leads = leads
        self._effects: dict[int, Effect] = {}

    @property
    def has_unsaved(self) -> bool:
        return bool(self._effects)

    def poll(self, now: float) -> None:
        """Give the engine the opinions that have come since the last commit."""
        if not self._context.settings.second_opinion:
            return
        with self._context.store.read() as connection:
            waiting = opinions.waiting(connection, self._partition, unowned=self._leads)
            self._cache.load(connection, {opinion.request.run_id for opinion in waiting.values()})
        for number, opinion in waiting.items():
            self._effects[number], _ = self._engine.take_opinion(opinion, now)

    def save(self, connection: sa.Connection) -> None:
        opinions.record_effects(connection, self._effects)
        self._effects = {}
