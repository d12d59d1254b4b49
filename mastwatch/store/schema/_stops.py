"""The runs that an operator has asked to stop, and the notes sent to runs."""

import sqlalchemy as sa

from mastwatch.store.schema import metadata

stops = sa.Table(
    "stops",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    # Who asked. It is null for a stop from before that was recorded, and on a service without credentials.
    sa.Column("actor", sa.Text),
)

notes = sa.Table(
    "notes",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("delivered", sa.Double),
    sa.Column("fetched", sa.Double),
    sa.Index("notes_by_run", "run_id"),
)
