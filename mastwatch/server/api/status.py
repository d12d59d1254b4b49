"""Report what the service has received, and whether its alerts are being delivered."""

from __future__ import annotations

import secrets
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict

from mastwatch.alerts import outbox
from mastwatch.alerts.alert import trial_alert
from mastwatch.compatibility import OLDEST_CLIENT
from mastwatch.conventions import VERSION
from mastwatch.server.api.dependencies import ContextDep, Limit, Name, RunId
from mastwatch.server.unmatched import unmatched_for
from mastwatch.store import runs

router = APIRouter(tags=["service"])


class TestPageRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    service: Name = "mastwatch"


@router.get("/status")
def status(context: ContextDep) -> dict[str, Any]:
    """Return the service's status.

    The counts of spans and blind spots cover this process since it started. They are left out for a caller who is
    limited to some services.
    """
    with context.store.read() as connection:
        stored_runs = runs.count(connection)
    old_clients = context.old_clients.recent(context.clock())
    return {
        "version": VERSION,
        "runs": stored_runs,
        "spans": context.visible_totals("mastwatch_spans_total"),
        "blind_spots": context.visible_totals("mastwatch_blind_spots_total"),
        "not_understood": [each for each in context.senders.not_understood() if context.scope.covers(each.service)],
        "oldest_client": OLDEST_CLIENT,
        "old_clients": [each for each in old_clients if context.scope.covers(each.service)],
        "targets": [target.name for target in context.notifier.routing.for_scope(context.scope)],
        "unmatched": unmatched_for(context),
        "judge": context.settings.judge.enabled,
        "caller": {"name": context.caller.actor.name, "rights": context.caller.rights},
    }


@router.post("/test-page", status_code=202)
def send_test_page(context: ContextDep, request: TestPageRequest | None = None) -> dict[str, Any]:
    """Send an alert that says it is a test, to the targets that this service's real alerts go to."""
    service = (request or TestPageRequest()).service
    if not context.scope.covers(service):
        raise HTTPException(403, f"name one of your own services ({context.scope}) to test")
    targets = context.notifier.routing.for_service(service)
    if not targets:
        advice = "name a service that has a route, or set" if context.notifier.targets else "set"
        raise HTTPException(409, f"these alerts have nowhere to go: {advice} a target such as webhook")
    now = context.clock()
    trial_id = f"test-{secrets.token_hex(6)}"
    with context.store.write() as connection:
        context.notifier.enqueue_test(connection, trial_alert(trial_id, context.base_url, now, service), now)
        context.audit(connection, "alert.test", trial_id, [service])
    context.notifier.wake()
    return {"run_id": trial_id, "targets": [target.name for target in targets]}


@router.get("/deliveries")
def list_deliveries(run_id: RunId, context: ContextDep, limit: Limit = 100) -> dict[str, Any]:
    """The last day's attempts to deliver a run's alerts, newest first."""
    with context.store.read() as connection:
        found = outbox.of_run(connection, run_id, limit)
    return {
        "deliveries": [
            {
                "target": delivery.target,
                "status": delivery.alert.status,
                "created": delivery.created,
                "attempts": delivery.attempts,
                "outcome": delivery.outcome or "pending",
                "error": delivery.error,
            }
            for delivery in found
        ]
    }
