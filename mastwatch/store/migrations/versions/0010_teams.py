"""Tokens, the audit log, erasures, scopes on silences and overrides, and finding runs by user and tag."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_RUNS_PER_READ = 2_000
_OTHER_WILDCARD = re.compile(r"\?|\[!?+.[^]]*]", re.DOTALL)


class _Labels(msgspec.Struct):
    user: str = ""
    tags: list[str] = []


def upgrade() -> None:
    _tokens()
    _audit()
    _erasures()
    _scopes()
    op.add_column("stops", sa.Column("actor", sa.Text))
    op.drop_index("runs_by_arrival")
    op.create_index("runs_by_arrival", "runs", ["first_arrival", "id", "service"])
    _users_and_tags()
    _overwrite_free_pages()


def _partial_index(name: str, table: str, columns: list[str], where: str, unique: bool = False) -> None:
    op.create_index(name, table, columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _tokens() -> None:
    op.create_table(
        "tokens",
        sa.Column("digest", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "role", "created_by")),
        sa.Column("scope", sa.JSON, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("expires", "revoked")),
    )
    _partial_index("tokens_by_name", "tokens", ["name"], "revoked IS NULL", unique=True)


def _audit() -> None:
    op.create_table(
        "audit",
        sa.Column("seq", _SERIAL, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("actor", "via", "action", "subject", "detail")),
        sa.Column("scope", sa.JSON, nullable=False),
        sa.Column("logged", sa.Boolean, nullable=False),
    )
    op.create_index("audit_by_time", "audit", ["time"])
    op.create_index("audit_by_subject", "audit", ["subject"])
    _partial_index("audit_unlogged", "audit", ["seq"], "NOT logged")


def _erasures() -> None:
    op.create_table(
        "erasures",
        sa.Column("seq", _SERIAL, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("kind", "digest")),
        sa.Column("scope", sa.JSON, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
    )


def _overwrite_free_pages() -> None:
    """Earlier releases left deleted text in SQLite's free pages. Using each of them once overwrites it."""
    connection = op.get_bind()
    if connection.dialect.name != "sqlite":
        return
    page_size = connection.exec_driver_sql("PRAGMA page_size").scalar_one()
    op.execute("CREATE TABLE filler (zeros BLOB)")
    while free := connection.exec_driver_sql("PRAGMA freelist_count").scalar_one():
        connection.exec_driver_sql("INSERT INTO filler VALUES (zeroblob(?))", (min(free, 1_000) * page_size,))
    op.drop_table("filler")


def _scopes() -> None:
    """A silence or override that names a service belongs to that service's team. The others cover everyone."""
    connection = op.get_bind()
    services_of: dict[str, tuple[str, Callable[[Any], str]]] = {
        "silences": ("service", lambda service: service or "*"),
        "overrides": ("settings", lambda text: _OTHER_WILDCARD.sub("*", json.loads(text).get("service", "*"))),
    }
    for name, (source, pattern_in) in services_of.items():
        op.add_column(name, sa.Column("scope", sa.JSON, nullable=False, server_default='["*"]'))
        table = sa.table(name, sa.column("id"), sa.column(source), sa.column("scope", sa.JSON))
        for key, value in connection.execute(sa.select(table.c.id, table.c[source])).all():
            connection.execute(table.update().where(table.c.id == key).values(scope=[pattern_in(value)]))


def _users_and_tags() -> None:
    op.add_column("runs", sa.Column("user_id", sa.Text))
    run_tags = op.create_table(
        "run_tags",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("tag", sa.Text, primary_key=True),
        sa.Column("first_arrival", sa.Double, nullable=False),
    )
    connection, last = op.get_bind(), ""
    runs = sa.table("runs", *map(sa.column, ("id", "first_arrival", "body", "user_id")))
    read = sa.select(runs.c.id, runs.c.first_arrival, runs.c.body).order_by(runs.c.id).limit(_RUNS_PER_READ)
    set_user = runs.update().where(runs.c.id == sa.bindparam("run")).values(user_id=sa.bindparam("name"))
    while rows := connection.execute(read.where(runs.c.id > last)).all():
        users, tags, last = [], [], rows[-1].id
        for row in rows:
            # The service sets a damaged row aside once it has started.
            with suppress(msgspec.DecodeError, UnicodeDecodeError, TypeError):
                labels = msgspec.msgpack.decode(row.body, type=_Labels)
                if labels.user:
                    users.append({"run": row.id, "name": labels.user})
                tags += [{"run_id": row.id, "tag": tag, "first_arrival": row.first_arrival} for tag in set(labels.tags)]
        if users:
            connection.execute(set_user, users)
        if tags:
            connection.execute(run_tags.insert(), tags)
    _partial_index("runs_by_user", "runs", ["user_id", "first_arrival"], "user_id IS NOT NULL")
    op.create_index("run_tags_by_tag", "run_tags", ["tag", "first_arrival", "run_id"])
