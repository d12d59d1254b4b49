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
    "This id is redacted before it is stored, so the runs that had it cannot be found by it. "
    "Erase their conversations, and send an id that is not personal data."
)

router = APIRouter(tags=["erasure"])


@router.delete("/users/{user:path}")
def erase_user(user: Name, context: ContextDep, service: ServicePattern | None = None) -> dict[str, Any]:
    """Delete every run of this user, with its events and findings. `runs` says how many were stored."""
    redactor = Redactor(context.settings.privacy.redact, context.settings.limits.text_chars)
    return _erase(context, "user", user, service) | {"hint": _REDACTED if redactor.redact(user) != user else None}


@router.delete("/conversations/{conversation:path}")
def erase_conversation(
    conversation: Name, context: ContextDep, service: ServicePattern | None = None
) -> dict[str, Any]:
    """Delete every run of this conversation. Give `service`, a pattern, if other services may use the same id."""
    return _erase(context, "conversation", conversation, service)


def _erase(context: Context, kind: erasures.Kind, name: str, service: str | None) -> dict[str, Any]:
    scope = ServiceScope.of([service]) if service else context.scope
    store, stored_name, now = context.store.within(scope), clean_name(name), context.clock()
    digest = erasures.digest_of(stored_name)
    with store.write() as connection:
        erasures.remember(connection, kind, stored_name, scope, now)
        context.audit(connection, f"{kind}.erase", digest, scope.patterns)
    return {"runs": erasures.delete_stored(store, kind, stored_name, now), "audit_subject": digest}
