"""Stored runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any

import msgspec
import sqlalchemy as sa

from mastwatch.engine.record import RunRecord, State
from mastwatch.store import detached, scoping, ungrouped, words
from mastwatch.store.database import chunks, insert_rows
from mastwatch.store.schema import deliveries, findings, judge_samples, loop_runs, metadata, run_tags, runs

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(RunRecord).decode
_FIXED = ("id", "service", "name", "release", "first_arrival")
_CHANGING = ("state", "owner", "looping_since", "conversation", "user_id", "began")
_EVER_CHANGING = ("last_arrival", "body")


def save(
    connection: sa.Connection,
    records: Collection[RunRecord],
    partition: str,
    same_indexed_fields: Set[str] = frozenset(),
) -> None:
    """Store the runs. Those in `same_indexed_fields` are updated without touching any index, which is quicker."""
    columns = _FIXED + _CHANGING + _EVER_CHANGING
    changed = [record for record in records if record.id not in same_indexed_fields]
    insert_rows(connection, runs, columns, [_row(one, partition) for one in changed], _CHANGING + _EVER_CHANGING)
    insert_rows(
        connection,
        runs,
        columns,
        [_row(one, partition) for one in records if one.id in same_indexed_fields],
        _EVER_CHANGING,
    )
    words.add(connection, {record.id: words.to_index(record) for record in changed})
    tags = [(record.id, tag, record.began) for record in changed for tag in record.tags]
    insert_rows(connection, run_tags, ("run_id", "tag", "began"), tags)
    # Queue a run for grouping if its state, tags or agents changed, since its summary depends on them, or if it has a
    # loop, since a loop's cost grows with each step.
    ungrouped.add(
        connection, (record.id for record in records if record.incidents_kept or record.id not in same_indexed_fields)
    )


def hash_of_indexed_fields(record: RunRecord) -> int | None:
    """Return a hash of the fields by which a run can be searched for, or `None` if they may change with any event."""
    return hash((record.state, *words.of_run(record))) if record.live and record.page is None else None


def get(connection: sa.Connection, run_id: str) -> RunRecord | None:
    return next(get_many(connection, [run_id]), None)


def get_many(connection: sa.Connection, run_ids: Sequence[str]) -> Iterator[RunRecord]:
    for chunk in chunks(run_ids):
        yield from _select(connection, sa.select(runs.c.body).where(runs.c.id.in_(chunk)))


def looping_among(connection: sa.Connection, run_ids: Sequence[str]) -> Iterator[RunRecord]:
    for chunk in chunks(run_ids):
        yield from _select(connection, sa.select(runs.c.body).where(runs.c.id.in_(chunk), runs.c.looping_since >= 0))


def live(connection: sa.Connection, partition: str) -> list[RunRecord]:
    return _select(connection, sa.select(runs.c.body).where(runs.c.owner == partition))


def search(
    connection: sa.Connection,
    *,
    limit: int,
    before: tuple[float, str] | None = None,
    service: str | None = None,
    release: str | None = None,
    name: str | None = None,
    conversation: str | None = None,
    user: str | None = None,
    tag: str | None = None,
    loop: str | None = None,
    text: str | None = None,
    state: State | None = None,
    looping: bool | None = None,
    since: float | None = None,
    until: float | None = None,
    began_since: float | None = None,
    began_until: float | None = None,
    active_since: float | None = None,
) -> list[RunRecord]:
    """Return runs, the latest to begin first. `before` is the `(began, id)` of the last one already seen.

    `since` and `until` go by when a run's first event arrived, and `active_since` by when its last did.
    `loop` is the id of the finding of a loop across runs.
    """
    query = sa.select(runs.c.body).limit(limit)
    equal = {"release": release, "name": name, "conversation": conversation, "user_id": user, "state": state}
    query = query.where(*(runs.c[column] == value for column, value in equal.items() if value is not None))
    if service is not None:
        # Adding "" stops SQLite from using the index on the service, so that it uses the index of a narrower filter
        # instead of reading all the service's runs.
        narrower = looping or state in ("running", "idle") or name or conversation or user or tag or loop or text
        column = runs.c.service + "" if narrower and connection.dialect.name == "sqlite" else runs.c.service
        query = query.where(column == service)
    if state in ("running", "idle"):
        query = query.where(runs.c.id.in_(sa.select(runs.c.id).where(runs.c.owner.is_not(None))))
    if looping:
        query = query.where(runs.c.id.in_(looping_ids()))
    elif looping is not None:
        query = query.where(runs.c.looping_since.is_(None))
    if loop is not None:
        query = query.where(runs.c.id.in_(sa.select(loop_runs.c.run_id).where(loop_runs.c.finding_id == loop)))
    for time, start, end in ((runs.c.first_arrival, since, until), (runs.c.began, began_since, began_until)):
        if start is not None:
            query = query.where(time >= start)
        if end is not None:
            query = query.where(time < end)

    few_runs = scoping.few_run_ids(connection)
    if few_runs is not None:
        query = query.where(runs.c.id.in_(few_runs))
    order = runs.c.began, runs.c.id
    if tag is not None:
        query = query.where(run_tags.c.run_id == runs.c.id, run_tags.c.tag == tag)
        if few_runs is None:
            order = run_tags.c.began, run_tags.c.run_id

    if text and text.strip():
        if active_since is not None:
            query = query.where(runs.c.last_arrival >= active_since)
        found: list[RunRecord] = []
        for ranked in words.matching(connection, query, text, before, use_index=few_runs is None):
            found += _select(connection, ranked.limit(limit - len(found)))
            if len(found) == limit:
                break
        return found
    query = query.order_by(*(column.desc() for column in order))
    if before is not None:
        query = query.where(sa.tuple_(*order) < before)
    if active_since is None:
        return _select(connection, query)
    # The runs that began in the period are quicker to find, and usually fill a page of results, so they are tried
    # first.
    found = _select(connection, query.where(runs.c.began >= active_since, runs.c.last_arrival >= active_since))
    if len(found) < limit:
        older = query.where(runs.c.began < active_since, runs.c.id.in_(active_ids(active_since)))
        found += _select(connection, older.limit(limit - len(found)))
    return found


def ids_begun_since(connection: sa.Connection, service: str, since: float, limit: int) -> Sequence[str]:
    query = sa.select(runs.c.id).where(runs.c.service == service, runs.c.began >= since)
    return connection.scalars(query.order_by(runs.c.began.desc()).limit(limit)).all()


def derived_releases(connection: sa.Connection, records: Collection[RunRecord]) -> dict[str, str]:
    """Return, by id, the release that was derived for each of these runs that has one."""
    unnamed = [record.id for record in records if not record.release]
    query = sa.select(runs.c.id, runs.c.release).where(runs.c.id.in_(unnamed), runs.c.release != "")
    return dict(connection.execute(query).all()) if unnamed else {}


def set_derived_releases(connection: sa.Connection, releases: Mapping[str, str]) -> None:
    """Make these runs, their findings and the judge's answers about them match a filter on the derived release."""
    for release in set(releases.values()):
        run_ids = [run_id for run_id, own in releases.items() if own == release]
        for table, key in ((runs, runs.c.id), (findings, findings.c.run_id), (judge_samples, judge_samples.c.run_id)):
            connection.execute(
                table.update().where(key.in_(run_ids), table.c.release != release).values(release=release)
            )


