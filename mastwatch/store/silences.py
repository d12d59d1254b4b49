"""Silences, which every node reads from here."""

from __future__ import annotations

from dataclasses import asdict, replace

import sqlalchemy as sa

from mastwatch.engine.silences import Silence as Silence
from mastwatch.store.database import upsert
from mastwatch.store.schema import silences


def lock(connection: sa.Connection) -> None:
    """Keep other nodes from adding a silence until this transaction ends. SQLite's single writer needs no lock."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"LOCK TABLE {silences.name} IN EXCLUSIVE MODE")


def add_silence(connection: sa.Connection, silence: Silence) -> None:
    """Store the silence, in place of any with its id."""
    values = asdict(silence)
    connection.execute(
        upsert(connection, silences).values(values).on_conflict_do_update(index_elements=["id"], set_=values)
    )


def remove_silence(connection: sa.Connection, silence_id: str) -> bool:
    """Return whether a silence was removed."""
    return connection.execute(silences.delete().where(silences.c.id == silence_id)).rowcount > 0


def active_silences(connection: sa.Connection, now: float) -> list[Silence]:
    query = sa.select(silences).where(silences.c.expires > now).order_by(silences.c.expires)
    return [replace(Silence(**row._asdict()), scope=tuple(row.scope)) for row in connection.execute(query)]
