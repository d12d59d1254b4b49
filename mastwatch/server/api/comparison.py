"""Compare two releases of a service, or two tags."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, HTTPException

from mastwatch.review.comparison import presentation
from mastwatch.review.comparison.compare import NoComparisonError, choose_sides, compare_stored, known_cohorts
from mastwatch.server.api.dependencies import ContextDep, Seconds, Text
from mastwatch.store.cohorts import CohortKind

router = APIRouter(tags=["comparison"])


@router.get("/cohorts")
def list_cohorts(context: ContextDep, service: Text, by: CohortKind = "release") -> dict[str, Any]:
    """List what can be compared: the service's releases, newest first, or its tags, most common first."""
    with context.store.read() as connection:
        known = known_cohorts(connection, service, by)
    listed = [{"name": one.name, "runs": one.runs, "first_seen": one.first_seen} for one in reversed(known) if one.name]
    return {"cohorts": listed}


@router.get("/comparison")
def get_comparison(
    context: ContextDep,
    service: Text,
    by: CohortKind = "release",
    before: Text = "",
    after: Text = "",
    since: Seconds = 0,
) -> dict[str, Any]:
    """Failure rates, steps and dollars per run on each side, and how each agent's prompt, tools and model differ.

    By default the newest release is compared with the one before it. `since` is rounded down to a day in UTC.
    """
    with context.store.read() as connection:
        try:
            sides = choose_sides(known_cohorts(connection, service, by), by, before.strip(), after.strip())
        except NoComparisonError as error:
            raise HTTPException(404, str(error)) from None
        return presentation.as_json(compare_stored(connection, context.detection, service, by, sides, since))
