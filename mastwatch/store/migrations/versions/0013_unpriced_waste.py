"""How many of an issue's wasted tokens have no known price."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_DAY = 86_400


def upgrade() -> None:
    for table in ("occurrences", "issue_days", "issues"):
        op.add_column(table, sa.Column("unpriced_tokens", sa.BigInteger, nullable=False, server_default="0"))
    op.execute("UPDATE occurrences SET unpriced_tokens = tokens_wasted WHERE dollars IS NULL")
    op.execute(
        "UPDATE issue_days SET unpriced_tokens = (SELECT coalesce(sum(o.unpriced_tokens), 0) FROM occurrences o "
        "WHERE o.issue_id = issue_days.issue_id AND o.release = issue_days.release "
        f"AND o.first_seen >= issue_days.day * {_DAY}.0 AND o.first_seen < (issue_days.day + 1) * {_DAY}.0)"
    )
    op.execute(
        "UPDATE issues SET unpriced_tokens = "
        "(SELECT coalesce(sum(d.unpriced_tokens), 0) FROM issue_days d WHERE d.issue_id = issues.id)"
    )
