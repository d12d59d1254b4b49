"""The budgets and overrides that have matched none of the stored runs' services."""

from __future__ import annotations

from mastwatch.config.unmatched import unmatched_settings
from mastwatch.server.context import Context
from mastwatch.store import services


def unmatched_for(context: Context) -> list[str]:
    """Report only patterns within the caller's scope, since others may match services that the caller cannot see."""
    if not (context.detection.budgets or context.detection.overrides):
        return []
    with context.store.read() as connection:
        return unmatched_settings(context.detection, services.names(connection), context.scope.covers)
