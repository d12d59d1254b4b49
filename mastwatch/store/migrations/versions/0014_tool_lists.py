"""Fill in the lists of tools that run records and queued alerts did not have in revision 0002."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_ROWS_PER_READ = 1_000
# The limit of a run's record at this revision.
_MAX_TOOLS = 50
# This limits how long the upgrade takes for a store with very long runs.
_MAX_EVENTS_PER_RUN = 5_000

_runs = sa.table("runs", sa.column("id", sa.Text), sa.column("body", sa.LargeBinary))
_deliveries = sa.table("deliveries", sa.column("seq", sa.BigInteger), sa.column("body", sa.LargeBinary))
_events = sa.table("events", sa.column("run_id", sa.Text), sa.column("position"), sa.column("body", sa.LargeBinary))

Fields = dict[str, Any]


def upgrade() -> None:
    connection = op.get_bind()
    _fill_tools(connection, _runs, "id", partial(_tools_of_run, connection))
    _fill_tools(connection, _deliveries, "seq", _tools_of_alert)


def _fill_tools(
    connection: sa.Connection, table: sa.TableClause, key_name: str, find_tools: Callable[[Fields], list[str]]
) -> None:
    key = table.c[key_name]
    update = table.update().where(key == sa.bindparam("row_key")).values(body=sa.bindparam("converted"))
    first_page = query = sa.select(key, table.c.body).order_by(key).limit(_ROWS_PER_READ)
    while rows := connection.execute(query).all():
        changed = []
        for row_key, body in rows:
            fields = _decoded(body)
            if not fields.get("tools") and (tools := find_tools(fields)):
                changed.append({"row_key": row_key, "converted": msgspec.msgpack.encode(fields | {"tools": tools})})
        if changed:
            connection.execute(update, changed)
        query = first_page.where(key > rows[-1][0])


def _tools_of_run(connection: sa.Connection, run: Fields) -> list[str]:
    if not run.get("tool_calls"):
        return []
    query = sa.select(_events.c.body).where(_events.c.run_id == run.get("id")).order_by(_events.c.position)
    events = map(_decoded, connection.scalars(query.limit(_MAX_EVENTS_PER_RUN)))
    tools = (event["tool"] for event in events if event.get("kind") == "tool" and event.get("tool"))
    return list(dict.fromkeys(tools))[:_MAX_TOOLS]


def _tools_of_alert(alert: Fields) -> list[str]:
    """A silence is matched against this list. An older alert named its one tool only in a label."""
    tool = alert.get("labels", {}).get("tool")
    return [tool] if tool else []


def _decoded(body: bytes) -> Fields:
    try:
        return msgspec.msgpack.decode(body, type=Fields)
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError):
        # A row that was already damaged is left as it is, and must not keep the rest of the store from opening.
        return {}
