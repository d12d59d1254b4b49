"""An erased user's text leaves every table, and SQLite's files."""

import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from mastwatch.cli import build_app
from mastwatch.server.scrubber import SETTLE_SECONDS, Scrubber
from mastwatch.server.service import apply_retention
from mastwatch.store import Store, deletions, erasures, schema
from tests.alerts.support import delivering, live_rig, on_sqlite
from tests.server.pipeline.test_fleet import GAPS, HOUSE, keep_relaunching, relaunch, script_at, send, spend
from tests.support import captures
from tests.support.pages import client_of, group
from tests.support.programs import eventually
from tests.support.rig import Rig
from tests.support.service import receiver, serve
from tests.support.tenants import ADMIN, Tenants, looping_run
from tests.support.traffic import Script, request

DAY = 86_400
# The last one is redacted before it is stored.
AWKWARD_IDS = ("..", "a b/c?d", "ana@example")
# The name of the team's service and the operator's own words stay, in the audit log and the silences.
PERSONAL = (
    "Find the damson",
    "403 for damson",
    "damson-user",
    "damson-chat",
    "damson-run",
    "damson-tag",
    "Mind the damson",
)


def stored_bytes(store):
    """SQLite's files as they are on the disk, or every value in PostgreSQL's tables."""
    if store.is_sqlite:
        # Another process reads them, since closing a file here would drop this process's SQLite locks on it.
        return subprocess.check_output(["cat", *Path(store.location).parent.glob("mastwatch.db*")])
    with store.read() as connection:
        values = [
            value
            for table in schema.metadata.sorted_tables
            for row in connection.execute(table.select())
            for value in row
        ]
    return b" ".join(value if isinstance(value, bytes) else str(value).encode() for value in values)


def settle(rig):
    """Do what the service's threads would in the minute after a deletion."""
    for seconds in (2, 2, SETTLE_SECONDS):
        rig.step(after=seconds)
    group(rig)
    Scrubber(rig.context).scrub()


def waiting_deliveries(rig):
    with rig.store.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).where(schema.deliveries.c.due.is_not(None)))


def test_every_table_goes_with_its_run_or_is_known_to_hold_no_run_s_text_for_long():
    without_run = {name for name, table in schema.metadata.tables.items() if "run_id" not in table.c} - {"runs"}
    # The tests below show that these are emptied or rewritten after a deletion.
    cleared_later = {"inbox", "partitions", "fleet_notes", "fleet_state", "detached_incidents", "cohort_days"}
    names_and_counts = {"issues", "issue_days", "release_histories", "judge_budget", "delivery_holds"}
    written_by_people = {"silences", "overrides", "tokens", "audit", "erasures"}
    assert without_run == cleared_later | names_and_counts | written_by_people


@pytest.mark.parametrize("path", ["users/damson-user", "conversations/damson-chat"])
def test_nothing_of_an_erased_user_stays_and_their_alert_resolves(store, path):
    with receiver() as pager:
        rig = live_rig(store, api_token=ADMIN, webhook=pager.url)
        with delivering(rig):
            tenants = Tenants(rig).start_runs().use_everything()
            eventually(lambda: len(pager.alerts()) == 2)
            assert all(text.encode() in stored_bytes(store) for text in PERSONAL)

            assert tenants.json("blue-admin", "DELETE", path)["runs"] == 1
            rig.step(after=2)
            rig.step(after=2)
            eventually(lambda: pager.statuses().count("resolved") == 1 and not waiting_deliveries(rig))
    settle(rig)
    left = stored_bytes(store)
    assert [text for text in PERSONAL if text.encode() in left] == []
    assert b"403 for quince" in left
    assert [run["name"] for run in tenants.listing("admin", "runs")] == ["quince-run"]
    assert tenants.listing("admin", "audit")[0]["subject"] == erasures.digest_of(path.partition("/")[2])


