"""Alerts that are queued for a target, and the silences and overrides that suppress alerts."""

import sqlalchemy as sa

from mastwatch.store.schema import SHARED, Serial, metadata, partial_index

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    # When to try next, or null once `outcome` is known.
    sa.Column("due", sa.Double),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("outcome", sa.Text),
    sa.Column("error", sa.Text),
    sa.Column("body", sa.LargeBinary, nullable=False),
    *(sa.Column(name, sa.Text, nullable=False, server_default="") for name in ("service", "group_id", "fingerprint")),
    # For a firing alert, this is set from its delivery until its resolution is delivered.
    sa.Column("firing_since", sa.Double),
    partial_index("deliveries_pending", "fingerprint", "due IS NOT NULL"),
    partial_index("deliveries_firing", "group_id", "firing_since IS NOT NULL"),
    sa.Index("deliveries_by_run", "run_id"),
)

delivery_holds = sa.Table(
    "delivery_holds",
    metadata,
    sa.Column("target", sa.Text, primary_key=True),
    sa.Column("group_id", sa.Text, primary_key=True),
    sa.Column("since", sa.Double, nullable=False),
    sa.Column("until", sa.Double, nullable=False),
    sa.Column("streak", sa.Integer, nullable=False),
)

# The overrides that were applied from the web pages or the API. The config file holds the others.
overrides = sa.Table(
    "overrides",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("settings", sa.Text, nullable=False),
    sa.Column("finding", sa.Text),
    sa.Column("comment", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("scope", sa.JSON, nullable=False, server_default='["*"]'),
    sa.Column("dismissed_issue", sa.Text),
    info={SHARED: True},
)

silences = sa.Table(
    "silences",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("service", sa.Text),
    sa.Column("tool", sa.Text),
    sa.Column("pattern", sa.Text),
    sa.Column("comment", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
    sa.Column("scope", sa.JSON, nullable=False, server_default='["*"]'),
    info={SHARED: True},
)
