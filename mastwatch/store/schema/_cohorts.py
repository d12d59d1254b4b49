"""Running totals of the runs in each release and with each tag, and the history from which releases are derived."""

import sqlalchemy as sa

from mastwatch.store.schema import metadata

# What each run has added to `cohort_days`, so that the same can be taken out when the run changes or is deleted.
run_summaries = sa.Table(
    "run_summaries",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("service", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

cohort_days = sa.Table(
    "cohort_days",
    metadata,
    # `release` or `tag`.
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("service", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    # Days since 1970, in UTC.
    sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("runs", sa.BigInteger, nullable=False),
    sa.Column("first_seen", sa.Double, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

# One row for each service whose runs name no release. It holds agents' names and hashes, and no prompt's text.
release_histories = sa.Table(
    "release_histories",
    metadata,
    sa.Column("service", sa.Text, primary_key=True),
    sa.Column("body", sa.LargeBinary, nullable=False),
)
