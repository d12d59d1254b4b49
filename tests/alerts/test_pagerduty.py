"""PagerDuty, against a stand-in on loopback that keeps incidents as the Events API v2 is documented to."""

import json
from contextlib import contextmanager
from datetime import datetime

import pytest

from mastwatch.alerts import outbox
from mastwatch.review.issues import tracking
from mastwatch.server.scrubber import Scrubber
from mastwatch.server.service import apply_retention
from mastwatch.store.retention import DAY
from tests.alerts.support import api_of, delivering, live_rig, on_sqlite, scripted_receiver
from tests.server.pipeline.test_fleet import HOUSE, script_at, send, spend
from tests.server.test_erasure import waiting_deliveries
from tests.support.programs import eventually
from tests.support.traffic import Script

KEY = "0123456789abcdef0123456789abcdef"


class PagerDuty:
    def __init__(self):
        self.open, self.paged, self.events, self.throttled = set(), [], [], 0

    def answer(self, body):
        event = json.loads(body)
        if self.throttled:
            self.throttled -= 1
            return 429, {}
        if not self._valid(event):
            return 400, {}
        key = event["dedup_key"]
        if event["event_action"] == "resolve":
            self.open.discard(key)
        elif key not in self.open:
            self.open.add(key)
            self.paged.append(event)
        self.events.append(event)
        return 202, {}

    @staticmethod
    def _valid(event):
        if event["routing_key"] != KEY or len(event["dedup_key"]) > 255:
            return False
        if event["event_action"] == "resolve":
            return True
        payload = event["payload"]
        fields = (
            0 < len(payload["summary"]) <= 1024 and payload["source"] and datetime.fromisoformat(payload["timestamp"])
        )
        return fields and payload["severity"] in ("critical", "error", "warning", "info")


@contextmanager
def paging(store, key=KEY, detection=None, **alerts):
    pagerduty = PagerDuty()
    with scripted_receiver(pagerduty.answer) as server:
        alerts |= {"pagerduty_url": server.url, "group_interval_seconds": 0}
        rig = live_rig(store, webhook=None, pagerduty_key=key, alerts=alerts, detection=detection or {})
        with delivering(rig):
            yield rig, pagerduty


def deliver(rig, spans):
    send(rig, spans)
    eventually(lambda: not waiting_deliveries(rig))


BUDGETS = HOUSE | {"budgets": [{"per": "hour", "dollars": 10}, {"per": "run", "dollars": 20}]}


def test_runs_with_one_cause_are_one_incident_that_resolves_with_the_last(store):
    first, second, other = Script("first"), Script("second"), Script("other")
    with paging(store) as (rig, pagerduty):
        pagerduty.throttled = 1
        rig.send(first.stuck())
        (event,) = eventually(lambda: pagerduty.paged)
        assert event["payload"].items() >= {"source": "shop", "component": "get_order"}.items()
        assert event["links"][0]["href"].endswith(f"/runs/{first.id}")

        rig.send(second.stuck() + other.stuck(tool="get_invoice"))
        eventually(lambda: len(pagerduty.events) == 3)
        assert "2 runs of shop got stuck on get_order." in [each["payload"]["summary"] for each in pagerduty.events]
        rig.send(first.end())
        eventually(lambda: len(pagerduty.events) == 4)
        assert (len(pagerduty.paged), len(pagerduty.open)) == (2, 2)

        rig.send(second.end() + other.end())
        eventually(lambda: not pagerduty.open)


@on_sqlite
def test_a_notice_of_an_issue_pages_nobody(store):
    with paging(store, new_issues=True) as (rig, _):
        rig.send(Script("a").stuck())
        tracking.group_waiting(store, rig.context.notifier, lambda: rig.now)
        assert api_of(rig).get("issues").json()["issues"]
        assert [alert.labels["severity"] for alert in rig.alerts("pagerduty")] == ["page"]


@on_sqlite
def test_a_test_alert_stays_open_for_a_minute(store):
    with paging(store) as (rig, pagerduty):
        api_of(rig).post("test-page").raise_for_status()
        eventually(lambda: pagerduty.paged)
    assert len(pagerduty.open) == 1
    assert [alert.status for alert in rig.alerts("pagerduty")] == ["firing", "resolved"]


@on_sqlite
def test_test_alerts_whose_resolutions_are_due_together_all_resolve(store):
    with paging(store) as (rig, pagerduty):
        for count in (1, 2):
            api_of(rig).post("test-page").raise_for_status()
            eventually(lambda count=count: len(pagerduty.open) == waiting_deliveries(rig) == count)
        # A restart makes every delivery due.
        with store.write() as connection:
            outbox.release_all(connection)
        eventually(lambda: not waiting_deliveries(rig))
        assert not pagerduty.open


@on_sqlite
def test_a_wrong_key_shows_in_the_deliveries_and_never_in_the_log(store, caplog):
    with paging(store, key="a-wrong-key") as (rig, _):
        api = api_of(rig)
        query = {"run_id": api.post("test-page").json()["run_id"]}
        eventually(lambda: api.get("deliveries", params=query).json()["deliveries"][-1]["error"] == "it answered 400")
    assert "a-wrong-key" not in caplog.text


def test_an_hourly_budget_whose_run_is_deleted_stays_open_when_another_budget_resolves(store):
    with paging(store, detection=BUDGETS) as (rig, pagerduty):
        deleted, other = script_at(rig, "damson"), script_at(rig, "other")
        deliver(rig, spend(deleted, 11) + deleted.end())
        api_of(rig).delete(f"runs/{deleted.id}").raise_for_status()
        Scrubber(rig.context).scrub()
        deliver(rig, spend(other, 21))
        deliver(rig, other.end())
        assert len(pagerduty.open) == 1
        assert pagerduty.events[-1]["payload"]["summary"].startswith("The service has spent")
        assert "damson" not in str(pagerduty.events[1:]) + str(rig.alerts("pagerduty"))
        rig.step(4_000)
        eventually(lambda: not pagerduty.open)


@pytest.mark.parametrize("deleted", [False, True])
def test_an_alert_that_has_fired_for_days_stays_open_when_another_in_its_group_resolves(store, deleted):
    with paging(store, detection=BUDGETS) as (rig, pagerduty):
        first = script_at(rig, "first")
        deliver(rig, spend(first, 11) + first.end())
        if deleted:
            api_of(rig).delete(f"runs/{first.id}").raise_for_status()
        rig.now += 3 * DAY
        apply_retention(rig.context)
        # The pipeline took no step in those days, so the clock is set back to let the hour's incident go on.
        rig.now -= 3 * DAY
        other = script_at(rig, "other")
        deliver(rig, spend(other, 21))
        deliver(rig, other.end())
        assert len(pagerduty.open) == 1
