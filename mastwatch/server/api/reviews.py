"""The report and the profile, so that a reviewer needs a token and no access to the database."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, HTTPException

from mastwatch.review.profile import presentation
from mastwatch.review.profile.choosing import NoProfileError, chosen_profile
from mastwatch.server.api.dependencies import ContextDep, Name, Seconds
from mastwatch.store.summaries import Scope

DAY = 86_400

router = APIRouter(tags=["review"])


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
    sections = [asdict(section) for section in presentation.as_sections(profile)]
    return {"profile": presentation.as_json(profile), "sections": sections}
