"""Runs and their findings."""

import sqlalchemy as sa

from mastwatch.store.schema import Serial, metadata, partial_index

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("service", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    # For a run that names no release, this is the derived one, which the record in `body` does not have.
    sa.Column("release", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    # The partition that watches the run, or null once it is over.
    sa.Column("owner", sa.Text),
    sa.Column("looping_since", sa.Double),
    sa.Column("first_arrival", sa.Double, nullable=False),
    sa.Column("last_arrival", sa.Double, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Column("conversation", sa.Text),
    sa.Column("user_id", sa.Text),
    sa.Column("began", sa.Double, nullable=False, server_default="0"),
    sa.Index("runs_by_service", "service", "first_arrival", "release"),
    partial_index("runs_by_conversation", ["conversation", "began"], "conversation IS NOT NULL"),
    partial_index("runs_by_user", ["user_id", "began"], "user_id IS NOT NULL"),
    # Only finished runs are indexed, because a live run's last arrival changes with every span, and updating an index
    # each time would be slow.
    partial_index("runs_finished", "last_arrival", "owner IS NULL"),
    # With the service in the index, a team's latest runs are found without reading the other teams' rows.
    sa.Index("runs_by_arrival", "first_arrival", "id", "service"),
    sa.Index("runs_by_start", "began", "id", "service", "first_arrival"),
    sa.Index("runs_by_service_and_start", "service", "began", "id", "release"),
    sa.Index("runs_by_name", "name"),
    partial_index("runs_live", "owner", "owner IS NOT NULL"),
    partial_index("runs_looping", "looping_since", "looping_since IS NOT NULL"),
)

run_tags = sa.Table(
    "run_tags",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("tag", sa.Text, primary_key=True),
    # This copies the run's `began`, so that the index returns a tag's latest runs in order.
    sa.Column("began", sa.Double, nullable=False),
    sa.Index("run_tags_by_tag", "tag", "began", "run_id"),
)

# The words that a text search looks in. The trigram index on them differs between the databases, so it is defined only
# in the migration.
run_words = sa.Table(
    "run_words",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("words", sa.Text, nullable=False),
    sa.Index("run_words_by_run", "run_id", unique=True),
)

findings = sa.Table(
    "findings",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("service", sa.Text, nullable=False),
    sa.Column("release", sa.Text, nullable=False),
    sa.Column("detector", sa.Text, nullable=False),
    sa.Column("mode", sa.Text),
    sa.Column("severity", sa.Text, nullable=False),
    sa.Column("arrived", sa.Double, nullable=False),
    sa.Column("feedback", sa.Text),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("findings_by_id", "id", unique=True),
    sa.Index("findings_by_run", "run_id"),
    sa.Index("findings_by_arrival", "arrived"),
    partial_index("findings_with_feedback", "service", "feedback IS NOT NULL"),
    sa.Index("findings_by_severity", "severity", "seq"),
)
