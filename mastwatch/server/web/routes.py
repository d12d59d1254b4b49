"""The web pages. They only read; their buttons call the JSON API."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel, BeforeValidator

from mastwatch.engine.record import State, trace_link
from mastwatch.findings import Severity
from mastwatch.review.comparison.compare import known_cohorts
from mastwatch.review.issues import listing
from mastwatch.review.offers import NoOfferError, offer_for
from mastwatch.server.api.dependencies import ContextDep, Position, RunDep, Seconds, Text
from mastwatch.server.api.issues import IssueDep
from mastwatch.server.unmatched import unmatched_for
from mastwatch.server.web.filters import PERIODS, Choices, Period
from mastwatch.server.web.looping import looping_now
from mastwatch.server.web.loops import loops_by_id, loops_by_run
from mastwatch.server.web.problems import one_for_each_problem
from mastwatch.server.web.rate_cache import RateCache
from mastwatch.server.web.rendering import PageRoute, render, static_file
from mastwatch.server.web.run import OPENING_EVENTS, task_in, view_run
from mastwatch.store import events, findings, issues, overrides, runs, summaries, ungrouped, words
from mastwatch.store.silences import active_silences

ISSUES = 25
FINDINGS = 10
# More findings are read than shown, because warnings that an alert superseded are then left out.
FINDINGS_READ = 4 * FINDINGS
RUNS = 50
LATEST_RUNS = 5

# A form sends an empty string for a field that was left blank, which here means no time.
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


def _narrow(chosen: IssueFilter | FindingFilter | RunFilter, choices: Choices) -> tuple[str | None, str | None]:
    """Correct the chosen service and release in place, and return them as the store's queries take them."""
    chosen.service = choices.service_meant(chosen.service)
    chosen.release = choices.release_meant(chosen.release, chosen.service)
    return chosen.service or None, chosen.release or None


async def _rate_cache(request: Request) -> RateCache:
    if not hasattr(request.app.state, "rate_cache"):
        request.app.state.rate_cache = RateCache()
    cache: RateCache = request.app.state.rate_cache
    return cache


@router.get("/")
def issue_list(request: Request, context: ContextDep, chosen: Annotated[IssueFilter, Query()]) -> Response:
    now = context.clock()
    with context.store.read() as connection:
        undelivered = summaries.undelivered(connection)
        if not (latest := runs.search(connection, limit=LATEST_RUNS)):
            return render(
                request,
                "empty.html",
                endpoint=context.base_url,
                needs_token=context.tokens.requires_credentials("send"),
                spans=context.visible_totals("mastwatch_spans_total"),
                requests=context.visible_totals("mastwatch_ingest_requests_total"),
                undelivered=undelivered,
            )
        choices = Choices(connection)
        service, release = _narrow(chosen, choices)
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
        catching_up = ungrouped.has_backlog(connection)
    return render(
        request,
        "issues.html",
        chosen=chosen,
        filters=_in_use(chosen),
        choices=choices,
        latest_runs=[] if found or _in_use(chosen) else latest,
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
        active = active_silences(connection, context.clock())
        releases = [one.name for one in reversed(known_cohorts(connection, issue.service, "release")) if one.name]
    tools = [issue.tool] if issue.tool else []
    cause = listing.judged_cause(context.store, details.examples)
    return render(
        request,
        "issue.html",
        issue=issue,
        details=details,
        trend=trend,
        cause=cause,
        releases=releases,
        silences=[silence for silence in active if silence.covers(issue.service, tools, issue.pattern)],
    )


@router.get("/findings")
def finding_list(
    request: Request,
    context: ContextDep,
    chosen: Annotated[FindingFilter, Query()],
    cache: Annotated[RateCache, Depends(_rate_cache)],
) -> Response:
    seconds = PERIODS[chosen.period]
    with context.store.read() as connection:
        choices = Choices(connection)
        service, release = _narrow(chosen, choices)
        read = findings.search(
            connection,
            limit=FINDINGS_READ,
            before=chosen.before,
            service=service,
            release=release,
            mode=chosen.mode or None,
            severity=chosen.severity or None,
            since=context.clock() - seconds,
            or_looping=True,
        )
        records = {run.id: run for run in runs.get_many(connection, [row.finding.run_id for row in read])}
        # Someone who asks for one mode or severity is shown all of its findings.
        recent = read if chosen.mode or chosen.severity else one_for_each_problem(connection, read, records)
    last_shown = recent[FINDINGS - 1] if len(recent) > FINDINGS else read[-1] if len(read) == FINDINGS_READ else None
    return render(
        request,
        "findings.html",
        chosen=chosen,
        filters=_in_use(chosen),
        counted_rates=cache.get(context, seconds, service, release),
        findings=recent[:FINDINGS],
        runs=records,
        choices=choices,
        older=last_shown.seq if last_shown else None,
    )


@router.get("/runs")
def run_list(request: Request, context: ContextDep, chosen: Annotated[RunFilter, Query()]) -> Response:
    since, until = _seconds(chosen.since), _seconds(chosen.until)
    with context.store.read() as connection:
        choices = Choices(connection)
        service, release = _narrow(chosen, choices)
        found = runs.search(
            connection,
            limit=RUNS + 1,
            before=chosen.cursor,
            text=chosen.q,
            user=chosen.user or None,
            tag=chosen.tag or None,
            service=service,
            release=release,
            state=None if chosen.state in ("", "looping") else chosen.state,
            looping=chosen.state == "looping" or None,
            began_since=since,
            began_until=until,
            active_since=context.clock() - PERIODS[chosen.period] if chosen.period else None,
        )
        catching_up = ungrouped.has_backlog(connection)
        loops, derived = loops_by_run(connection, [run.id for run in found]), runs.derived_releases(connection, found)
    return render(
        request,
        "runs.html",
        choices=choices,
        loops=loops,
        derived=derived,
        matches={run.id: words.where_found(run, chosen.q) for run in found},
        reversed_range=since is not None and until is not None and since >= until,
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
        loops = loops_by_run(connection, list(tasks))
    if not found:
        raise HTTPException(404, "no stored run belongs to this conversation")
    return render(
        request,
        "conversation.html",
        chosen=chosen,
        filters=_in_use(chosen),
        runs=found[:RUNS][::-1],
        tasks=tasks,
        loops=loops,
        last=found[RUNS - 1] if len(found) > RUNS else None,
    )


@router.get("/loops/{finding_id}")
def loop_page(
    request: Request, context: ContextDep, finding_id: Text, chosen: Annotated[RunPaging, Query()]
) -> Response:
    with context.store.read() as connection:
        loop = loops_by_id(connection, [finding_id]).get(finding_id)
        if loop is None:
            raise HTTPException(404, "no stored loop has this id")
        found = runs.search(connection, limit=RUNS + 1, before=chosen.cursor, loop=finding_id)
        if not found and chosen.cursor is None:
            # For a loop that an older version stored, only its latest runs are known.
            found = sorted(runs.get_many(connection, loop.incident.runs), key=lambda run: -run.began)
    last = found[RUNS - 1] if len(found) > RUNS else None
    return render(request, "loop.html", across=loop, chosen=chosen, runs=found[:RUNS], last=last)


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
        wrong_alerts = findings.get_many(connection, [one.finding for one in applied if one.finding])
    return render(
        request,
        "silences.html",
        silences=active,
        overrides=applied,
        wrong_alerts=wrong_alerts,
        unmatched=unmatched_for(context),
    )


@router.get("/static/{name}")
async def static(name: str, v: str = "") -> Response:
    return static_file(name, v)
