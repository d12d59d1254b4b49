"""Alerts that were firing under release 0.2.0 go on firing after the upgrade, and then resolve."""

import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from mastwatch.store import Store
from tests.server.pipeline.test_fleet import HOUSE, spend
from tests.server.pipeline.test_incidents import delete, firing
from tests.support.rig import Rig
from tests.support.traffic import Script

# Written by that release, with six alerts firing, one loop under a silence that is about to end, and one warning.
DUMP = Path(__file__).with_name("firing-0008.sql")
WRITTEN_AT = 1_790_001_034.0
FIRING = {"looping", "judged", "dear", "turn", "hour", "run-1790000675.0"}


@pytest.fixture
def upgraded(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.executescript(DUMP.read_text())
    with closing(Store.at(tmp_path / "store.db")) as store:
        store.migrate()
        rig = Rig(store)
        rig.now = WRITTEN_AT
        rig.crash()
        yield rig


def names(rig):
    return {alert.annotations["run"] for alert in firing(rig)}


def test_each_alert_goes_on_and_resolves_with_the_labels_that_it_fired_with(upgraded):
    upgraded.step(1)
    assert (names(upgraded), len(upgraded.alerts())) == (FIRING, 6)
    assert upgraded.metric("mastwatch_firing_pages") == 6
    upgraded.step(60)
    assert names(upgraded) == FIRING | {"silenced"}
    upgraded.step(600)
    assert names(upgraded) == {"hour"}
    upgraded.step(3_600)
    assert (firing(upgraded), upgraded.metric("mastwatch_dropped_total")) == ([], 0)


def test_its_incidents_behave_as_new_ones_do(upgraded):
    looping, warned = Script("looping"), Script("warned")
    # These spans were sent before the upgrade, and the next must have new ids.
    looping.stuck(8), warned.stuck(4)
    delete(upgraded, Script("hour", service="hourly").id)
    upgraded.send(looping.stuck(3) + looping.busy(20) + warned.stuck(8), after=1)
    assert names(upgraded) == FIRING - {"looping"} | {"warned"}
    assert [len(incident.findings) for incident in upgraded.run(warned).incidents_kept] == [2]


def test_a_budget_that_a_loop_displaced_fires_at_the_next_call_and_one_that_is_firing_is_not_repeated(tmp_path):
    looping, dear = Script("looping"), Script("dear", service="spender")
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
        connection.executescript(DUMP.read_text())
        records = {key: msgspec.msgpack.decode(body) for key, body in connection.execute("SELECT id, body FROM runs")}
        # That release kept one page for a run, and noted a budget as passed even if a loop had taken that place.
        spending = {name: records[dear.id][name] for name in ("dollars", "limits_passed")}
        body = msgspec.msgpack.encode(records[looping.id] | spending)
        connection.execute("UPDATE runs SET body = ? WHERE id = ?", (body, looping.id))
    (passed,) = spending["limits_passed"]
    with closing(Store.at(tmp_path / "store.db")) as store:
        store.migrate()
        rig = Rig(store, detection={**HOUSE, "budgets": [{"dollars": float(passed.split()[0])}]})
        rig.now = WRITTEN_AT
        rig.crash()
        before = len(rig.alerts())
        # These spans use up the ids of those that were sent before the upgrade.
        looping.stuck(8), dear.stuck(8)
        rig.send(spend(looping, 1) + spend(dear, 1), after=1)
        new = [(alert.annotations["run"], alert.labels["alertname"]) for alert in rig.alerts()[before:]]
        assert (new, rig.run(dear).events) == ([("looping", "MastwatchOverBudget")], records[dear.id]["events"] + 1)
