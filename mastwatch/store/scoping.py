"""Limit every query on a connection to the services in a scope. This is the one place that enforces scopes.

Queries do not mention the scope. As each is compiled, every table that it reads is replaced with the rows of that
table that the scope may see. An UPDATE or DELETE gets the same condition, and an INSERT outside the scope is refused.

The first of these columns that a table has decides which services its rows belong to:

| Column     | A row is in the scope if                                     |
|------------|--------------------------------------------------------------|
| `scope`    | each service pattern in this JSON list lies within the scope |
| `service`  | that service is in the scope                                 |
| `issue_id` | that issue is in the scope                                   |
| `run_id`   | that run is in the scope                                     |

A table with none of them belongs to no service, so a scoped connection can add rows to it, but finds none there.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultExecutionContext
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.util import LRUCache

from mastwatch.config.scope import ServiceScope
from mastwatch.store.schema import SHARED, metadata

_OPTION = "service_scope"
# Reading this many runs takes a few milliseconds.
FEW_RUNS = 1_000
_PARENTS = {"issue_id": "issues", "run_id": "runs"}
# SQLite's search index needs no limit, because it is only ever read in a join with `run_words`, which has one.
_UNLIMITED_TABLES = frozenset({"run_trigrams"})
# SQL text cannot be limited, so it is refused unless it only begins a transaction, takes a lock or queues work.
_ALLOWED_SQL_TEXT = ("BEGIN ", "LOCK TABLE ", "INSERT INTO ungrouped ", "INSERT OR FAIL INTO ungrouped ")
_CACHED_STATEMENTS = 200


class OutOfScopeError(Exception):
    """A row was to be written for a service that the scope does not cover."""

    def __init__(self, scope: ServiceScope) -> None:
        super().__init__(f"this reaches beyond your services ({scope})")


def enable(engine: sa.Engine) -> None:
    """Give the engine a compiler that knows about scopes. It compiles all other statements as before."""
    base = engine.dialect.statement_compiler
    engine.dialect.statement_compiler = type("ScopingCompiler", (_ScopingCompiler, base), {})


def limited_engine(engine: sa.Engine, scope: ServiceScope) -> sa.Engine:
    """Return a view of an enabled engine, with the same pool, whose connections are limited to the scope."""
    # SQLAlchemy's statement cache does not distinguish scopes, so each scope has its own cache.
    limited = engine.execution_options(compiled_cache=LRUCache(_CACHED_STATEMENTS), **{_OPTION: scope})

    @sa.event.listens_for(limited, "before_execute", retval=True)
    def limit(connection: sa.Connection, statement: Any, rows: Any, row: Any, _options: Any) -> tuple[Any, Any, Any]:
        if isinstance(statement, sa.Update | sa.Delete):
            statement = statement.where(_in_scope(statement.table, scope, connection.dialect.name, reading=False))
        return statement.execution_options(**{_OPTION: scope}), rows, row

    @sa.event.listens_for(limited, "before_cursor_execute", named=True)
    def check(conn: sa.Connection, statement: str, context: DefaultExecutionContext, **_others: Any) -> None:
        if context.is_text and not statement.startswith(_ALLOWED_SQL_TEXT):
            raise TypeError("SQL text cannot be limited to a scope; build this query with SQLAlchemy")
        if context.isinsert:
            for row in context.compiled_parameters:
                if not _may_insert(conn, row, scope):
                    raise OutOfScopeError(scope)

    return limited


def few_run_ids(connection: sa.Connection) -> sa.Select[Any] | None:
    """Return a query for the ids of the scope's runs, if the connection has a scope and there are few of them.

    A search normally goes through the latest runs, or all that match, and skips other teams' until it has enough.
    For a small team that would read the whole store, so its searches start from its own runs instead.
    """
    scope = connection.get_execution_options().get(_OPTION)
    if scope is None:
        return None
    runs = metadata.tables["runs"].alias("own_runs")
    # The scope is named once more here, in the form that can use the index on the service.
    covered = (_matches(runs.c.service, pattern, connection.dialect.name) for pattern in scope.patterns)
    run_ids = sa.select(runs.c.id).where(sa.or_(sa.false(), *covered))
    return run_ids if connection.scalar(run_ids.offset(FEW_RUNS).limit(1)) is None else None


class _ScopingCompiler(SQLCompiler):
    def visit_table(self, table: sa.TableClause, **how: Any) -> str:  # type: ignore[override]
        name: str = super().visit_table(table, **how)  # type: ignore[no-untyped-call]
        statement = self.statement
        scope = statement.get_execution_options().get(_OPTION) if isinstance(statement, sa.Executable) else None
        if scope is None or not how.get("asfrom") or how.get("iscrud") or table.name in _UNLIMITED_TABLES:
            return name
        # Both databases merge this subquery into the query around it, so the table's indexes are still used.
        condition = self.process(_in_scope(table, scope, self.dialect.name, reading=True))
        rows = f"(SELECT * FROM {name} WHERE {condition})"
        has_alias = getattr(how.get("enclosing_alias"), "element", None) is table
        return rows if has_alias else f"{rows} AS {name}"


def _in_scope(table: Any, scope: ServiceScope, dialect: str, *, reading: bool) -> sa.ColumnElement[bool]:
    def column(name: str) -> sa.ColumnElement[str]:
        # A plain name, unlike the table's own column, does not add the table to a subquery's FROM clause.
        return sa.literal_column(f'"{table.name}".{name}', sa.Text)

    def covered(service: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        return sa.or_(sa.false(), *(_matches(service, pattern, dialect) for pattern in scope.patterns))

    if "scope" in table.c:
        elements = sa.func.json_each if dialect == "sqlite" else sa.func.json_array_elements_text
        pattern = elements(column("scope")).table_valued(sa.column("value", sa.Text), name="pattern").c.value
        if reading and table.info.get(SHARED):
            wider = (_matches(sa.literal(own), pattern, dialect) for own in scope.patterns)
            return sa.exists().where(sa.or_(covered(pattern), *wider))
        return ~sa.exists().where(~covered(pattern))
    if "service" in table.c:
        # Adding "" stops SQLite from using the index on the service, which would make it sort all of a team's runs to
        # find the latest few.
        return covered(column("service") + "" if dialect == "sqlite" else column("service"))
    for key, parent in _PARENTS.items():
        if key in table.c:
            # This subquery reads the parent table, so the compiler limits that table to the scope as well.
            return sa.exists().where(metadata.tables[parent].c.id == column(key)).correlate(None)
    return sa.false()


def _matches(name: sa.ColumnElement[str], pattern: str | sa.ColumnElement[str], dialect: str) -> sa.ColumnElement[bool]:
    if dialect == "sqlite":
        # SQLite's LIKE ignores case, and its GLOB does not.
        return name.bool_op("GLOB")(pattern)
    for old, new in (("\\", "\\\\"), ("%", "\\%"), ("_", "\\_"), ("*", "%")):
        pattern = pattern.replace(old, new) if isinstance(pattern, str) else sa.func.replace(pattern, old, new)
    return name.like(pattern)


def _may_insert(connection: sa.Connection, row: Mapping[str, Any], scope: ServiceScope) -> bool:
    if "scope" in row:
        return all(map(scope.covers, row["scope"]))
    if "service" in row:
        return scope.covers(row["service"])
    for key, parent in _PARENTS.items():
        if key in row:
            table = metadata.tables[parent]
            return connection.scalar(sa.select(table.c.id).where(table.c.id == row[key])) is not None
    return True
