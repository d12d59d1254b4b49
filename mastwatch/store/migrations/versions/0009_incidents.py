"""Each incident has a state of its own. Until now, a run's record held the state of its one page."""

from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from mastwatch.events import stable_id

revision = "0009"
down_revision = "0008"

_RUNS_PER_READ = 1_000
_LOOP_MODES = ("1.3", "1.5")
_runs = sa.table("runs", sa.column("id", sa.Text), sa.column("body", sa.LargeBinary))

Fields = dict[str, Any]


def upgrade() -> None:
    op.create_table(
        "detached_incidents",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    connection, after = op.get_bind(), ""
    query = sa.select(_runs).order_by(_runs.c.id).limit(_RUNS_PER_READ)
    update = _runs.update().where(_runs.c.id == sa.bindparam("run")).values(body=sa.bindparam("converted"))
    while rows := connection.execute(query.where(_runs.c.id > after)).all():
        if changed := [{"run": row.id, "converted": body} for row in rows if (body := _converted(row.body))]:
            connection.execute(update, changed)
        after = rows[-1].id


def _converted(body: bytes) -> bytes | None:
    """Return the record's new form, or `None` if it reads the same as it is."""
    try:
        run = msgspec.msgpack.decode(body, type=Fields)
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError):
        # A record that was damaged before must not keep the rest of the store from opening.
        return None
    page = run.pop("page", None)
    if page and not run.get("loops"):
        run["loops"] = [_incident_of_revision_0002(run, page)]
    displaced = _displaced_budgets(run, page)
    if displaced:
        run["limits_passed"] = [key for key in run["limits_passed"] if key not in displaced]
    if not run.get("loops") or run["loops"][-1].get("recovered"):
        return msgspec.msgpack.encode(run) if displaced else None
    incident = run["loops"][-1]
    incident |= _state_of(run, page) if page else {"state": "warned", "topic": "loop"}
    return msgspec.msgpack.encode(run)


def _displaced_budgets(run: Fields, page: Fields | None) -> list[str]:
    """Return the budgets of severity `page` that an unfinished run has passed, and that its one page is not about.

    They have no incident. Once they no longer count as passed, the run's next model call opens one for each.
    """
    if run.get("state") == "ended":
        return []
    budgets = [key for key in run.get("limits_passed", ()) if key.endswith(" page")]
    if page is None:
        return budgets
    return [key for key in budgets if page["id"] != stable_id(run["id"], str(page["event"]), "budget", "run", key)]


def _state_of(run: Fields, page: Fields) -> Fields:
    firing_since, expires = run.pop("alerting_since", None), run.pop("held_until", None)
    if firing_since is not None:
        state = "firing"
    else:
        state = "muted" if expires is not None or run.get("state", "running") == "running" else "suspended"
    if expires is not None:
        scope, topic = "conversation" if page.get("pattern") == "conversation" else "service", page["id"]
    elif page["detector"] == "budget":
        scope, topic = "run", page["id"]
    else:
        scope, topic = "run", "loop" if page.get("mode") in _LOOP_MODES else page["detector"]
    return {
        "state": state,
        "scope": scope,
        "topic": topic,
        "page": page,
        "firing_since": firing_since,
        "expires": expires,
    }


def _incident_of_revision_0002(run: Fields, page: Fields) -> Fields:
    """Records of that revision have a page and no incident."""
    same = ("severity", "detector", "pattern", "mode", "since", "count", "cycle", "agents", "tool")
    incident = {name: page[name] for name in same if name in page} | {
        "finding": page["id"],
        "headline": page["summary"],
        "first_event": page["event"] if page.get("first_event") is None else page["first_event"],
        "last_event": page["event"],
        "until": page.get("time"),
        "tokens": page.get("tokens_wasted", 0),
        "reported": page["detector"] == "judge",
    }
    if not incident["reported"]:
        incident["last_event"] = max(page["event"], run.get("wasted_until", -1))
        incident["until"] = run.get("last_time")
        incident["tokens"] = max(page.get("tokens_wasted", 0), run.get("wasted_stretch", 0))
    return incident
