"""Incidents whose run has been deleted. All others are stored in the record of their run."""

import sqlalchemy as sa

from mastwatch.store.schema import metadata

detached_incidents = sa.Table(
    "detached_incidents",
    metadata,
    # The id of the finding that opened the incident.
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("body", sa.LargeBinary, nullable=False),
)
