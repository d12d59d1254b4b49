"""Issues: findings with one cause, across runs."""

import sqlalchemy as sa

from mastwatch.store.schema import Serial, metadata

issues = sa.Table(
    "issues",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("service", "title", "severity", "detector", "pattern")),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("fix", "state", "example_run", "release")),
    *(sa.Column(name, sa.Text) for name in ("mode", "tool", "resolved_in")),
    sa.Column("unfixed_releases", sa.JSON, nullable=False),
    *(sa.Column(name, sa.Double, nullable=False) for name in ("state_changed", "first_seen", "last_seen")),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("runs", "users", "tokens_wasted")),
    sa.Column("dollars", sa.Double),
    sa.Column("resolved_at", sa.Double),
    sa.Column("unpriced_tokens", sa.BigInteger, nullable=False, server_default="0"),
)

# An issue in one run.
occurrences = sa.Table(
    "occurrences",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("issue_id", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("finding_id", "release")),
    sa.Column("user_id", sa.Text),
    *(sa.Column(name, sa.Double, nullable=False) for name in ("first_seen", "last_seen")),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("runs", "tokens_wasted")),
    sa.Column("dollars", sa.Double),
    sa.Column("began", sa.Double, nullable=False, server_default="0"),
    sa.Column("unpriced_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Index("occurrences_by_time", "issue_id", "first_seen"),
    sa.Index("occurrences_by_user", "issue_id", "user_id"),
)

# Daily totals of the occurrences, so that reading an issue does not get slower as it gains runs.
issue_days = sa.Table(
    "issue_days",
    metadata,
    sa.Column("issue_id", sa.Text, primary_key=True),
    # Days since 1970, in UTC.
    sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("release", sa.Text, primary_key=True),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("runs", "tokens_wasted")),
    sa.Column("dollars", sa.Double),
    sa.Column("unpriced_tokens", sa.BigInteger, nullable=False, server_default="0"),
)

# Runs whose occurrences or summaries are out of date. A run may be here twice, so that no writer waits for another.
ungrouped = sa.Table(
    "ungrouped",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    # The run was stored by an earlier release, and an upgrade queued it.
    sa.Column("backlog", sa.Boolean, nullable=False),
    sa.Index("ungrouped_by_run", "run_id"),
)
