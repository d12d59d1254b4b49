"""Each partition's checkpoint: how far its spans have been read, and what was still being assembled."""

from __future__ import annotations

from dataclasses import dataclass

import sqlalchemy as sa

from mastwatch.store.database import StoreError, upsert
from mastwatch.store.schema import partitions


class SupersededError(Exception):
    """Another process has taken over the partition."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    position: int | None
    assembler: bytes | None


def take_over(connection: sa.Connection, name: str) -> tuple[int, Checkpoint]:
    """Become the partition's owner, and return the new epoch and the checkpoint.

    The epoch is a fencing token: from now on, `confirm` fails for every earlier epoch.
    """
    insert = upsert(connection, partitions).values(name=name, epoch=1)
    statement = insert.on_conflict_do_update(index_elements=["name"], set_={"epoch": partitions.c.epoch + 1})
    row = connection.execute(statement.returning(partitions)).one()
    return row.epoch, Checkpoint(row.position, row.assembler)


def confirm(connection: sa.Connection, name: str, epoch: int) -> None:
    """Lock the partition until this transaction ends, or raise `SupersededError` if it has a newer owner."""
    query = sa.select(partitions.c.epoch).where(partitions.c.name == name).with_for_update()
    current = connection.scalar(query)
    if current is None:
        raise StoreError(f"the store has lost partition {name}")
    if current != epoch:
        raise SupersededError(f"another process has taken over partition {name}")


def save(connection: sa.Connection, name: str, checkpoint: Checkpoint) -> None:
    values = {"position": checkpoint.position, "assembler": checkpoint.assembler}
    connection.execute(partitions.update().where(partitions.c.name == name).values(values))
