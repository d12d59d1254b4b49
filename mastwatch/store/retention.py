"""Keep the store within its age and size limits. Both use arrival time, never a sender's clock."""

from __future__ import annotations

from collections import Counter

import sqlalchemy as sa

from mastwatch.config.service import MIB, RetentionConfig
from mastwatch.store import detached, runs, schema, tokens
from mastwatch.store.database import Store

DAY = 86_400
# Each transaction is this small so that ingest never waits long behind it.
EVENTS_PER_STEP = 2_000
RUNS_PER_STEP = 200
# This is roughly the size of PostgreSQL's row header and an event's three index entries.
POSTGRES_ROW_OVERHEAD = 200
SIZE_SAMPLE = 1_000
COUNT_SAMPLES, COUNT_SAMPLE_WIDTH = 100, 100


def used_bytes(connection: sa.Connection) -> int:
    """Return the space in use. Neither database shrinks its files, but both reuse what is freed."""
    if connection.dialect.name == "sqlite":
        pages, free, size = (
            int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size
    # PostgreSQL has no cheap measure of size that falls when rows are deleted, so the size is estimated from the
    # events.
    seq = schema.events.c.seq
    latest = sa.select(sa.func.length(schema.events.c.body).label("size")).order_by(seq.desc()).limit(SIZE_SAMPLE)
    average = connection.scalar(sa.select(sa.func.avg(latest.subquery().c.size))) or 0
    return int(_estimated_events(connection) * (float(average) + POSTGRES_ROW_OVERHEAD))


def _estimated_events(connection: sa.Connection) -> float:
    """Estimate the number of events by counting evenly spaced ranges of `seq`.

    The first and last `seq` are not enough, because deletions and per-service age limits leave gaps.
    """
    seq = schema.events.c.seq
    first, last = connection.execute(sa.select(sa.func.min(seq), sa.func.max(seq))).one()
    if first is None:
        return 0
    stride = max(COUNT_SAMPLE_WIDTH, (last - first) // COUNT_SAMPLES)
    ranges = [seq.between(start, start + COUNT_SAMPLE_WIDTH - 1) for start in range(first, last + 1, stride)]
    counted = connection.scalar(sa.select(sa.func.count()).where(sa.or_(*ranges))) or 0
    return float(counted * stride / COUNT_SAMPLE_WIDTH)


def trim_step(store: Store, config: RetentionConfig, now: float) -> Counter[str]:
    """Delete one small batch of data that is past a limit, and return the number of rows deleted for each limit.

    Call this repeatedly until the result is empty.
    """
    deleted: Counter[str] = Counter()
    with store.write() as connection:
        deleted["age"] = _delete_before(connection, now - config.longest_days * DAY)
        if used_bytes(connection) > config.max_megabytes * MIB:
            oldest = _oldest_events().subquery()
            newest_of_oldest = connection.scalar(sa.select(sa.func.max(oldest.c.arrived)))
            deleted["size"] = _delete_before(connection, now if newest_of_oldest is None else newest_of_oldest)
    for service, days in _shorter_limits(store, config):
        with store.write() as connection:
            deleted["age"] += _delete_of_service(connection, service, now - days * DAY)
    return +deleted


def _shorter_limits(store: Store, config: RetentionConfig) -> list[tuple[str, float]]:
    if not config.services:
        return []
    with store.read() as connection:
        limits = [(service, config.days_for(service)) for service in runs.services(connection)]
    return [(service, days) for service, days in limits if days < config.longest_days]


def _delete_of_service(connection: sa.Connection, service: str, cutoff: float) -> int:
    """Delete some of one service's old events or, once those are gone, some of its old finished runs."""
    run, event = schema.runs.c, schema.events.c
    begun = sa.select(run.id).where(run.service == service, run.first_arrival <= cutoff)
    is_over = run.owner.is_(None) & (run.last_arrival <= cutoff)
    over = connection.scalars(begun.where(is_over).limit(RUNS_PER_STEP)).all()
    # With no finished run left to delete, the runs that went on past the cutoff lose their first events.
    old_events = sa.select(event.seq).where(event.run_id.in_(over or begun), event.arrived <= cutoff)
    deleted = connection.execute(
        schema.events.delete().where(event.seq.in_(old_events.limit(EVENTS_PER_STEP)))
    ).rowcount
    if deleted == EVENTS_PER_STEP:
        return deleted
    runs.delete(connection, over)
    return deleted + len(over)


def expire_controls(store: Store, now: float, forget_seconds: float, audit_days: float) -> None:
    """Delete the silences, deletion and erasure records, audit entries, tokens and deliveries that have expired."""
    deliveries = schema.deliveries
    with store.write() as connection:
        connection.execute(schema.silences.delete().where(schema.silences.c.expires < now))
        for recent in (schema.deletions, schema.erasures):
            connection.execute(recent.delete().where(recent.c.created < now - forget_seconds))
        connection.execute(schema.audit.delete().where(schema.audit.c.time < now - audit_days * DAY))
        tokens.forget_revoked(connection, now - audit_days * DAY)
        finished = deliveries.c.due.is_(None), deliveries.c.firing_since.is_(None)
        connection.execute(deliveries.delete().where(deliveries.c.created < now - DAY, *finished))
        # A delivery that is still here after two days was waiting for a target that is no longer configured, unless it
        # records an alert that is still firing.
        deleted_runs = [incident.page.run_id for incident in detached.load(connection) if incident.page]
        goes_on = deliveries.c.run_id.in_(runs.looping_ids()) | deliveries.c.run_id.in_(deleted_runs)
        firing = deliveries.c.firing_since.is_not(None) & goes_on
        connection.execute(deliveries.delete().where(deliveries.c.created < now - 2 * DAY, ~firing))


def _oldest_events() -> sa.Select[tuple[int, float]]:
    return sa.select(schema.events.c.seq, schema.events.c.arrived).order_by(schema.events.c.seq).limit(EVENTS_PER_STEP)


def _delete_before(connection: sa.Connection, cutoff: float) -> int:
    """Delete events older than the cutoff, including those of live runs, and the finished runs that are as old."""
    oldest = _oldest_events().subquery()
    old_events = sa.select(oldest.c.seq).where(oldest.c.arrived <= cutoff)
    deleted = connection.execute(schema.events.delete().where(schema.events.c.seq.in_(old_events))).rowcount
    connection.execute(schema.set_aside.delete().where(schema.set_aside.c.created <= cutoff))
    if deleted == EVENTS_PER_STEP:
        # Runs wait until their events are gone, which keeps this transaction small.
        cutoff = min(cutoff, connection.scalar(_oldest_events().with_only_columns(schema.events.c.arrived)) or cutoff)
    table = schema.runs
    over = table.c.first_arrival <= cutoff, table.c.last_arrival <= cutoff, table.c.owner.is_(None)
    while old_runs := connection.scalars(sa.select(table.c.id).where(*over).limit(RUNS_PER_STEP)).all():
        runs.delete(connection, old_runs)
        deleted += len(old_runs)
    return deleted
