"""The tables, one module a subject. Every change to them needs a migration; a test compares the two.

Each table is imported from here by its name. A module's name starts with `_`, so that it cannot hide a table's.
A table's `scope`, `service`, `issue_id` or `run_id` column says which team sees a row: see `store.scoping`.
"""

from __future__ import annotations

import importlib
import pkgutil

import sqlalchemy as sa

metadata = sa.MetaData()

# Only a plain INTEGER key counts up by itself in SQLite.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

SHARED = "shared"
"""A key for `Table.info`. A team may read a row with a wider `scope` than its own, since the row affects it too."""


def partial_index(name: str, columns: str | list[str], where: str, *, unique: bool = False) -> sa.Index:
    names = [columns] if isinstance(columns, str) else columns
    return sa.Index(name, *names, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def __getattr__(name: str) -> sa.Table:
    if name not in metadata.tables:
        raise AttributeError(f"no table is named {name}")
    return metadata.tables[name]


for _subject in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_subject.name}")
