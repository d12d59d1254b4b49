"""The outbox of alerts. They are stored with the findings that cause them, so a crash loses neither."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from mastwatch.alerts.alert import Alert, without_run_name
from mastwatch.store.database import Store, chunks
from mastwatch.store.schema import deletions, deliveries, delivery_holds

Outcome = Literal["delivered", "dropped", "silenced"]

_decode = msgspec.msgpack.Decoder(Alert).decode
_row = deliveries.c
_pending = _row.due.is_not(None)
# A postponed delivery was sent in part: only some replicas took it, or a resolution was sent as still firing.
_postponed = sa.and_(_row.attempts > 0, _row.error.is_(None))
_earlier = deliveries.alias("earlier")
# Only the oldest pending delivery of an alert may be sent, so that its firing and its resolution stay in order.
_next_for_its_alert = ~sa.exists().where(
    _earlier.c.due.is_not(None),
    _earlier.c.fingerprint == _row.fingerprint,
    _earlier.c.target == _row.target,
    _earlier.c.seq < _row.seq,
)


@dataclass(frozen=True, slots=True)
class Delivery:
    seq: int
    target: str
    alert: Alert
    created: float
    attempts: int
    outcome: Outcome | None
    error: str | None
    firing_since: float | None


class Group(NamedTuple):
    """The alerts of one group that could be sent now."""

    id: str
    service: str
    alerts: int
    oldest: float
    newest: float
    failed: int


def add(connection: sa.Connection, target: str, alerts: Sequence[Alert], now: float, due: float = 0.0) -> None:
    rows = [
        {
            "target": target,
            "run_id": alert.labels.get("run_id", ""),
            "service": alert.labels.get("service", ""),
            "group_id": alert.group_id,
            "fingerprint": alert.fingerprint,
            "created": now,
            "due": due,
            "attempts": 0,
            "body": msgspec.msgpack.encode(alert),
        }
        for alert in alerts
    ]
    if rows:
        connection.execute(deliveries.insert(), rows)


def pending_counts(connection: sa.Connection) -> dict[str, int]:
    query = sa.select(_row.target, sa.func.count()).where(_pending, ~_postponed).group_by(_row.target)
    return {row[0]: row[1] for row in connection.execute(query)}


def targets_with_work(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(_row.target).where(_pending).distinct()))


def targets_told(connection: sa.Connection, resolutions: Sequence[Alert]) -> set[tuple[str, str]]:
    """Return a target and a fingerprint for each of these alerts that is firing there, or waiting to be sent there."""
    open_there = _pending | _row.firing_since.is_not(None)
    query = sa.select(_row.target, _row.fingerprint).where(open_there)
    return {
        (row.target, row.fingerprint)
        for chunk in chunks(list({alert.labels.get("run_id", "") for alert in resolutions}))
        for row in connection.execute(query.where(_row.run_id.in_(chunk)))
    }


def due_groups(connection: sa.Connection, target: str, now: float) -> list[Group]:
    aggregates = sa.func.count(), sa.func.min(_row.created), sa.func.max(_row.created), sa.func.count(_row.error)
    query = sa.select(_row.group_id, _row.service, *aggregates).where(_due(target, now))
    return [Group(*row) for row in connection.execute(query.group_by(_row.group_id, _row.service))]


def due(connection: sa.Connection, target: str, group_id: str, now: float, limit: int) -> list[Delivery]:
    query = sa.select(deliveries).where(_due(target, now), _row.group_id == group_id)
    # If the query were ordered by `seq` alone, SQLite would also read every finished row.
    return _deliveries(connection, query.order_by(_row.created, _row.seq).limit(limit))


def pending_for(connection: sa.Connection, target: str, alerts: Iterable[Alert]) -> list[Delivery]:
    """Return the pending deliveries of these alerts, in order for each alert."""
    query = sa.select(deliveries).where(_pending, _row.target == target).order_by(_row.seq)
    return [
        delivery
        for chunk in chunks([alert.fingerprint for alert in alerts])
        for delivery in _deliveries(connection, query.where(_row.fingerprint.in_(chunk)))
    ]


def firing(connection: sa.Connection, target: str, group_id: str) -> list[Delivery]:
    """Return the group's alerts that the target has received as firing and not yet as resolved."""
    query = sa.select(deliveries).where(_row.firing_since.is_not(None), _row.group_id == group_id)
    return _deliveries(connection, query.where(_row.target == target).order_by(_row.firing_since))


