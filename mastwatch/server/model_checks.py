"""Start the judge and the second opinion, whichever are switched on."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

from mastwatch.judge.background import CheckThread
from mastwatch.judge.budget import ReportedBudget
from mastwatch.judge.costs import price_warnings
from mastwatch.judge.opinion.worker import SecondOpinions
from mastwatch.judge.worker import Judging
from mastwatch.server.context import Context
from mastwatch.store import pending

logger = logging.getLogger("mastwatch")


def start_model_checks(context: Context) -> Iterator[CheckThread[Any]]:
    """Yield each thread once it has started. Raises `ConfigError` if the back end lacks what it needs.

    Each has its own queue and makes its own model calls, so that a slow check by the judge cannot delay an alert.
    """
    settings, store, metrics = context.settings, context.store, context.metrics
    if not (settings.judge.enabled or settings.second_opinion) or settings.cluster.role == "receiver":
        return
    for warning in price_warnings(settings.judge):
        logger.warning(warning)
    budget = ReportedBudget(store, settings.judge.daily_dollars, metrics)
    if settings.second_opinion:
        opinions = SecondOpinions(settings.judge, store, budget, metrics, context.usage)
        context.request_opinions = opinions.request
        opinions.start()
        logger.info(
            "second opinions come from %s, for at most $%g a day", settings.judge.model, settings.judge.daily_dollars
        )
        yield opinions
    if settings.judge.enabled:
        judging = Judging(settings, store, budget, metrics, partial(pending.add_findings, store))
        context.listeners.append(judging.notice)
        judging.start()
        yield judging
