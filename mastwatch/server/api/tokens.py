"""Create, list and revoke tokens. These routes are for admins, each within their own scope."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, HTTPException, Response

from mastwatch.server.api.dependencies import ContextDep, Text
from mastwatch.store import tokens
from mastwatch.store.tokens import TokenError, TokenRequest

router = APIRouter(prefix="/tokens", tags=["tokens"])


@router.get("")
def list_tokens(context: ContextDep) -> dict[str, Any]:
    """Tokens by name, revoked and expired ones too. Their secrets are not stored."""
    with context.store.read() as connection:
        return {"tokens": [token.public_fields() for token in tokens.every(connection)]}


@router.post("", status_code=201)
def create_token(request: TokenRequest, context: ContextDep, response: Response) -> dict[str, Any]:
    """This response is the only place where `token` is shown. With no `services`, it gets the caller's scope."""
    try:
        with context.store.write() as connection:
            token, secret = tokens.create(connection, request, context.scope, context.caller.actor, context.clock())
    except TokenError as error:
        raise HTTPException(409, str(error)) from None
    context.tokens.refresh()
    response.headers["Cache-Control"] = "no-store"
    return token.public_fields() | {"token": secret}


@router.delete("/{name}", status_code=204)
def revoke_token(name: Text, context: ContextDep) -> None:
    """This node refuses the token at once, and every other node within about a second."""
    with context.store.write() as connection:
        if not tokens.revoke(connection, name, context.caller.actor, context.clock()):
            raise HTTPException(404, "no token that is in use has this name")
    context.tokens.refresh()
