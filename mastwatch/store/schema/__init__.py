"""The tables, with one module per subject. Every change to them needs a migration; a test compares the two.

Each table is imported from here by its name. A module's name starts with `_`, so that it cannot hide a table's.
A table's `scope`, `service`, `issue_id` or `run_id` column says which team sees a row: see `store.scoping`.
"""

from __future__ import annotations

import importlib
import pkgutil

import sqlalchemy as sa

metadata = sa.MetaData()

# SQLite auto-increments only a key whose type is exactly INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

SHARED = "shared"
"""A key for `Table.info`. In such a table, a team can also read rows with a wider `scope`, since they affect it too."""


def partial_index(name: str, columns: str | list[str], where: str, *, unique: bool = False) -> sa.Index:
    names = [columns] if isinstance(columns, str) else columns
    return sa.Index(name, *names, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def __getattr__(name: str) -> sa.Table:
    if name not in metadata.tables:
        raise AttributeError(f"no table is named {name}")
    return metadata.tables[name]


for _subject in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_subject.name}")
