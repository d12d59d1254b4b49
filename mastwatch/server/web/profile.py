"""The web page that profiles a service's design."""

from __future__ import annotations

from collections import Counter

from fastapi import APIRouter, Request, Response

from mastwatch.review.profile import presentation, profile_of, services
from mastwatch.server.api.dependencies import ContextDep, Text
from mastwatch.server.web.graph import Link, draw
from mastwatch.server.web.radar import radar_of
from mastwatch.server.web.rendering import PageRoute, render
from mastwatch.store.summaries import Scope

PERIOD_SECONDS = 30 * 86_400

router = APIRouter(route_class=PageRoute)


@router.get("/profile")
def profile_page(request: Request, context: ContextDep, service: Text = "") -> Response:
    since = context.clock() - PERIOD_SECONDS
    known = services(context.store, since)
    service = service or next(iter(known), "")
    settings = context.settings.model_copy(update={"detection": context.detection})
    profile = profile_of(context.store, Scope(since, service=service), settings)
    return render(
        request,
        "profile.html",
        services=list(dict.fromkeys([*known, service])),
        profile=profile,
        radar=radar_of(profile.ratings),
        graph=draw(Counter({Link(*link): count for link, count in profile.links.items()})),
        words=presentation,
        judge_enabled=context.settings.judge.enabled,
    )
