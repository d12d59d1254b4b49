"""The web page that shows the audit log."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from mastwatch.server.api.dependencies import ContextDep, Position, Text
from mastwatch.server.web.rendering import PageRoute, render
from mastwatch.store import audit

ENTRIES = 50

router = APIRouter(route_class=PageRoute)


class AuditFilter(BaseModel):
    actor: Text = ""
    action: Text = ""
    subject: Text = ""
    before: Position | None = None


@router.get("/audit")
def audit_page(request: Request, context: ContextDep, chosen: Annotated[AuditFilter, Query()]) -> Response:
    filters = {name: value.strip() for name, value in chosen.model_dump(exclude={"before"}).items() if value.strip()}
    with context.store.read() as connection:
        found = audit.search(connection, limit=ENTRIES + 1, before=chosen.before, **filters)
    older = found[ENTRIES - 1].seq if len(found) > ENTRIES else None
    return render(request, "audit.html", chosen=chosen, filters=filters, entries=found[:ENTRIES], older=older)
