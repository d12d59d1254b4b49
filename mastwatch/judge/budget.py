"""The daily budget. It lives in the store, so it holds across threads, processes, nodes and restarts."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

import sqlalchemy as sa

from mastwatch.judge.costs import MICROS_PER_DOLLAR
from mastwatch.metrics.registry import Metrics
from mastwatch.store.database import Store, StoreError, upsert
from mastwatch.store.schema import judge_budget as budget

logger = logging.getLogger("mastwatch")

DAY_SECONDS = 86_400


class DailyBudget:
    def __init__(self, store: Store, dollars: float, clock: Callable[[], float] = time.time) -> None:
        self._store = store
        self._limit = round(dollars * MICROS_PER_DOLLAR)
        self._clock = clock

    def reserve(self, micros: int) -> int | None:
        day = self._today()
        if micros > self._limit:
            return None
        with self._store.write() as connection:
            insert = upsert(connection, budget).values(day=day, micros=micros)
            # One statement checks the limit and adds, so that concurrent callers cannot overspend.
            taken = insert.on_conflict_do_update(
                index_elements=["day"],
                set_={"micros": budget.c.micros + micros},
                where=budget.c.micros <= self._limit - micros,
            )
            return day if connection.execute(taken.returning(budget.c.day)).first() else None

    def refund(self, day: int, micros: int) -> None:
        try:
            with self._store.write() as connection:
                connection.execute(budget.update().where(budget.c.day == day).values(micros=budget.c.micros - micros))
        except StoreError as error:
            # The error is only logged, because raising it would throw away an answer that has been paid for.
            logger.warning("a judge's call stays counted at its worst case: %s", error)

    def remaining_dollars(self) -> float:
        with self._store.read() as connection:
            used = connection.scalar(sa.select(budget.c.micros).where(budget.c.day == self._today())) or 0
        return max(self._limit - used, 0) / MICROS_PER_DOLLAR

    def _today(self) -> int:
        return int(self._clock() // DAY_SECONDS)


class BudgetMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self.errors = metrics.errors
        self.remaining = metrics.gauge(
            "judge_budget_remaining_dollars",
            "What all nodes together may still spend today, on the judge and the second opinion.",
        )


class ReportedBudget(DailyBudget):
    """The service's budget, which the judge and the second opinion share, with a gauge of what is left."""

    def __init__(self, store: Store, dollars: float, metrics: Metrics) -> None:
        super().__init__(store, dollars)
        self._metrics = BudgetMetrics(metrics)
        self.last_remaining = dollars
        self.report()

    def report(self) -> None:
        """Read what is left, into `last_remaining` and the gauge."""
        try:
            self.last_remaining = self.remaining_dollars()
        except StoreError:
            self._metrics.errors.labels("store").inc()
        self._metrics.remaining.set(self.last_remaining)
