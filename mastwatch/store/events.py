"""Stored events, and snapshots of the detectors that have read them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
import sqlalchemy as sa
import xxhash

from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.store.database import UNDECODABLE, Store, UnreadableEventError, chunks, insert_rows, placeholders, upsert
from mastwatch.store.schema import events, snapshots

STREAM_CHUNK = 1_000

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Event).decode


class _Heading(msgspec.Struct, gc=False):
    """The fields of an event that decide whether the rest is worth decoding."""

    kind: str
    agent: str = ""


_decode_heading = msgspec.msgpack.Decoder(_Heading).decode


def uid(run_id: str, event_id: str) -> int:
    """Return the signed 64-bit key by which a duplicate delivery of an event is recognised."""
    return xxhash.xxh3_64_intdigest((run_id + event_id).encode()) - 2**63


def known(connection: sa.Connection, uids: Sequence[int]) -> set[int]:
    found: set[int] = set()
    for chunk in chunks(uids):
        query = f"SELECT uid FROM {events.name} WHERE uid IN ({placeholders(connection, len(chunk))})"
        found.update(connection.exec_driver_sql(query, tuple(chunk)).scalars())
    return found


def save(connection: sa.Connection, placed: Iterable[tuple[RunRecord, int, Event]]) -> None:
    rows = [
        (uid(record.id, event.id or f"#{position}"), record.id, position, record.last_arrival, _encode(event))
        for record, position, event in placed
    ]
    insert_rows(connection, events, ("uid", "run_id", "position", "arrived", "body"), rows)


def of_run(connection: sa.Connection, run_id: str, start: int = 0, *, limit: int) -> list[tuple[int, Event]]:
    """Return a run's events from index `start`, each with its index. Retention may have removed the first ones."""
    query = (
        sa.select(events.c.position, events.c.body)
        .where(events.c.run_id == run_id, events.c.position >= start)
        .order_by(events.c.position)
        .limit(limit)
    )
    rows = connection.execute(query).all()
    try:
        return [(position, _decode(body)) for position, body in rows]
    except UNDECODABLE:
        raise UnreadableEventError(run_id) from None


def stream(store: Store, run_id: str, start: int = 0) -> Iterator[tuple[int, Event]]:
    """Yield all of a run's events from `start`, holding no connection while the caller works."""
    while True:
        with store.read() as connection:
            chunk = of_run(connection, run_id, start, limit=STREAM_CHUNK)
        yield from chunk
        if len(chunk) < STREAM_CHUNK:
            return
        start = chunk[-1][0] + 1


def at_places(connection: sa.Connection, places: Collection[tuple[str, int]]) -> dict[tuple[str, int], Event]:
    """Return the events at these (run id, position) pairs, as far as they are still stored."""
    run_ids_by_position: dict[int, list[str]] = {}
    for run_id, position in places:
        run_ids_by_position.setdefault(position, []).append(run_id)
    query = sa.select(events.c.run_id, events.c.body).where(
        events.c.run_id.in_(sa.bindparam("run_ids", expanding=True)), events.c.position == sa.bindparam("position")
    )
    return {
        (run_id, position): _decode(body)
        for position, run_ids in run_ids_by_position.items()
        for run_id, body in connection.execute(query, {"run_ids": run_ids, "position": position})
    }


def first_of_kinds(
    store: Store, ranges: Mapping[str, range], kinds: Collection[str]
) -> Iterator[tuple[str, int, Event]]:
    """Yield each agent's first event of each of these kinds, within the range of positions given for its run."""
    batch: dict[str, range] = {}
    size = 0
    for number, (run_id, positions) in enumerate(ranges.items(), 1):
        batch[run_id], size = positions, size + len(positions)
        if size >= STREAM_CHUNK or number == len(ranges):
            with store.read() as connection:
                found = list(_first_of_kinds(connection, batch, kinds))
            yield from found
            batch, size = {}, 0


def _first_of_kinds(
    connection: sa.Connection, ranges: Mapping[str, range], kinds: Collection[str]
) -> Iterator[tuple[str, int, Event]]:
    # This is raw SQL because every run's events pass through here, and SQLAlchemy would compile the statement again
    # each time.
    wanted = ", ".join([f"({placeholders(connection, 3)})"] * len(ranges))
    rows = connection.exec_driver_sql(
        f"WITH wanted (run_id, start, stop) AS (VALUES {wanted}) "
        f"SELECT stored.run_id, position, body FROM wanted CROSS JOIN {events.name} AS stored "
        "WHERE stored.run_id = wanted.run_id AND position >= start AND position < stop",
        tuple(value for run_id, positions in ranges.items() for value in (run_id, positions.start, positions.stop)),
    )
    seen = set()
    for run_id, position, body in sorted(map(tuple, rows.all())):
        try:
            heading = _decode_heading(body)
            if heading.kind in kinds and (key := (run_id, heading.agent, heading.kind)) not in seen:
                seen.add(key)
                yield run_id, position, _decode(body)
        except UNDECODABLE:
            raise UnreadableEventError(run_id) from None


def save_snapshot(connection: sa.Connection, run_id: str, event_count: int, body: bytes) -> None:
    values = {"events": event_count, "body": body}
    insert = upsert(connection, snapshots).values(run_id=run_id, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["run_id"], set_=values))


def snapshot(connection: sa.Connection, run_id: str) -> tuple[int, bytes] | None:
    """Return how many events the run's snapshot has seen, and the snapshot."""
    query = sa.select(snapshots.c.events, snapshots.c.body).where(snapshots.c.run_id == run_id)
    row = connection.execute(query).first()
    return (row.events, row.body) if row else None