def set_firing(connection: sa.Connection, batch: Sequence[Delivery], since: float | None) -> None:
    for chosen in _chosen(batch):
        connection.execute(deliveries.update().where(chosen).values(firing_since=since))


def settle(connection: sa.Connection, batch: Sequence[Delivery], outcome: Outcome, error: str | None = None) -> None:
    attempts = _row.attempts if outcome == "silenced" else _row.attempts + 1
    _update(connection, batch, due=None, outcome=outcome, error=error, attempts=attempts)


def retry(connection: sa.Connection, batch: Sequence[Delivery], due: float, error: str | None) -> None:
    _update(connection, batch, due=due, error=error, attempts=_row.attempts + 1)


def put_off(connection: sa.Connection, batch: Sequence[Delivery], due: float) -> None:
    _update(connection, batch, due=due)


def withdraw(connection: sa.Connection, batch: Sequence[Delivery]) -> None:
    for chosen in _chosen(batch):
        connection.execute(deliveries.delete().where(chosen, _pending))


def release_all(connection: sa.Connection) -> None:
    """Make every delivery due now, including those that wait for a retry or were claimed by a dead process."""
    connection.execute(deliveries.update().where(_pending).values(due=0.0))
    connection.execute(delivery_holds.delete())


def drop_oldest(connection: sa.Connection, target: str, count: int) -> None:
    """Drop the oldest alerts of the services with the most waiting, so that a noisy one cannot displace others."""
    depth = sa.func.row_number().over(partition_by=_row.service, order_by=_row.seq.desc())
    waiting = sa.select(_row.seq).where(_pending, ~_postponed, _row.target == target)
    oldest = waiting.order_by(depth.desc(), _row.seq).limit(count)
    values = {"due": None, "outcome": "dropped", "error": "limits.pending_deliveries was reached"}
    dropped = deliveries.update().where(_row.seq.in_(oldest)).values(values).returning(_row.fingerprint)
    # An alert whose resolution was dropped is marked as not firing, or its group would fire for ever.
    for chunk in chunks(connection.scalars(dropped).all()):
        ended = _row.firing_since.is_not(None), _row.target == target, _row.fingerprint.in_(chunk)
        connection.execute(deliveries.update().where(*ended).values(firing_since=None))


def forget_deleted_names(store: Store) -> None:
    """Remove deleted runs' names from the alerts that are still firing, since a group's updates repeat those alerts."""
    of_deleted = _row.firing_since.is_not(None), _row.run_id.in_(sa.select(deletions.c.run_id))
    with store.read() as connection:
        found = _deliveries(connection, sa.select(deliveries).where(*of_deleted))
    if named := [delivery for delivery in found if "run" in delivery.alert.annotations]:
        with store.write() as connection:
            for delivery in named:
                body = msgspec.msgpack.encode(without_run_name(delivery.alert))
                connection.execute(deliveries.update().where(_row.seq == delivery.seq, *of_deleted).values(body=body))


def of_run(connection: sa.Connection, run_id: str, limit: int) -> list[Delivery]:
    """Return the run's latest deliveries, newest first."""
    query = sa.select(deliveries).where(_row.run_id == run_id)
    return _deliveries(connection, query.order_by(_row.seq.desc()).limit(limit))


def _due(target: str, now: float) -> sa.ColumnElement[bool]:
    return sa.and_(_pending, _row.target == target, _row.due <= now, _next_for_its_alert)


def _chosen(batch: Sequence[Delivery]) -> list[sa.ColumnElement[bool]]:
    return [_row.seq.in_(chunk) for chunk in chunks([delivery.seq for delivery in batch])]


def _update(connection: sa.Connection, batch: Sequence[Delivery], **values: Any) -> None:
    for chosen in _chosen(batch):
        connection.execute(deliveries.update().where(chosen, _pending).values(values))


def _deliveries(connection: sa.Connection, query: sa.Executable) -> list[Delivery]:
    return [
        Delivery(
            row.seq, row.target, _decode(row.body), row.created, row.attempts, row.outcome, row.error, row.firing_since
        )
        for row in connection.execute(query)
    ]
