"""Tokens, the audit log, and erasures."""

import sqlalchemy as sa

from mastwatch.store.schema import Serial, metadata, partial_index

# A revoked token keeps its row, so that revoking the last one does not open the service to everyone.
tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "role", "created_by")),
    sa.Column("scope", sa.JSON, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    *(sa.Column(name, sa.Double) for name in ("expires", "revoked")),
    partial_index("tokens_by_name", "name", "revoked IS NULL", unique=True),
)

# It has no `run_id`, because its entries must outlast the runs that they are about.
audit = sa.Table(
    "audit",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("actor", "via", "action", "subject", "detail")),
    sa.Column("scope", sa.JSON, nullable=False),
    # Whether a service process has written the entry to its log.
    sa.Column("logged", sa.Boolean, nullable=False),
    sa.Index("audit_by_time", "time"),
    sa.Index("audit_by_subject", "subject"),
    partial_index("audit_unlogged", "seq", "NOT logged"),
)

# Users and conversations that were erased recently, so that spans which were still waiting are erased too.
erasures = sa.Table(
    "erasures",
    metadata,
    sa.Column("seq", Serial, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("kind", "digest")),
    sa.Column("scope", sa.JSON, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
)
