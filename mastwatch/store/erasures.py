"""Erase every run of a user or of a conversation."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import sqlalchemy as sa

from mastwatch.config.scope import ServiceScope
from mastwatch.engine.record import RunRecord
from mastwatch.store import deletions
from mastwatch.store.database import Store, chunks
from mastwatch.store.schema import erasures, runs

Kind = Literal["user", "conversation"]

# Each transaction is this small so that ingest never waits long behind it.
RUNS_PER_STEP = 50
DIGEST_CHARS = 16

_COLUMNS = {"user": runs.c.user_id, "conversation": runs.c.conversation}


def digest_of(name: str) -> str:
    """Return the hash that records of an erasure use in place of the id. Anyone who has the id can find the record."""
    return hashlib.sha256(name.encode()).hexdigest()[:DIGEST_CHARS]


def remember(connection: sa.Connection, kind: Kind, name: str, scope: ServiceScope, now: float) -> None:
    """Record the erasure, so that the pipelines also erase matching runs whose spans are still waiting for analysis."""
    row = {"kind": kind, "digest": digest_of(name), "scope": list(scope.patterns), "created": now}
    connection.execute(erasures.insert().values(row))


def delete_stored(store: Store, kind: Kind, name: str, now: float) -> int:
    """Delete the matching runs that have begun by now, and return how many there were."""
    matching = sa.select(runs.c.id).where(_COLUMNS[kind] == name, runs.c.first_arrival <= now).limit(RUNS_PER_STEP)
    deleted = 0
    while True:
        with store.write() as connection:
            run_ids = connection.scalars(matching).all()
            deletions.delete_runs(connection, run_ids, now)
        deleted += len(run_ids)
        if len(run_ids) < RUNS_PER_STEP:
            return deleted


def erased_among(connection: sa.Connection, records: Iterable[RunRecord]) -> list[str]:
    """Return the ids of the runs that had begun when their user or conversation was erased.

    An erasure is remembered for `runs.forget_seconds`.
    """
    if connection.scalar(sa.select(erasures.c.seq).limit(1)) is None:
        return []
    by_name: dict[tuple[str, str], list[RunRecord]] = defaultdict(list)
    for record in records:
        for kind, name in (("user", record.user), ("conversation", record.conversation)):
            if name:
                by_name[kind, digest_of(name)].append(record)
    erased = {
        record.id
        for digests in chunks([digest for _, digest in by_name])
        for row in connection.execute(erasures.select().where(erasures.c.digest.in_(digests)))
        for record in by_name.get((row.kind, row.digest), ())
        if record.first_arrival <= row.created and ServiceScope.of(row.scope).covers(record.service)
    }
    return sorted(erased)
