"""List findings, and mark them right or wrong."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from mastwatch.findings import Severity
from mastwatch.server.api.dependencies import ContextDep, Limit, Position, RunId, Seconds, Text
from mastwatch.store import findings
from mastwatch.store.findings import Feedback

router = APIRouter(prefix="/findings", tags=["findings"])


class FeedbackRequest(BaseModel):
    verdict: Feedback | None


@router.get("")
def list_findings(
    context: ContextDep,
    limit: Limit = 100,
    cursor: Position | None = None,
    severity: Severity | Literal[""] | None = None,
    mode: Text | None = None,
    detector: Text | None = None,
    service: Text | None = None,
    release: Text | None = None,
    run_id: RunId | None = None,
    since: Seconds | None = None,
) -> dict[str, Any]:
    """Findings, newest first."""
    with context.store.read() as connection:
        found = findings.search(
            connection,
            limit=limit + 1,
            before=cursor,
            severity=severity or None,
            mode=mode or None,
            detector=detector or None,
            service=service or None,
            release=release or None,
            run_id=run_id or None,
            since=since,
        )
    return {
        "findings": [
            msgspec.to_builtins(row.finding) | {"arrived": row.arrived, "feedback": row.feedback}
            for row in found[:limit]
        ],
        "cursor": found[limit - 1].seq if len(found) > limit else None,
    }


@router.put("/{finding_id}/feedback")
def give_feedback(finding_id: Text, request: FeedbackRequest, context: ContextDep) -> dict[str, Any]:
    """Mark a finding right or wrong, or send null to remove the mark."""
    with context.store.write() as connection:
        found = findings.get(connection, finding_id)
        if found is None:
            raise HTTPException(404, "no finding has this id")
        findings.set_feedback(connection, finding_id, request.verdict)
        detail = f"marked {request.verdict}" if request.verdict else "mark removed"
        context.audit(connection, "finding.feedback", finding_id, [found.finding.service], detail)
    return {"id": finding_id, "feedback": request.verdict}
