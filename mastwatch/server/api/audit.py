"""Read the audit log."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter

from mastwatch.server.api.dependencies import ContextDep, Limit, Name, Position, Seconds
from mastwatch.store import audit

router = APIRouter(tags=["audit"])


@router.get("/audit")
def list_audit(
    context: ContextDep,
    limit: Limit = 100,
    cursor: Position | None = None,
    actor: Name | None = None,
    action: Name | None = None,
    subject: Name | None = None,
    since: Seconds | None = None,
) -> dict[str, Any]:
    """Who changed what, and when, newest first."""
    with context.store.read() as connection:
        found = audit.search(
            connection, limit=limit + 1, before=cursor, actor=actor, action=action, subject=subject, since=since
        )
    return {"audit": found[:limit], "cursor": found[limit - 1].seq if len(found) > limit else None}
