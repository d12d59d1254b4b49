"""The state that is needed to detect problems across runs."""

import sqlalchemy as sa

from mastwatch.store.schema import Serial, metadata

# The facts that pipelines report about their runs for detection across runs. A row is deleted once `fleet_state`
# includes it.
fleet_notes = sa.Table(
    "fleet_notes",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("created", sa.Double, nullable=False),
    # This is null until the leading partition has read the row. Rows that were read together have the same number.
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

# The state that each conversation's latest run passes on to the next run. It is deleted with that run.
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
