"""The loop that the service sends itself."""

import time
from itertools import pairwise

import pytest
import sqlalchemy as sa

from mastwatch.engine import Engine
from mastwatch.server import health
from mastwatch.server.self_check import send_self_check
from mastwatch.store import StoreError, schema
from tests.support.programs import eventually
from tests.support.rig import Rig
from tests.support.service import receiver, serve

AGE = "mastwatch_self_check_age_seconds"
ABOUT_THE_SERVICE = ("process_", "mastwatch_analysis_delay", AGE)


def counts(rig):
    families = [one for one in rig.context.metrics.registry.collect() if not one.name.startswith(ABOUT_THE_SERVICE)]
    return [sample for family in families for sample in family.samples]


@pytest.fixture
def an_hour_later(monkeypatch):
    class Later:
        monotonic = staticmethod(lambda: time.monotonic() + 3600)

    return lambda: monkeypatch.setattr(health, "time", Later)


def test_it_pages_whatever_the_settings_and_leaves_no_trace(store, an_hour_later):
    rig = Rig(store, detection={"shadow": True}, privacy={"redact": ["mastwatch"]})
    rig.step()
    heard, before = [], counts(rig)
    rig.context.listeners.append(lambda records, findings: heard.extend([*records, *findings]))
    an_hour_later()
    assert rig.metric(AGE) >= 3600
    assert "no longer raises an alert" in rig.context.health.outage()
    send_self_check(rig.intake)
    rig.step(after=10)
    assert rig.metric(AGE) < 3600
    assert rig.context.health.outage() is None
    assert (counts(rig), heard) == (before, [])
    assert [table.name for table in schema.metadata.sorted_tables if rig.rows(table)] == ["partitions"]


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_it_does_not_come_out_of_an_engine_that_is_deaf(rig, an_hour_later, monkeypatch):
    monkeypatch.setattr(Engine, "feed", lambda *_: [])
    an_hour_later()
    send_self_check(rig.intake)
    rig.step()
    assert rig.metric(AGE) >= 3600


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("table", ["findings", "deliveries"])
def test_it_does_not_come_out_if_a_page_could_not_be_stored(rig, an_hour_later, table):
    with rig.store.write() as connection:
        connection.execute(sa.text(f"DROP TABLE {table}"))
    an_hour_later()
    send_self_check(rig.intake)
    with pytest.raises(StoreError, match=table):
        rig.step()
    assert rig.metric(AGE) >= 3600


def test_the_real_service_sends_it_again_and_again_and_wakes_nobody(tmp_path):
    with receiver() as hook, serve(tmp_path, "--webhook", hook.url, config="self_check_seconds = 0.2") as service:
        ages = [service.metric(AGE)]

        def times_it_came_out():
            ages.append(service.metric(AGE))
            return sum(later < earlier for earlier, later in pairwise(ages))

        eventually(lambda: times_it_came_out() >= 2)
        assert (service.runs(), service.findings(), service.metric("mastwatch_spans_total")) == ([], [], 0)
    assert hook.attempts == 0
