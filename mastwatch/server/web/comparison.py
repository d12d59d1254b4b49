"""The web page that compares two releases of a service, or two tags."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from mastwatch.review.comparison.compare import NoComparisonError, choose_sides, compare_stored, known_cohorts
from mastwatch.server.api.dependencies import ContextDep, Text
from mastwatch.server.web.filters import PERIODS, Choices, Period
from mastwatch.server.web.rendering import PageRoute, render
from mastwatch.store import ungrouped
from mastwatch.store.cohorts import CohortKind

# A service may tag each run differently. Any other release or tag can still be named in the address.
OFFERED = 100

router = APIRouter(route_class=PageRoute)


class ComparisonFilter(BaseModel):
    service: Text = ""
    by: CohortKind = "release"
    before: Text = ""
    after: Text = ""
    period: Period | Literal[""] = ""


@router.get("/compare")
def comparison_page(request: Request, context: ContextDep, chosen: Annotated[ComparisonFilter, Query()]) -> Response:
    since = context.clock() - PERIODS[chosen.period] if chosen.period else 0.0
    comparison, problem = None, ""
    with context.store.read() as connection:
        choices = Choices(connection)
        chosen.service = choices.service_meant(chosen.service) or choices.latest_to_change
        known = [cohort for cohort in known_cohorts(connection, chosen.service, chosen.by) if cohort.name]
        try:
            sides = chosen.before, chosen.after = choose_sides(known, chosen.by, chosen.before, chosen.after)
            comparison = compare_stored(connection, context.detection, chosen.service, chosen.by, sides, since)
        except NoComparisonError as error:
            problem = str(error)
        catching_up = ungrouped.has_backlog(connection)
    return render(
        request,
        "compare.html",
        chosen=chosen,
        choices=choices,
        known=[
            one for place, one in enumerate(known[::-1]) if place < OFFERED or one.name in (chosen.before, chosen.after)
        ],
        comparison=comparison,
        problem=problem,
        since=since,
        catching_up=catching_up,
    )
