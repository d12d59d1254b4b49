"""What the pipeline reads, and what it needs to resume after a restart."""

import sqlalchemy as sa

from mastwatch.store.schema import Serial, metadata

# Acknowledged spans that no checkpoint covers yet. A cluster keeps these in its broker instead.
inbox = sa.Table(
    "inbox",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("body", sa.LargeBinary, nullable=False),
    # Offsets must keep rising after the table has been emptied.
    sqlite_autoincrement=True,
)

partitions = sa.Table(
    "partitions",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("position", sa.BigInteger),
    sa.Column("assembler", sa.LargeBinary),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("uid", sa.BigInteger, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("arrived", sa.Double, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("events_by_uid", "uid", unique=True),
    sa.Index("events_by_run", "run_id", "position"),
)

# This is only a cache: a snapshot that this version cannot use is rebuilt from the events.
snapshots = sa.Table(
    "snapshots",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("events", sa.BigInteger, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

# Signals from outside the engine, such as the judge's, until the pipeline that watches the run takes them.
pending_signals = sa.Table(
    "pending_signals",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

# Deleted runs, so that spans still on their way do not bring one back.
deletions = sa.Table(
    "deletions",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("created", sa.Double, nullable=False),
)

# The bodies of rows that could not be decoded, kept so that someone can investigate.
set_aside = sa.Table(
    "set_aside",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)
