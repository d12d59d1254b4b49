"""What is known across runs."""

import sqlalchemy as sa

from mastwatch.store.schema import Serial, metadata

# What pipelines have noted of their runs, until the fleet's saved memory covers it.
fleet_notes = sa.Table(
    "fleet_notes",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("created", sa.Double, nullable=False),
    # Null until the fleet has read it. Notes that were read together have the same turn.
    sa.Column("turn", sa.BigInteger),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("fleet_notes_by_turn", "turn"),
)

fleet_state = sa.Table(
    "fleet_state",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

# What each conversation's latest run handed over. It is deleted with that run.
conversations = sa.Table(
    "conversations",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("conversations_by_run", "run_id"),
)

# The runs of each loop across runs.
loop_runs = sa.Table(
    "loop_runs",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("finding_id", sa.Text, primary_key=True),
    sa.Index("loop_runs_by_finding", "finding_id"),
)
