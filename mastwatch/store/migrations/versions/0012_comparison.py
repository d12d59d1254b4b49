"""Totals for comparing releases, runs in the order in which they began, and the runs of loops across runs.

Every stored run is queued, and the service summarises and indexes them in the background once it has started.
"""

from contextlib import suppress

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_RUNS_PER_READ = 2_000


class _Start(msgspec.Struct):
    first_time: float | None = None


def upgrade() -> None:
    _cohorts()
    _start_times()
    _regressions()
    op.create_table("loop_runs", *(sa.Column(name, sa.Text, primary_key=True) for name in ("run_id", "finding_id")))
    op.create_index("loop_runs_by_finding", "loop_runs", ["finding_id"])
    op.add_column("notes", sa.Column("fetched", sa.Double))
    op.add_column("overrides", sa.Column("dismissed_issue", sa.Text))
    # The runs that are still queued from an earlier upgrade need not be queued twice.
    op.execute(
        "INSERT INTO ungrouped (run_id, backlog) SELECT id, TRUE FROM runs "
        "WHERE id NOT IN (SELECT run_id FROM ungrouped WHERE backlog) ORDER BY began, id"
    )


def _cohorts() -> None:
    op.create_table(
        "run_summaries",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("service", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "cohort_days",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("kind", "service", "name")),
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("runs", sa.BigInteger, nullable=False),
        sa.Column("first_seen", sa.Double, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "release_histories",
        sa.Column("service", sa.Text, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )


def _start_times() -> None:
    op.add_column("runs", sa.Column("began", sa.Double, nullable=False, server_default="0"))
    connection, last = op.get_bind(), ""
    runs = sa.table("runs", *map(sa.column, ("id", "first_arrival", "body", "began")))
    read = sa.select(runs.c.id, runs.c.first_arrival, runs.c.body).order_by(runs.c.id).limit(_RUNS_PER_READ)
    update = runs.update().where(runs.c.id == sa.bindparam("run")).values(began=sa.bindparam("time"))
    while rows := connection.execute(read.where(runs.c.id > last)).all():
        connection.execute(update, [{"run": row.id, "time": _began(row.first_arrival, row.body)} for row in rows])
        last = rows[-1].id
    op.create_index("runs_by_start", "runs", ["began", "id", "service", "first_arrival"])
    op.create_index("runs_by_service_and_start", "runs", ["service", "began", "id", "release"])
    for name, column in (("runs_by_conversation", "conversation"), ("runs_by_user", "user_id")):
        where = sa.text(f"{column} IS NOT NULL")
        op.drop_index(name)
        op.create_index(name, "runs", [column, "began"], sqlite_where=where, postgresql_where=where)
    op.execute("ALTER TABLE run_tags RENAME COLUMN first_arrival TO began")
    op.execute("UPDATE run_tags SET began = coalesce((SELECT began FROM runs WHERE runs.id = run_tags.run_id), began)")


def _began(arrival: float, body: bytes) -> float:
    """The same as `RunRecord.began` at this revision."""
    time = None
    # The service sets a damaged row aside once it has started.
    with suppress(msgspec.DecodeError, UnicodeDecodeError, TypeError):
        time = msgspec.msgpack.decode(body, type=_Start).first_time
    if time is None or time <= 0:
        return arrival
    return time if time <= arrival else arrival + min(time - arrival, 86_400) / 1_000


def _regressions() -> None:
    op.add_column("occurrences", sa.Column("began", sa.Double, nullable=False, server_default="0"))
    op.execute("UPDATE occurrences SET began = first_seen")
    op.add_column("issues", sa.Column("resolved_at", sa.Double))
    op.execute("UPDATE issues SET resolved_at = state_changed WHERE state = 'resolved'")
    # When a regressed issue had been resolved was not kept. It was before the issue came back.
    op.execute("UPDATE issues SET resolved_at = state_changed - 0.001 WHERE state = 'regressed'")
