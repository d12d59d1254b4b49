"""Second opinions: each is kept for its run's web page, and waits here for the pipeline that watches the run."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec
import sqlalchemy as sa

from mastwatch.engine.opinions.messages import Effect, Opinion, Request
from mastwatch.store import runs
from mastwatch.store.database import Store
from mastwatch.store.schema import runs as runs_table
from mastwatch.store.schema import second_opinions

_OPINIONS_PER_READ = 500


class StoredOpinion(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A stored format: add fields with defaults, and never rename one."""

    time: float
    model: str
    dollars: float
    request: Request
    opinion: Opinion | None = None
    failure: str = ""
    """Why there is no opinion."""


_decode = msgspec.msgpack.Decoder(StoredOpinion).decode


def save(store: Store, check: StoredOpinion) -> None:
    run_id = check.request.run_id
    with store.write() as connection:
        # An opinion quotes its run, so it must not outlive a deletion that came while the model was answering.
        if runs.get(connection, run_id) is not None:
            effect = None if check.opinion else "none"
            body = msgspec.msgpack.encode(check)
            connection.execute(second_opinions.insert().values(run_id=run_id, effect=effect, body=body))


def waiting(connection: sa.Connection, partition: str, *, unowned: bool) -> dict[int, Opinion]:
    """Return the waiting opinions on the partition's runs, by `seq`. `unowned` adds those on runs with no partition."""
    table, owner = second_opinions.c, runs_table.c.owner
    query = (
        sa.select(table.seq, table.body)
        .join(runs_table, runs_table.c.id == table.run_id)
        .where(table.effect.is_(None), (owner == partition) | (owner.is_(None) if unowned else sa.false()))
        .order_by(table.seq)
        .limit(_OPINIONS_PER_READ)
    )
    return {seq: opinion for seq, body in connection.execute(query) if (opinion := _decode(body).opinion)}


def record_effects(connection: sa.Connection, effects: Mapping[int, Effect]) -> None:
    """Record the effect of each of these opinions, which removes it from the waiting ones."""
    for seq, effect in effects.items():
        connection.execute(second_opinions.update().where(second_opinions.c.seq == seq).values(effect=effect))


def of_run(connection: sa.Connection, run_id: str, limit: int) -> list[tuple[StoredOpinion, Effect | None]]:
    """Return the run's latest checks, oldest first, each with its effect if the pipeline has taken it yet."""
    table = second_opinions.c
    query = sa.select(table.body, table.effect).where(table.run_id == run_id).order_by(table.seq.desc()).limit(limit)
    return [(_decode(body), effect) for body, effect in connection.execute(query)][::-1]
