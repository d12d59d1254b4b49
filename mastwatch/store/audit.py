"""The audit log: who changed what, and when.

An entry outlasts the run that it is about, so it must not quote the run, a note to it, or a user's id.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import sqlalchemy as sa

from mastwatch.store.database import Store
from mastwatch.store.schema import audit

Via = Literal["token", "sso", "command", "anonymous"]


class Actor(NamedTuple):
    name: str
    via: Via
    """How the actor was identified. This distinguishes a token from a person with the same name."""


@dataclass(frozen=True, slots=True)
class Entry:
    seq: int
    time: float
    actor: str
    via: Via
    action: str
    """What was changed and how, such as `run.stop`."""
    subject: str
    """The id or name of what was changed."""
    services: list[str]
    detail: str


_ENTRY = [audit.c[name] for name in ("seq", "time", "actor", "via", "action", "subject", "scope", "detail")]
# SQLite uses a partial index only if the query's condition is written exactly as in the index.
_UNLOGGED = sa.text("NOT logged")


def record(
    connection: sa.Connection, actor: Actor, action: str, subject: str, services: Iterable[str], detail: str, now: float
) -> None:
    """Call this in the transaction that makes the change, so that neither is stored without the other."""
    who = {"actor": actor.name, "via": actor.via}
    what = {"action": action, "subject": subject, "scope": list(services), "detail": detail}
    connection.execute(audit.insert().values(time=now, logged=False, **who, **what))


def search(
    connection: sa.Connection,
    *,
    limit: int,
    before: int | None = None,
    actor: str | None = None,
    action: str | None = None,
    subject: str | None = None,
    since: float | None = None,
) -> list[Entry]:
    """Return entries, newest first. `before` is the `seq` of the last one already seen."""
    query = sa.select(*_ENTRY).order_by(audit.c.seq.desc()).limit(limit)
    equal = {"actor": actor, "action": action, "subject": subject}
    query = query.where(*(audit.c[name] == value for name, value in equal.items() if value is not None))
    if before is not None:
        query = query.where(audit.c.seq < before)
    if since is not None:
        query = query.where(audit.c.time >= since)
    return [Entry(*row) for row in connection.execute(query)]


def take_unlogged(store: Store) -> list[Entry]:
    """Return the entries that no process has written to its log yet. In a cluster, only one node gets each."""
    with store.read() as connection:
        if connection.scalar(sa.select(audit.c.seq).where(_UNLOGGED).limit(1)) is None:
            return []
    with store.write() as connection:
        rows = connection.execute(audit.update().where(_UNLOGGED).values(logged=True).returning(*_ENTRY))
        return sorted((Entry(*row) for row in rows), key=lambda entry: entry.seq)
