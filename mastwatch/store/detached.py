"""Detached incidents: those that were firing or muted when their run was deleted. The leading partition owns them."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from mastwatch.engine.incidents.incident import Incident
from mastwatch.store.database import upsert
from mastwatch.store.schema import detached_incidents

_decode = msgspec.msgpack.Decoder(Incident).decode


def load(connection: sa.Connection) -> list[Incident]:
    return [_decode(body) for body in connection.scalars(sa.select(detached_incidents.c.body))]


def save(connection: sa.Connection, incidents: Iterable[Incident]) -> None:
    """Store the incidents that are open, and remove those that have closed."""
    for incident in incidents:
        if incident.state == "closed":
            connection.execute(detached_incidents.delete().where(detached_incidents.c.id == incident.finding))
        else:
            row = {"id": incident.finding, "body": msgspec.msgpack.encode(incident)}
            insert = upsert(connection, detached_incidents).values(row)
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=row))
