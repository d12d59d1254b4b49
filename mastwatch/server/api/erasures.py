"""Erase a user or a conversation. These routes are for admins, each within their own scope."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter

from mastwatch.config.scope import ServicePattern, ServiceScope
from mastwatch.privacy.redact import Redactor, clean_name
from mastwatch.server.api.dependencies import ContextDep, Name
from mastwatch.server.context import Context
from mastwatch.store import erasures

_REDACTED = (
    "This id is redacted before it is stored, and no run has its marker. If there should be one, "
    "check that this node has the MASTWATCH_FINGERPRINT_KEY that the marker was made with."
)

router = APIRouter(tags=["erasure"])


@router.delete("/users/{user:path}")
def erase_user(user: Name, context: ContextDep, service: ServicePattern | None = None) -> dict[str, Any]:
    """Delete every run of this user, with its events and findings. `runs` says how many were stored."""
    return _erase(context, "user", user, service)


@router.delete("/conversations/{conversation:path}")
def erase_conversation(
    conversation: Name, context: ContextDep, service: ServicePattern | None = None
) -> dict[str, Any]:
    """Delete every run of this conversation. Give `service`, a pattern, if other services may use the same id."""
    return _erase(context, "conversation", conversation, service)


def _erase(context: Context, kind: erasures.Kind, name: str, service: str | None) -> dict[str, Any]:
    scope = ServiceScope.of([service]) if service else context.scope
    store, now = context.store.within(scope), context.clock()
    # Runs stored before a redaction pattern was added contain the id itself. Later runs contain its redaction marker.
    marker = Redactor(context.settings.privacy.redact).redact_name(name)
    stored_names, digest = {clean_name(name), clean_name(marker)}, erasures.digest_of(name)
    with store.write() as connection:
        for stored_name in stored_names:
            erasures.remember(connection, kind, stored_name, scope, now)
        context.audit(connection, f"{kind}.erase", digest, scope.patterns)
    runs = sum(erasures.delete_stored(store, kind, stored_name, now) for stored_name in stored_names)
    return {"runs": runs, "audit_subject": digest, "hint": _REDACTED if marker != name and not runs else None}
