"""Tokens with a role and a scope. The store holds only a hash of each."""

from __future__ import annotations

import hashlib
import secrets
from dataclasses import asdict, dataclass
from typing import Annotated

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from mastwatch.config.access import Role
from mastwatch.config.scope import ServicePatterns, ServiceScope
from mastwatch.store import audit
from mastwatch.store.audit import Actor
from mastwatch.store.database import upsert
from mastwatch.store.schema import tokens
from mastwatch.wording import moment

# The prefix lets redaction and secret scanners recognise a token.
PREFIX = "mwt_"
RANDOM_BYTES = 24
# The number is limited because every node holds all tokens in memory.
MAX_TOKENS = 2_000
DAY = 86_400


class TokenError(Exception):
    """The token cannot be created. The message says why, for the person who asked."""


class TokenRequest(BaseModel):
    # A misspelt `services` would otherwise give the token a wider scope than was meant.
    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@-]*$", max_length=100)]
    role: Role
    services: ServicePatterns | None = None
    days: Annotated[float, Field(gt=0, le=36_500)] | None = None


@dataclass(frozen=True, slots=True)
class Token:
    digest: str
    name: str
    role: Role
    scope: list[str]
    created: float
    created_by: str
    expires: float | None = None
    revoked: float | None = None

    def is_valid(self, now: float) -> bool:
        return self.revoked is None and (self.expires is None or now < self.expires)

    def public_fields(self) -> dict[str, object]:
        names = ("name", "role", "created", "created_by", "expires", "revoked")
        return {name: getattr(self, name) for name in names} | {"services": self.scope}


def digest_of(secret: bytes) -> str:
    """A token has 192 random bits, so it needs neither the salt nor the slow hash that a password does."""
    return hashlib.sha256(secret).hexdigest()


def create(
    connection: sa.Connection, request: TokenRequest, own_scope: ServiceScope, actor: Actor, now: float
) -> tuple[Token, str]:
    """Store a new token, and return it with its secret. Unless the request names services, it gets `own_scope`."""
    if sum(token.revoked is None for token in every(connection)) >= MAX_TOKENS:
        raise TokenError(f"there are {MAX_TOKENS} tokens already; revoke some")
    secret = PREFIX + secrets.token_hex(RANDOM_BYTES)
    scope = list(ServiceScope.of(request.services or own_scope.patterns).patterns)
    expires = None if request.days is None else now + request.days * DAY
    token = Token(digest_of(secret.encode()), request.name, request.role, scope, now, actor.name, expires)
    insert = upsert(connection, tokens).values(asdict(token)).on_conflict_do_nothing()
    if connection.scalar(insert.returning(tokens.c.name)) is None:
        raise TokenError(f"a token is named {request.name} already; revoke it, or choose another name")
    detail = f"role {token.role}" + (f", until {moment(expires)}" if expires else "")
    audit.record(connection, actor, "token.create", token.name, scope, detail, now)
    return token, secret


def revoke(connection: sa.Connection, name: str, actor: Actor, now: float) -> bool:
    """Return whether there was such a token to revoke."""
    update = tokens.update().where(tokens.c.name == name, tokens.c.revoked.is_(None)).values(revoked=now)
    revoked = connection.execute(update.returning(tokens.c.role, tokens.c.scope)).first()
    if revoked:
        audit.record(connection, actor, "token.revoke", name, revoked.scope, f"role {revoked.role}", now)
    return revoked is not None


def every(connection: sa.Connection) -> list[Token]:
    """Return the tokens by name, revoked ones too."""
    query = tokens.select().order_by(tokens.c.name, tokens.c.created)
    return [Token(**row._asdict()) for row in connection.execute(query)]


def forget_revoked(connection: sa.Connection, before: float) -> None:
    """Delete the tokens that were revoked before then.

    The newest token of each role is kept, so that the service goes on requiring credentials.
    """
    newer = tokens.alias("newer")
    is_replaced = sa.exists().where(newer.c.role == tokens.c.role, newer.c.created > tokens.c.created)
    connection.execute(tokens.delete().where(tokens.c.revoked < before, is_replaced))