def test_erasure_keeps_to_its_scope_and_takes_spans_that_were_still_waiting_but_no_later_run(store):
    tenants = Tenants(Rig(store, api_token=ADMIN))
    rig, user = tenants.rig, "ana/1@example.com"

    def spans(service, name):
        return looping_run(service, "w", name, user=user)[1][:3]

    rig.send(spans("red-shop", "stored") + spans("red-bank", "other-service") + spans("blue-shop", "other-team"))
    rig.acknowledge(spans("red-shop", "waiting") + spans("blue-shop", "other-team-waiting"))
    assert tenants.json("red-admin", "DELETE", f"users/{user}", service="red-s*")["runs"] == 1
    assert tenants.call("red-operator", "DELETE", f"/api/v1/users/{user}").status_code == 403
    rig.step(after=2)
    rig.send(spans("red-shop", "later"), after=2)
    rig.step(after=2)
    kept = {run["name"].removeprefix("w-") for run in tenants.listing("admin", "runs")}
    assert kept == {"other-service", "other-team", "other-team-waiting", "later"}


def test_a_restart_just_after_waiting_spans_were_stored_does_not_undo_their_erasure(store):
    rig = Rig(store)
    api = client_of(rig)
    rig.acknowledge(looping_run("shop", "damson")[1])
    api.delete("/api/v1/users/damson-user").raise_for_status()
    rig.step()
    rig.crash()
    settle(rig)
    assert api.get("/api/v1/runs").json()["runs"] == []
    assert rig.story() == ["firing", "deleted"]


