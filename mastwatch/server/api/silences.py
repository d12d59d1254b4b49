"""Silences, which stop the alerts for a service, tool or pattern for a limited time."""

from __future__ import annotations

import secrets
from dataclasses import asdict, replace
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field

from mastwatch.alerts.hints import hint_for
from mastwatch.config.scope import ServiceScope
from mastwatch.engine.silences import Silence
from mastwatch.server.api.dependencies import ContextDep, Limit, Text
from mastwatch.store import silences
from mastwatch.wording import cut, moment

# Anything longer should be a setting in the config file, where it can be reviewed.
MAX_SILENCE_SECONDS = 30 * 86_400
MAX_COMMENTS_CHARS = 2_000

router = APIRouter(prefix="/silences", tags=["silences"])


class SilenceRequest(BaseModel):
    # A misspelt field would otherwise silence more than was meant.
    model_config = ConfigDict(extra="forbid")

    seconds: Annotated[float, Field(gt=0, le=MAX_SILENCE_SECONDS)]
    service: Text | None = None
    tool: Text | None = None
    pattern: Text | None = None
    comment: Text = ""


@router.get("")
def list_silences(context: ContextDep, limit: Limit | None = None) -> dict[str, list[Silence]]:
    with context.store.read() as connection:
        return {"silences": silences.active_silences(connection, context.clock())[:limit]}


@router.post("", status_code=201)
def add_silence(request: SilenceRequest, context: ContextDep) -> dict[str, Any]:
    """Add a silence. Alerts that match every given field are recorded but not sent, and those that are firing resolve.

    Repeating a silence returns the existing one, with the later of the two end times and both comments. A silence that
    names no service covers all the services that its author may act on. `message` says what was done, and `hint` is set
    if no recent run has the given names.
    """
    names = request.service or None, request.tool or None, request.pattern or None
    if not any(names):
        raise HTTPException(422, "name a tool, a pattern or a service to silence")
    now, limit = context.clock(), context.settings.limits.silences
    scope = (request.service,) if request.service else context.scope.patterns
    silence = Silence(secrets.token_hex(8), *names, request.comment, now, now + request.seconds, scope)
    with context.store.read() as connection:
        hint = hint_for(connection, silence)
    with context.store.write() as connection:
        silences.lock(connection)
        active = silences.active_silences(connection, now)
        if same := next((other for other in active if _matchers(other) == _matchers(silence)), None):
            until = max(same.expires, silence.expires)
            outcome = "Already silenced" if until == same.expires else "Silence extended"
            silence = replace(same, comment=_joined(same.comment, silence.comment), expires=until)
            message = f"{outcome} until {moment(until)}."
        elif len(active) >= limit:
            raise HTTPException(409, f"{limit} silences are active (limits.silences)")
        elif wider := [other.expires for other in active if _includes(other, silence)]:
            message = f"Already silenced until {moment(max(wider))}, by a wider silence. This one was added too."
        else:
            message = f"Silence added, until {moment(silence.expires)}."
        silences.add_silence(connection, silence)
        context.audit(connection, "silence.create", silence.id, scope, _describe(silence))
    return asdict(silence) | {"message": message, "hint": hint}


@router.delete("/{silence_id}", status_code=204)
def remove_silence(silence_id: Text, context: ContextDep) -> None:
    """End a silence. It is not an error if it has already ended."""
    with context.store.write() as connection:
        active = silences.active_silences(connection, context.clock())
        silence = next((silence for silence in active if silence.id == silence_id), None)
        if silence is None:
            return
        if not silences.remove_silence(connection, silence_id):
            raise HTTPException(403, f"this silence also covers services beyond yours ({context.scope})")
        context.audit(connection, "silence.end", silence.id, silence.scope, _describe(silence))


def _matchers(silence: Silence) -> tuple[object, ...]:
    return silence.service, silence.tool, silence.pattern, silence.scope


def _includes(wider: Silence, silence: Silence) -> bool:
    """Whether the first mutes all that the second does, for at least as long."""
    return (
        wider.expires >= silence.expires
        and all(map(ServiceScope.of(wider.scope).covers, silence.scope))
        and all(getattr(wider, name) in (None, getattr(silence, name)) for name in ("service", "tool", "pattern"))
    )


def _joined(first: str, second: str) -> str:
    """Join two comments, truncating the result to `MAX_COMMENTS_CHARS`."""
    return first if second in first else cut("; ".join(filter(None, (first, second))), MAX_COMMENTS_CHARS)


def _describe(silence: Silence) -> str:
    names = [f"{field} {value}" for field in ("tool", "pattern") if (value := getattr(silence, field))]
    return ", ".join([*names, f"until {moment(silence.expires)}"]) + (f": {silence.comment}" if silence.comment else "")
