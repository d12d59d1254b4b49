"""The services that have stored runs."""

from __future__ import annotations

import sqlalchemy as sa

from mastwatch.store.schema import runs


def names(connection: sa.Connection) -> list[str]:
    """Return the names by stepping through the index, because DISTINCT would read an entry for every run."""
    first = sa.select(sa.func.min(runs.c.service).label("name")).cte("services", recursive=True)
    following = sa.select(sa.func.min(runs.c.service)).where(runs.c.service > first.c.name).scalar_subquery()
    found = first.union_all(sa.select(following).where(first.c.name.is_not(None)))
    return list(connection.scalars(sa.select(found.c.name).where(found.c.name.is_not(None))))
