"""The judge's budget, its checks, its random sample, its part of a profile, and second opinions."""

import sqlalchemy as sa

from mastwatch.store.schema import Serial, metadata, partial_index

judge_budget = sa.Table(
    "judge_budget",
    metadata,
    # Days since 1970, in UTC.
    sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
    # Millionths of a dollar, spent or reserved.
    sa.Column("micros", sa.BigInteger, nullable=False),
)

judge_checks = sa.Table(
    "judge_checks",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("judge_checks_by_run", "run_id"),
    sa.Index("judge_checks_by_time", "time"),
)

second_opinions = sa.Table(
    "second_opinions",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    # The effect that the opinion had, or null while it waits for the pipeline that watches the run.
    sa.Column("effect", sa.Text),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("second_opinions_by_run", "run_id"),
    partial_index("second_opinions_waiting", "seq", "effect IS NULL"),
)

# The judge's final answers on each run of its random sample. Checks that a rule triggered are never stored here.
judge_samples = sa.Table(
    "judge_samples",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("mode", sa.Text, primary_key=True),
    sa.Column("service", sa.Text, nullable=False),
    sa.Column("release", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("answer", sa.Text, nullable=False),
    sa.Index("judge_samples_by_time", "time"),
)

# Levels of a service's profile that the judge read from a run. Each quotes that run, and is deleted with it.
judge_levels = sa.Table(
    "judge_levels",
    metadata,
    sa.Column("service", sa.Text, primary_key=True),
    sa.Column("aspect", sa.Text, primary_key=True),
    sa.Column("axis", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("level", sa.Integer, nullable=False),
    sa.Column("evidence", sa.Text, nullable=False),
    sa.Index("judge_levels_by_run", "run_id"),
)
