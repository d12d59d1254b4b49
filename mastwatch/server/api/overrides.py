"""Suggest the override that would have prevented a wrong alert, and apply, list and undo overrides."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, ConfigDict

from mastwatch.config import ConfigError
from mastwatch.config.detection import DetectionConfig, Override
from mastwatch.config.scope import ServiceScope
from mastwatch.engine.incidents.incident import BUDGET
from mastwatch.review.issues.grouping import issue_id
from mastwatch.review.offers import NoOfferError, offer_for
from mastwatch.server.api.dependencies import ContextDep, Limit, Text
from mastwatch.server.reload import check_detectors
from mastwatch.store import findings, overrides
from mastwatch.store.overrides import Applied

# The number is limited because every node and every connected guard reads the applied overrides each second.
MAX_APPLIED = 200
MAX_OVERRIDE_CHARS = 4_000

router = APIRouter(tags=["overrides"])


class OverrideRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    override: Override
    finding: Text | None = None
    comment: Text = ""


@router.get("/findings/{finding_id}/override")
def offer_override(finding_id: Text, context: ContextDep) -> dict[str, Any]:
    """The narrowest override that would have prevented this alert, or the reason that there is none."""
    with context.store.read() as connection:
        found = findings.get(connection, finding_id)
    if found is None:
        raise HTTPException(404, "no finding has this id")
    try:
        return {"offer": offer_for(context.store, context.detection, found.finding), "reason": ""}
    except NoOfferError as error:
        return {"offer": None, "reason": str(error)}


@router.get("/overrides")
def list_overrides(context: ContextDep, limit: Limit | None = None) -> dict[str, Any]:
    """List the overrides applied through the API, oldest first.

    They take effect after those in the config file. Where two overrides conflict, the later one wins.
    """
    with context.store.read() as connection:
        return {"overrides": [_view(applied) for applied in overrides.applied(connection)[:limit]]}


@router.post("/overrides", status_code=201)
def apply_override(request: OverrideRequest, context: ContextDep, response: Response) -> dict[str, Any]:
    """Apply an override. Every node uses it within a second or two.

    Applying an override again returns 200 and makes it the latest.

    An override that names no service covers all the services that its author may act on.
    """
    override = request.override
    if not override.model_dump(exclude={"service", "agent", "tool"}, exclude_none=True):
        raise HTTPException(422, "the override changes no setting")
    try:
        if len(override.model_dump_json()) > MAX_OVERRIDE_CHARS:
            raise HTTPException(422, f"the override is over {MAX_OVERRIDE_CHARS} characters")
        check_detectors(context.detection.model_copy(update={"overrides": (override,)}))
    except (ConfigError, ValueError) as error:
        raise HTTPException(422, str(error)) from None
    scope = context.scope if override.service == "*" else ServiceScope.around(override.service)
    if not context.scope.is_everything:
        _keep_shared_settings(override, scope, context.settings.detection)
    with context.store.write() as connection:
        wrong = findings.get(connection, request.finding) if request.finding else None
        dismissed = issue_id(wrong.finding) if wrong else None
        new = Applied(override, request.finding, request.comment, context.clock(), scope, dismissed)
        before = {applied.id for applied in overrides.applied(connection)}
        if new.id in before:
            response.status_code = 200
        elif len(before) >= MAX_APPLIED:
            raise HTTPException(409, f"{MAX_APPLIED} overrides are applied; move some to the config file")
        overrides.apply(connection, new)
        context.audit(connection, "override.apply", new.id, scope.patterns, new.summary)
    return _view(new)


@router.delete("/overrides/{override_id}", status_code=204)
def undo_override(override_id: Text, context: ContextDep) -> None:
    """Remove an applied override. It is not an error if it has already been removed."""
    with context.store.write() as connection:
        found = next((applied for applied in overrides.applied(connection) if applied.id == override_id), None)
        if found is None:
            return
        if not overrides.undo(connection, override_id):
            raise HTTPException(403, f"this override also covers services beyond yours ({context.scope})")
        context.audit(connection, "override.undo", found.id, found.scope.patterns, found.summary)


def _keep_shared_settings(override: Override, scope: ServiceScope, configured: DetectionConfig) -> None:
    """Refuse a team's override that would undo a limit which whoever runs the service has set in the config file."""

    def applies(pattern: str) -> bool:
        return scope.overlaps(ServiceScope.around(pattern))

    lifts_budgets = override.shadow or BUDGET in (override.disabled or ())
    if lifts_budgets and any(applies(budget.service) for budget in configured.budgets):
        raise HTTPException(
            403, "this override would lift a budget in the config file, which needs a token with no scope"
        )
    if override.disabled is None:
        return
    # A later list of disabled detectors replaces an earlier one, and so would switch the others on again.
    switched_off = set(configured.disabled)
    switched_off.update(*(each.disabled or () for each in configured.overrides if applies(each.service)))
    if missing := sorted(switched_off.difference(override.disabled)):
        raise HTTPException(403, f"the config file switches off {', '.join(missing)}, so `disabled` must list that too")


def _view(applied: Applied) -> dict[str, Any]:
    fields = {name: getattr(applied, name) for name in ("id", "summary", "finding", "comment", "created")}
    return fields | {"override": applied.override.model_dump(exclude_defaults=True), "scope": applied.scope.patterns}
