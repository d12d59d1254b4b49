"""An identified caller, and the permissions that each role gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from mastwatch.config.access import Role
from mastwatch.config.scope import EVERYTHING, ServiceScope
from mastwatch.store.audit import Actor

Permission = Literal["send", "scrape", "read", "operate", "administer"]

# No role can both send and read, because the sending token is in every agent's process and is the likeliest to leak.
PERMISSIONS: dict[Role, frozenset[Permission]] = {
    "ingest": frozenset({"send"}),
    "viewer": frozenset({"scrape", "read"}),
    "operator": frozenset({"scrape", "read", "operate"}),
    "admin": frozenset({"scrape", "read", "operate", "administer"}),
}


class Grant(NamedTuple):
    role: str
    permissions: frozenset[Permission]
    scope: ServiceScope

    @classmethod
    def of(cls, role: Role, scope: ServiceScope = EVERYTHING) -> Grant:
        return cls(role, PERMISSIONS[role], scope)


@dataclass(frozen=True, slots=True)
class Caller:
    actor: Actor
    grants: tuple[Grant, ...]
    """A token has one grant. A person has one per group, so they may be able to read more services than they change."""

    def scope(self, permission: Permission) -> ServiceScope:
        """Return the services for which the caller has this permission."""
        granted = (grant.scope for grant in self.grants if permission in grant.permissions)
        return ServiceScope.of(pattern for scope in granted for pattern in scope.patterns)

    def may(self, permission: Permission, *services: str) -> bool:
        """Whether the caller has the permission for all of these services or, with none named, for any service."""
        scope = self.scope(permission)
        return bool(scope.patterns) and all(map(scope.covers, services))

    @property
    def rights(self) -> str:
        return "; ".join(dict.fromkeys(f"{grant.role} of {grant.scope}" for grant in self.grants)) or "no role"


ANONYMOUS = Caller(Actor("anonymous", "anonymous"), (Grant.of("ingest"), Grant.of("admin")))
"""The caller of every request when the service requires no credentials."""
