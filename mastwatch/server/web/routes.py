"""The pages. They only read; their buttons call the JSON API."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel, BeforeValidator

from mastwatch.engine.record import State, trace_link
from mastwatch.findings import Severity
from mastwatch.review.issues import listing
from mastwatch.review.offers import NoOfferError, offer_for
from mastwatch.server.api.dependencies import ContextDep, Position, RunDep, Seconds, Text
from mastwatch.server.api.issues import IssueDep
from mastwatch.server.web.figures import RELEASES, FigureCache
from mastwatch.server.web.looping import looping_now
from mastwatch.server.web.rendering import PageRoute, render, static_file
from mastwatch.server.web.run import OPENING_EVENTS, task_in, view_run
from mastwatch.store import events, findings, issues, overrides, runs, summaries, ungrouped
from mastwatch.store.silences import active_silences

PERIODS = {"1h": 3600, "24h": 86_400, "7d": 7 * 86_400, "30d": 30 * 86_400}
ISSUES = 25
FINDINGS = 10
RUNS = 50

Period = Literal["1h", "24h", "7d", "30d"]
# A form sends a field that was left empty.
Moment = Annotated[datetime | None, BeforeValidator(lambda text: text or None)]

router = APIRouter(route_class=PageRoute)


class IssueFilter(BaseModel):
    period: Period = "7d"
    service: Text = ""
    release: Text = ""
    state: listing.StateFilter = "unresolved"
    skip: Position = 0


class FindingFilter(BaseModel):
    period: Period = "24h"
    service: Text = ""
    release: Text = ""
    severity: Severity | Literal[""] = ""
    mode: Text = ""
    before: Position | None = None


class RunPaging(BaseModel):
    service: Text = ""
    before: Seconds | None = None
    before_id: Text = ""

    @property
    def cursor(self) -> tuple[float, str] | None:
        return None if self.before is None else (self.before, self.before_id)


class RunFilter(RunPaging):
    # `name` is in older bookmarks.
    name: Text = ""
    q: Text = ""
    user: Text = ""
    tag: Text = ""
    release: Text = ""
    state: State | Literal["", "looping"] = ""
    period: Period | Literal[""] = ""
    since: Moment = None
    until: Moment = None


class ConversationFilter(RunPaging):
    id: Text


def _in_use(chosen: BaseModel) -> dict[str, object]:
    """The filters that a link to another page of the same list must keep."""
    return chosen.model_dump(mode="json", exclude_defaults=True, exclude={"before", "before_id", "skip"})


def _seconds(moment: datetime | None) -> float | None:
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


async def _figure_cache(request: Request) -> FigureCache:
    if not hasattr(request.app.state, "figures"):
        request.app.state.figures = FigureCache()
    cache: FigureCache = request.app.state.figures
    return cache


@router.get("/")
def issue_list(request: Request, context: ContextDep, chosen: Annotated[IssueFilter, Query()]) -> Response:
    now, service, release = context.clock(), chosen.service or None, chosen.release or None
    with context.store.read() as connection:
        undelivered = summaries.undelivered(connection)
        if not runs.search(connection, limit=1):
            return render(
                request,
                "empty.html",
                endpoint=context.base_url,
                needs_token=context.tokens.requires_credentials("send"),
                spans=context.visible_totals("mastwatch_spans_total"),
                undelivered=undelivered,
            )
        found = issues.search(
            connection,
            limit=ISSUES + 1,
            offset=chosen.skip,
            states=listing.states_of(chosen.state),
            service=service,
            release=release,
            since=now - PERIODS[chosen.period],
        )
        trends = listing.trends(connection, found, now)
        known = issues.affected_releases(connection, RELEASES)
        catching_up = ungrouped.has_backlog(connection)
    return render(
        request,
        "issues.html",
        chosen=chosen,
        filters=_in_use(chosen),
        known=known,
        looping=looping_now(context.store, service, release, now),
        issues=found[:ISSUES],
        more=len(found) > ISSUES,
        trends=trends,
        catching_up=catching_up,
        undelivered=undelivered,
    )


@router.get("/issues/{issue_id}")
def issue_page(request: Request, context: ContextDep, issue: IssueDep) -> Response:
    with context.store.read() as connection:
        details = listing.details(connection, issue)
        trend = listing.trends(connection, [issue], context.clock())[issue.id]
    cause = listing.judged_cause(context.store, details.examples)
    return render(request, "issue.html", issue=issue, details=details, trend=trend, cause=cause)


@router.get("/findings")
def finding_list(
    request: Request,
    context: ContextDep,
    chosen: Annotated[FindingFilter, Query()],
    cache: Annotated[FigureCache, Depends(_figure_cache)],
) -> Response:
    seconds, service, release = PERIODS[chosen.period], chosen.service or None, chosen.release or None
    with context.store.read() as connection:
        recent = findings.search(
            connection,
            limit=FINDINGS + 1,
            before=chosen.before,
            service=service,
            release=release,
            mode=chosen.mode or None,
            severity=chosen.severity or None,
            since=context.clock() - seconds,
            or_looping=True,
        )
        records = {run.id: run for run in runs.get_many(connection, [row.finding.run_id for row in recent])}
    return render(
        request,
        "findings.html",
        chosen=chosen,
        filters=_in_use(chosen),
        figures=cache.get(context, seconds, service, release),
        findings=recent[:FINDINGS],
        runs=records,
        older=recent[FINDINGS - 1].seq if len(recent) > FINDINGS else None,
    )


@router.get("/runs")
def run_list(request: Request, context: ContextDep, chosen: Annotated[RunFilter, Query()]) -> Response:
    chosen.q, chosen.name = chosen.q or chosen.name, ""
    with context.store.read() as connection:
        found = runs.search(
            connection,
            limit=RUNS + 1,
            before=chosen.cursor,
            text=chosen.q,
            user=chosen.user or None,
            tag=chosen.tag or None,
            service=chosen.service.strip() or None,
            release=chosen.release.strip() or None,
            state=None if chosen.state in ("", "looping") else chosen.state,
            looping=chosen.state == "looping" or None,
            since=_seconds(chosen.since),
            until=_seconds(chosen.until),
            active_since=context.clock() - PERIODS[chosen.period] if chosen.period else None,
        )
        catching_up = ungrouped.has_backlog(connection)
    return render(
        request,
        "runs.html",
        chosen=chosen,
        filters=_in_use(chosen),
        states=get_args(State),
        runs=found[:RUNS],
        last=found[RUNS - 1] if len(found) > RUNS else None,
        catching_up=catching_up,
    )


@router.get("/conversation")
def conversation(request: Request, context: ContextDep, chosen: Annotated[ConversationFilter, Query()]) -> Response:
    with context.store.read() as connection:
        found = runs.search(
            connection, limit=RUNS + 1, before=chosen.cursor, service=chosen.service or None, conversation=chosen.id
        )
        tasks = {run.id: task_in(events.of_run(connection, run.id, limit=OPENING_EVENTS)) for run in found}
    if not found:
        raise HTTPException(404, "no stored run belongs to this conversation")
    return render(
        request,
        "conversation.html",
        chosen=chosen,
        filters=_in_use(chosen),
        runs=found[:RUNS][::-1],
        tasks=tasks,
        last=found[RUNS - 1] if len(found) > RUNS else None,
    )


@router.get("/runs/{run_id}")
def run_page(request: Request, context: ContextDep, run: RunDep, at: Position | None = None) -> Response:
    view = view_run(context.store, run, at, context.clock())
    trace, judge_enabled = trace_link(context.settings.trace_url, run), context.settings.judge.enabled
    return render(request, "run.html", view=view, run=run, at=at, trace=trace, judge_enabled=judge_enabled)


@router.get("/offers/{finding_id}")
def offer_page(request: Request, context: ContextDep, finding_id: Text) -> Response:
    with context.store.read() as connection:
        found = findings.get(connection, finding_id)
    if found is None:
        raise HTTPException(404, "no finding has this id")
    try:
        offer, reason = offer_for(context.store, context.detection, found.finding), ""
    except NoOfferError as error:
        offer, reason = None, str(error)
    return render(request, "offer.html", finding=found.finding, offer=offer, reason=reason)


@router.get("/silences")
def silences(request: Request, context: ContextDep) -> Response:
    with context.store.read() as connection:
        active = active_silences(connection, context.clock())
        applied = overrides.applied(connection)
        wrong_pages = findings.get_many(connection, [one.finding for one in applied if one.finding])
    return render(request, "silences.html", silences=active, overrides=applied, wrong_pages=wrong_pages)


@router.get("/static/{name}")
async def static(name: str, v: str = "") -> Response:
    return static_file(name, v)