@on_sqlite
@pytest.mark.parametrize("name", sorted(captures.MANIFEST)[::3])
def test_a_deleted_run_of_third_party_spans_leaves_the_checkpoint_too(store, name):
    rig = Rig(store, webhook=None)
    sent = [one for whole in captures.requests(name) for one in captures.one_record_each(whole)]
    # Without its last spans the run is still being assembled, so the checkpoint holds its open calls.
    for message in sent[: max(1, len(sent) * 2 // 3)]:
        signal = "logs" if "Logs" in type(message).__name__ else "traces"
        rig.intake.accept(message.SerializeToString(), signal, "protobuf")
    rig.step()
    rig.step(after=20)
    api = client_of(rig)
    texts = set()
    for run in api.get("/api/v1/runs").json()["runs"]:
        events = api.get(f"/api/v1/runs/{run['id']}/events").json()["events"]
        texts |= {str(event.get(field, "")) for event in events for field in ("text", "result", "args")}
        texts |= {run["name"], run["user"], run["conversation"]} - {run["trace_id"]}
        api.delete(f"/api/v1/runs/{run['id']}").raise_for_status()
    settle(rig)
    with store.read() as connection:
        checkpoint = connection.scalar(sa.select(schema.partitions.c.assembler))
    runs_being_assembled = msgspec.msgpack.decode(checkpoint)["state"]["joining"][0] if checkpoint else []
    assert runs_being_assembled == []
    # Log records whose span never came are held for ten minutes.
    rig.send(Script("later").busy(1), after=601)
    settle(rig)
    left = stored_bytes(store)
    assert [text for text in texts if len(text) > 15 and text.encode() in left] == []


def churn(rig):
    """Store runs whose events lie among each other's, and delete most. SQLite then leaves copies in its pages."""
    chance = random.Random(0)
    scripts = [Script(f"run-{number}") for number in range(200)]
    rig.send(
        [one.tool("t", {}, f"<{one.id}> " + one.words(chance.choice([5, 30, 90]))) for _ in range(8) for one in scripts]
    )
    rig.send([span for one in scripts for span in one.end()])
    rig.step(after=6)
    deleted = [one.id for one in chance.sample(scripts, 150)]
    with rig.store.write() as connection:
        for run_id in deleted:
            deletions.delete_runs(connection, [run_id], rig.now)
    return [f"<{run_id}>".encode() for run_id in deleted]


@on_sqlite
@pytest.mark.parametrize("rewrite_megabytes", [128, 0])
def test_a_rewrite_by_the_service_or_by_compact_leaves_no_fragment(store, rewrite_megabytes):
    rig = Rig(store, retention={"rewrite_megabytes": rewrite_megabytes})
    marks = churn(rig)
    settle(rig)
    if not rewrite_megabytes:
        done = CliRunner().invoke(build_app("compact"), ["compact", "--data-dir", str(Path(store.location).parent)])
        assert done.exit_code == 0, done.output
    left = stored_bytes(store)
    assert [mark for mark in marks if mark in left] == []
    assert len(client_of(rig).get("/api/v1/runs?q=run-").json()["runs"]) == 50


@on_sqlite
def test_the_search_index_forgets_a_deleted_run_s_words(store):
    rig = Rig(store, retention={"rewrite_megabytes": 0})
    run = Script("ѦѦѦ")
    rig.send(run.busy(1) + Script("other").busy(1))
    client_of(rig).delete(f"/api/v1/runs/{run.id}").raise_for_status()
    settle(rig)
    assert "ѧѧ".encode() not in stored_bytes(store)


@on_sqlite
def test_what_retention_deletes_leaves_the_files_too(store):
    rig, old = Rig(store), Script("old")
    rig.send([old.tool("t", {}, "an old secret " * 1000), *old.end()])
    rig.step(after=31 * DAY)
    apply_retention(rig.context)
    Scrubber(rig.context).scrub()
    assert b"an old secret" not in stored_bytes(store)


def test_the_upgrade_overwrites_what_an_earlier_release_deleted(tmp_path):
    with closing(Store.at(tmp_path / "mastwatch.db")) as store:
        store.migrate("0008")
    with closing(sqlite3.connect(tmp_path / "mastwatch.db", isolation_level=None)) as old:
        old.execute("PRAGMA secure_delete=FAST")
        old.execute("INSERT INTO inbox (body) VALUES (?)", (b"an old secret " * 100_000,))
        old.execute("DELETE FROM inbox")
    assert b"an old secret" in (tmp_path / "mastwatch.db").read_bytes()
    with closing(Store.at(tmp_path / "mastwatch.db")) as store:
        store.migrate()
    assert b"an old secret" not in (tmp_path / "mastwatch.db").read_bytes()


def test_the_command_erases_whatever_the_id_holds(tmp_path):
    with serve(
        tmp_path, config="[privacy]\nredact = ['\\w+@\\w+']", env={"MASTWATCH_FINGERPRINT_KEY": "k" * 32}
    ) as service:

        def erase(*words):
            return CliRunner().invoke(build_app("erase"), ["erase", *words, "--endpoint", service.url])

        for user in (*AWKWARD_IDS, "kept"):
            service.export(request(looping_run("shop", "w", user, user=user)[1][:2]))
        eventually(lambda: len(service.runs()) == 4)
        assert all(erase("--user", user).stdout.startswith("Erased 1 run.") for user in AWKWARD_IDS)
        assert [run["user"] for run in service.runs()] == ["kept"]
        redacted = erase("--user", "bo@example")
        assert (redacted.exit_code, "is redacted before it is stored" in redacted.output) == (1, True)
        assert erase().exit_code == erase("--user", "").exit_code == 2


def test_an_erased_user_s_ended_runs_leave_the_comparisons_and_the_loop_across_them(store):
    tenants = Tenants(Rig(store, api_token=ADMIN, webhook=None))
    tenants.finish_runs(tenants.blue)
    texts = ("damson-user", "damson-tag", "You find each damson", "damson-ended")
    assert all(text.encode() in stored_bytes(store) for text in texts)
    assert tenants.json("blue-admin", "DELETE", "users/damson-user")["runs"] == 12
    settle(tenants.rig)
    left = stored_bytes(store)
    # The loop's incident names its latest runs, and stays open until no more of them come.
    assert [text for text in texts if text.encode() in left] == ["damson-ended"]
    tenants.rig.step(after=3_600)
    settle(tenants.rig)
    assert b"damson-ended" not in stored_bytes(store)


@pytest.mark.parametrize("per", ["conversation", "hour"])
def test_a_shared_budget_forgets_the_name_of_the_erased_run_that_passed_it(store, per):
    rig = Rig(store, webhook=None, detection=HOUSE | {"budgets": [{"per": per, "dollars": 10}]})
    run = script_at(rig, "damson-run")
    send(rig, spend(run, 11, "chat") + run.end())
    assert client_of(rig).delete("/api/v1/conversations/chat").json()["runs"] == 1
    settle(rig)
    assert b"damson" not in stored_bytes(store)


def test_a_deleted_run_s_name_does_not_come_back_when_its_subject_recurs(store):
    rig = Rig(store, webhook=None)
    run = script_at(rig, "damson-run")
    send(rig, relaunch(run))
    client_of(rig).delete(f"/api/v1/runs/{run.id}").raise_for_status()
    settle(rig)
    keep_relaunching(rig, GAPS[:2])
    settle(rig)
    assert b"damson" not in stored_bytes(store)
