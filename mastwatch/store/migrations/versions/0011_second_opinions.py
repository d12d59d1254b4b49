"""Second opinions, and an index for the findings that people have marked, which the judge takes as examples."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "second_opinions",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("effect", sa.Text),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("second_opinions_by_run", "second_opinions", ["run_id"])
    for name, table, column, where in (
        ("second_opinions_waiting", "second_opinions", "seq", sa.text("effect IS NULL")),
        ("findings_with_feedback", "findings", "service", sa.text("feedback IS NOT NULL")),
    ):
        op.create_index(name, table, [column], sqlite_where=where, postgresql_where=where)
