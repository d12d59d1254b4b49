"""List issues, and resolve, ignore or reopen them."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException
from pydantic import BaseModel, ConfigDict

from mastwatch.review.comparison.presentation import lead_as_json
from mastwatch.review.issues import listing, tracking
from mastwatch.server.api.dependencies import ContextDep, Limit, Position, Seconds, Text
from mastwatch.store import issues
from mastwatch.store.issues import Issue

_PUBLIC_FIELDS = (
    *("id", "service", "state", "title", "mode", "severity", "detector", "pattern", "tool", "fix"),
    *("runs", "users", "tokens_wasted", "dollars", "first_seen", "last_seen", "state_changed", "resolved_in"),
    *("unpriced_tokens", "dollars_estimate"),
)
_NO_SUCH_ISSUE = "no issue has this id"

router = APIRouter(prefix="/issues", tags=["issues"])


class StateRequest(BaseModel):
    # A misspelt `release` would otherwise resolve the issue in every release.
    model_config = ConfigDict(extra="forbid")

    state: tracking.Decision
    release: Text | None = None


def stored_issue(issue_id: Text, context: ContextDep) -> Issue:
    with context.store.read() as connection:
        issue = issues.get(connection, issue_id)
    if issue is None:
        raise HTTPException(404, _NO_SUCH_ISSUE)
    return issue


IssueDep = Annotated[Issue, Depends(stored_issue)]


def _view(issue: Issue) -> dict[str, Any]:
    return {name: getattr(issue, name) for name in _PUBLIC_FIELDS}


@router.get("")
def list_issues(
    context: ContextDep,
    limit: Limit = 100,
    cursor: Position = 0,
    state: listing.StateFilter = "unresolved",
    service: Text | None = None,
    release: Text | None = None,
    since: Seconds | None = None,
) -> dict[str, Any]:
    """List issues, costliest first. The filters select issues, but each issue's totals cover all its stored runs."""
    with context.store.read() as connection:
        found = issues.search(
            connection,
            limit=limit + 1,
            offset=cursor,
            states=listing.states_of(state),
            service=service or None,
            release=release or None,
            since=since,
        )
        trends = listing.trends(connection, found, context.clock())
    return {
        "issues": [_view(issue) | {"trend": trends[issue.id]} for issue in found[:limit]],
        "cursor": cursor + limit if len(found) > limit else None,
    }


@router.get("/{issue_id}")
def get_issue(issue: IssueDep, context: ContextDep) -> dict[str, Any]:
    """One issue, with its rate in each release, example runs, and what changed when it appeared."""
    with context.store.read() as connection:
        details = listing.details(connection, issue)
        trend = listing.trends(connection, [issue], context.clock())[issue.id]
    releases = [
        {"release": name, "runs": share.hits, "total_runs": share.total, "rate": share.hits / share.total}
        for name, share in details.releases.items()
    ]
    examples = [
        {
            "run_id": example.run.id,
            "run": example.run.name,
            "release": example.run.release,
            "seen": example.occurrence.first_seen,
            "tokens_wasted": example.occurrence.tokens_wasted,
            "dollars": example.occurrence.dollars,
            "summary": example.run.incident_of(example.finding).summary,
            "finding": msgspec.to_builtins(example.finding),
        }
        for example in details.examples
    ]
    judged = listing.judged_cause(context.store, details.examples)
    cause = msgspec.to_builtins(judged[0]) | {"run_id": judged[1]} if judged else None
    lead = lead_as_json(details.lead) if details.lead else None
    return _view(issue) | {"trend": trend, "releases": releases, "examples": examples, "cause": cause, "lead": lead}


@router.put("/{issue_id}/state")
def set_state(issue_id: Text, request: StateRequest, context: ContextDep) -> dict[str, Any]:
    """Resolve an issue, now or in a release, or ignore or reopen it. This does not silence its alerts.

    `hint` is set if no run has had that release.
    """
    release = (request.release or "").strip() or None
    if release and request.state != "resolved":
        raise HTTPException(422, "a release goes only with the state resolved")
    with context.store.write() as connection:
        issue, hint = tracking.decide(connection, issue_id, request.state, release, context.clock())
        if issue is None:
            raise HTTPException(404, _NO_SUCH_ISSUE)
        detail = f"{request.state} in {issue.resolved_in}" if issue.resolved_in else request.state
        context.audit(connection, "issue.state", issue.id, [issue.service], detail)
    return _view(issue) | {"hint": hint}
