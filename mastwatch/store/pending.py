"""Signals from outside the engine, such as the judge's, on their way to the pipeline that watches the run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from mastwatch.findings import Finding, Signal
from mastwatch.store.database import Store
from mastwatch.store.schema import pending_signals, runs

SIGNALS_PER_READ = 500


class Pending(NamedTuple):
    seq: int
    run_id: str
    signal: Signal


def add(connection: sa.Connection, run_id: str, signals: Iterable[Signal]) -> None:
    """A `Finding` keeps its id and its place in the run. Any other signal is placed at the run's latest event."""
    for signal in signals:
        connection.execute(pending_signals.insert().values(run_id=run_id, body=msgspec.msgpack.encode(signal)))


def add_findings(store: Store, findings: Iterable[Finding]) -> None:
    with store.write() as connection:
        for finding in findings:
            add(connection, finding.run_id, [finding])


def waiting(connection: sa.Connection, partition: str, *, unowned: bool) -> list[Pending]:
    """Return the signals for the partition's runs.

    `unowned` adds the signals for runs that have no partition. Only one partition may pass it.
    """
    query = (
        sa.select(pending_signals)
        .outerjoin(runs, runs.c.id == pending_signals.c.run_id)
        .where((runs.c.owner == partition) | (runs.c.owner.is_(None) if unowned else sa.false()))
        .order_by(pending_signals.c.seq)
        .limit(SIGNALS_PER_READ)
    )
    return [Pending(row.seq, row.run_id, _decode(row.body)) for row in connection.execute(query)]


def remove(connection: sa.Connection, taken: Sequence[Pending]) -> None:
    if taken:
        connection.execute(pending_signals.delete().where(pending_signals.c.seq.in_([one.seq for one in taken])))


def _decode(body: bytes) -> Signal:
    fields = msgspec.msgpack.decode(body)
    return msgspec.convert(fields, Finding if "id" in fields else Signal)
