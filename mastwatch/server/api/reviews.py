"""Serve the report and the profile, so that a reviewer needs only a token and no access to the database."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, HTTPException

from mastwatch.review.profile import presentation
from mastwatch.review.profile.choosing import NoProfileError, chosen_profile
from mastwatch.review.request import BadRequestError, ReportRequest
from mastwatch.review.section import as_json
from mastwatch.server.api.dependencies import ContextDep, Name, Seconds, Text
from mastwatch.store.summaries import Scope

DAY = 86_400

router = APIRouter(tags=["review"])


@router.get("/report")
def get_report(
    context: ContextDep,
    since: Seconds | None = None,
    until: Seconds | None = None,
    service: Name | None = None,
    release: Text | None = None,
    baseline_release: Text | None = None,
    baseline_since: Seconds | None = None,
    tag: Name | None = None,
    baseline_tag: Name | None = None,
) -> dict[str, Any]:
    """What `mastwatch report --format json` prints. By default it compares the last 7 days with the 7 before."""
    end = context.clock() if until is None else until
    start = end - 7 * DAY if since is None else since
    try:
        request = ReportRequest(start, end, service, release, baseline_release, baseline_since, tag, baseline_tag)
    except BadRequestError as error:
        raise HTTPException(422, str(error)) from None
    return as_json(request.sections(context.store, context.detection))


@router.get("/profile")
def get_profile(
    context: ContextDep,
    service: Name | None = None,
    release: Name | None = None,
    since: Seconds | None = None,
    until: Seconds | None = None,
) -> dict[str, Any]:
    """A service's design, rated from its runs of the last 30 days unless `since` is given."""
    scope = Scope(context.clock() - 30 * DAY if since is None else since, until, service, release)
    settings = context.settings.model_copy(update={"detection": context.detection})
    try:
        profile = chosen_profile(context.store, scope, settings)
    except NoProfileError as error:
        raise HTTPException(404, str(error)) from None
    return {"profile": presentation.as_json(profile)} | as_json(presentation.as_sections(profile))