def looping_ids() -> sa.Select[Any]:
    return sa.select(runs.c.id).where(runs.c.looping_since >= 0).correlate(None)


def active_ids(since: float) -> sa.CompoundSelect[Any]:
    """Select the runs with an event since then. Finished and live runs use different indexes, hence the union."""
    active = sa.select(runs.c.id).where(runs.c.last_arrival >= since).correlate(None)
    return active.where(runs.c.owner.is_(None)).union_all(active.where(runs.c.owner.is_not(None)))


def services(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(runs.c.service).distinct()).all()


def count(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.count()).select_from(runs)) or 0


def delete(connection: sa.Connection, run_ids: Sequence[str]) -> None:
    """Remove these runs and everything that is stored about them.

    What an alert needs in order to be delivered and resolved stays for as long as that takes: deliveries that are
    queued or firing at their target, active incidents, and signals on their way to a pipeline.
    """
    for chunk in chunks(run_ids):
        looping = _select(connection, sa.select(runs.c.body).where(runs.c.id.in_(chunk), runs.c.looping_since >= 0))
        active = [incident for record in looping for incident in record.incidents_kept if incident.is_active]
        for incident in active:
            incident.detach()
        detached.save(connection, active)
        for table in metadata.sorted_tables:
            if "run_id" in table.c and table.name not in (
                "deletions",
                "occurrences",
                "run_summaries",
                "pending_signals",
            ):
                finished = (table.c.due.is_(None), table.c.firing_since.is_(None)) if table is deliveries else ()
                connection.execute(table.delete().where(table.c.run_id.in_(chunk), *finished))
        connection.execute(runs.delete().where(runs.c.id.in_(chunk)))
        # Grouping removes their occurrences and summaries, and takes them out of the totals of issues and cohorts.
        ungrouped.add(connection, chunk)


def _row(record: RunRecord, partition: str) -> tuple[object, ...]:
    return (
        record.id,
        record.service,
        record.name,
        record.release,
        record.first_arrival,
        record.state,
        partition if record.live else None,
        (record.alerting_since or record.last_arrival) if record.looping else None,
        record.conversation or None,
        record.user or None,
        record.began,
        record.last_arrival,
        _encode(record),
    )


def _select(connection: sa.Connection, query: sa.Executable) -> list[RunRecord]:
    return [_decode(body) for body in connection.scalars(query)]
