"""What goes when, on the real pipeline and store, under a clock that the test moves."""

import json
import random
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from mastwatch.alerts import outbox
from mastwatch.alerts.schedule import Schedule
from mastwatch.alerts.transport import NO_ANSWER, SendResult
from mastwatch.engine.silences import Silence
from mastwatch.store import Store, silences
from tests.alerts.support import on_sqlite
from tests.support.programs import ROOT
from tests.support.rig import Rig
from tests.support.traffic import Script

DOWN = SendResult("ConnectError", "receiver")
BROKEN = SendResult("it answered 500", "either")
REFUSED = SendResult("it answered 400", "body")


class Pager:
    """One target. `answer` is given each request's JSON text, and `taken` keeps the bodies that it accepted."""

    def __init__(self, store, target="webhook", **settings):
        self.rig = Rig(store, **{"webhook": None, target: "http://127.0.0.1:9", **settings})
        [self.target] = self.rig.context.notifier.targets
        self.schedule = Schedule(self.target, store, self.rig.context.metrics)
        self.answer = lambda _: SendResult()
        self.rig.step()
        self.began = self.rig.now
        self.tried, self.taken = [], []

    def loop(self, *names, service="shop", tool="get_order"):
        scripts = [Script(str(name), service=service) for name in names]
        self.rig.send([span for script in scripts for span in script.stuck(8, tool)])
        return scripts

    def wait(self, seconds, step=1):
        for _ in range(round(seconds / step)):
            self.rig.now += step
            for batch in self.schedule.claim(self.rig.now):
                self.schedule.settle(batch, batch.send(self._post), self.rig.now)

    def _post(self, notification):
        body = self.target.body(notification)
        self.tried.append(self.rig.now - self.began)
        answer = self.answer(json.dumps(body))
        if not answer.error:
            self.taken.append(body)
        return answer

    def told(self):
        """Each webhook request as its status and its alerts."""
        return [(b["status"], [(a["annotations"]["run"], a["status"]) for a in b["alerts"]]) for b in self.taken]

    def runs(self):
        return sorted(run for _, alerts in self.told() for run, _ in alerts)

    def silence(self, seconds, tool="get_order"):
        with self.rig.store.write() as connection:
            silences.add_silence(connection, Silence("s", None, tool, None, "", self.rig.now, self.rig.now + seconds))

    def outcomes(self, script):
        with self.rig.store.read() as connection:
            return [delivery.outcome for delivery in outbox.of_run(connection, script.id, 10)]


@pytest.fixture
def pager(store):
    return Pager(store)


@pytest.mark.parametrize("target", ["webhook", "slack_webhook"])
@on_sqlite
def test_two_hundred_runs_on_one_tool_are_one_notification_that_counts_them(store, target):
    pager = Pager(store, target)
    for first in range(0, 200, 20):
        pager.loop(*range(first, first + 20))
        pager.wait(0.1, 0.1)
    pager.wait(20, 2)
    [body] = pager.taken
    assert "200 runs of shop got stuck on get_order." in json.dumps(body)


@on_sqlite
def test_runs_that_keep_getting_stuck_and_stopped_are_told_of_ever_less_often(pager):
    for name in range(40):
        [run] = pager.loop(name)
        pager.wait(1)
        pager.rig.send(run.end())
        pager.wait(2)
    pager.wait(600, 20)
    assert pager.tried[0] == 1
    assert len(pager.taken) <= 7
    assert {run for _, alerts in pager.told() for run, status in alerts if status == "firing"} == set(
        map(str, range(40))
    )
    assert [status for status, _ in pager.told()].index("resolved") == len(pager.taken) - 1


def test_a_group_is_firing_while_any_of_its_runs_is(pager):
    a, b, c = pager.loop("a", "b", "c")
    for run in (None, a, b, c):
        pager.rig.send(run.end() if run else [])
        pager.wait(40, 10)
    assert pager.told()[1:] == [
        ("firing", [("b", "firing"), ("a", "resolved")]),
        ("firing", [("c", "firing"), ("b", "resolved")]),
        ("resolved", [("c", "resolved")]),
    ]
    assert [body["truncatedAlerts"] for body in pager.taken] == [0, 1, 0, 0]


@on_sqlite
def test_a_page_goes_at_once_after_its_group_has_resolved(pager):
    for name in "abc":
        [run] = pager.loop(name)
        pager.wait(1)
        assert pager.told()[-1] == ("firing", [(name, "firing")])
        pager.rig.send(run.end())
        pager.wait(30, 10)


@pytest.mark.parametrize("refusal", [SendResult("it answered 413", "body"), BROKEN])
@on_sqlite
def test_a_receiver_with_a_small_limit_hears_of_every_run(pager, refusal):
    pager.answer = lambda body: refusal if len(body) > 20_000 else SendResult()
    pager.loop(*range(60))
    pager.wait(4)
    assert pager.runs() == sorted(map(str, range(60)))
    assert {body["commonAnnotations"]["summary"] for body in pager.taken} == {"60 runs of shop got stuck on get_order."}


@pytest.mark.parametrize(("refusal", "outcome"), [(REFUSED, "dropped"), (BROKEN, None)])
@on_sqlite
def test_a_page_that_is_refused_takes_no_other_with_it(pager, refusal, outcome):
    pager.answer = lambda body: refusal if "cursed" in body else SendResult()
    cursed, *_ = pager.loop("cursed", *"abcdefg")
    pager.wait(300, 15)
    assert (pager.runs(), pager.outcomes(cursed)) == (list("abcdefg"), [outcome])


@pytest.mark.parametrize("failure", [DOWN, BROKEN])
@on_sqlite
def test_a_receiver_that_was_down_gets_one_notification(pager, failure):
    pager.answer = lambda _: failure
    pager.loop(*"abcdefgh")
    pager.wait(100, 10)
    pager.answer = lambda _: SendResult()
    pager.wait(20, 10)
    assert [len(alerts) for _, alerts in pager.told()] == [8]


@on_sqlite
def test_a_page_that_fails_holds_up_no_other_service(pager):
    pager.answer = lambda body: BROKEN if "first" in body else SendResult()
    for number in range(20):
        pager.loop(number, service="first", tool=f"tool-{number}")
    pager.wait(3)
    pager.loop("b", service="second")
    pager.wait(1)
    assert pager.runs() == ["b"]


def test_retry_after_pauses_the_whole_target(pager):
    pager.answer = lambda _: SendResult("it answered 429", "receiver", pause=30)
    pager.loop("a")
    pager.wait(1)
    pager.answer = lambda _: SendResult()
    pager.loop("b", service="other")
    pager.wait(30, 2)
    assert (pager.tried, pager.runs()) == ([1, 31, 31], ["a", "b"])


@on_sqlite
def test_slack_gets_one_message_a_second_and_the_quiet_service_first(store):
    pager = Pager(store, "slack_webhook")
    for number in range(4):
        pager.loop(number, service="busy", tool=f"tool-{number}")
    pager.loop("a", service="quiet")
    pager.wait(10, 0.5)
    assert pager.tried == [3, 4, 5, 6, 7]
    assert "quiet" in pager.taken[0]["text"]


def test_two_nodes_never_send_one_group_at_once(pager):
    other = Schedule(pager.target, pager.rig.store, pager.rig.context.metrics)
    pager.loop("a")
    now = pager.rig.now + 1
    sending = pager.schedule.claim(now)
    pager.loop("b")
    pager.schedule.renew(sending, now + 10)
    assert (len(sending), other.claim(now + 20)) == (1, [])
    # The first node has died.
    assert [len(batch.deliveries) for batch in other.claim(now + 26)] == [2]


@on_sqlite
def test_a_clock_that_is_set_back_holds_no_page_up(pager):
    pager.loop("a")
    pager.wait(1)
    pager.loop("b")
    pager.rig.now -= 600
    pager.wait(1)
    assert pager.runs() == ["a", "b"]


@pytest.mark.parametrize("ended", [False, True])
def test_a_silence_catches_a_page_that_waits_for_a_retry(pager, ended):
    pager.answer = lambda _: DOWN
    [run] = pager.loop("a")
    pager.rig.send(run.end() if ended else [])
    pager.wait(2)
    pager.silence(3600)
    pager.answer = lambda _: SendResult()
    pager.wait(3)
    pager.rig.step()
    pager.wait(3)
    assert (pager.taken, pager.outcomes(run)) == ([], ["silenced", "silenced"])


@on_sqlite
def test_a_page_that_may_have_arrived_is_resolved_under_a_silence(pager):
    pager.answer = lambda _: SendResult(NO_ANSWER, "either")
    pager.loop("a")
    pager.wait(1)
    pager.silence(3600)
    pager.answer = lambda _: SendResult()
    pager.rig.step(after=2)
    pager.wait(3)
    assert pager.told() == [("resolved", [("a", "resolved")])]


@on_sqlite
def test_a_silence_that_ends_before_the_engine_sees_it_loses_no_page(pager):
    pager.loop("a")
    pager.silence(1.5)
    pager.wait(3)
    assert (pager.tried, pager.runs()) == ([2], ["a"])


@on_sqlite
def test_alertmanager_is_not_told_of_an_end_before_it_can_have_notified(store):
    pager = Pager(store, "alertmanager")
    [run] = pager.loop("a")
    pager.rig.send(run.end())
    pager.wait(310, 5)
    page, early, resolution = (alert for [alert] in pager.taken)
    assert pager.tried == [5, 10, 310]
    assert early["annotations"]["resolution"] == "ended"
    assert page["startsAt"] == resolution["endsAt"] != early["endsAt"]


def test_a_page_that_fires_again_does_not_wait_for_its_held_resolution(store):
    pager = Pager(store, "alertmanager", runs={"idle_seconds": 10})
    [run] = pager.loop("a")
    pager.wait(1)
    pager.rig.step(after=20)
    pager.wait(1)
    pager.rig.send(run.stuck(1))
    pager.wait(1)
    assert [alert["annotations"].get("resolution") for [alert] in pager.taken] == [None, "idle", None]
    assert pager.outcomes(run) == ["delivered", "delivered"]


@on_sqlite
def test_a_resolution_is_repeated_until_every_replica_has_it(store):
    pager = Pager(store, "alertmanager", alerts={"hold_seconds": 0})
    pager.answer = lambda _: SendResult(missed="ConnectError")
    [run] = pager.loop("a")
    pager.rig.send(run.end())
    pager.wait(60, 15)
    assert pager.outcomes(run) == [None, "delivered"]
    # Anything else would set off the rule that stands in for the push.
    assert pager.rig.metric("mastwatch_pending_deliveries") == 0
    pager.answer = lambda _: SendResult()
    pager.wait(15, 15)
    assert pager.outcomes(run) == ["delivered", "delivered"]


@pytest.mark.parametrize(("new_issues", "names"), [(False, ["IssueRegressed"]), (True, ["IssueRegressed", "NewIssue"])])
@on_sqlite
def test_an_issue_is_a_notice_and_a_new_one_only_if_asked_for(store, new_issues, names):
    pager = Pager(store, alerts={"new_issues": new_issues})
    fields = {"service": "shop", "title": "Orders fail.", "mode": None, "release": "", "fix": ""}
    issues = [SimpleNamespace(id=state, state=state, **fields) for state in ("open", "regressed")]
    with store.write() as connection:
        pager.rig.context.notifier.announce_issues(connection, issues, pager.rig.now)
    pager.wait(600, 200)
    labels = [alert["labels"] for body in pager.taken for alert in body["alerts"]]
    assert sorted(each["alertname"].removeprefix("Mastwatch") for each in labels) == names
    assert {each["severity"] for each in labels} == {"info"}


@pytest.mark.parametrize("seed", range(2))
def test_whatever_the_receiver_does_each_page_arrives_and_then_its_resolution(pager, seed):
    chance = random.Random(seed)
    pager.answer = lambda _: chance.choice([SendResult(), SendResult(), DOWN, BROKEN, SendResult("429", "receiver", 7)])
    live = []
    for name in range(12):
        live += pager.loop(name, service=chance.choice("xy"))
        pager.wait(6, 3)
        if chance.random() < 0.5:
            pager.rig.send(live.pop(chance.randrange(len(live))).end())
    pager.rig.send([span for run in live for span in run.end()])
    pager.answer = lambda _: SendResult()
    pager.wait(1200, 300)

    states, groups = {}, {}
    for body, (status, alerts) in zip(pager.taken, pager.told(), strict=True):
        assert (status == "firing") == any(state == "firing" for _, state in alerts)
        groups[body["groupKey"]] = status
        for run, state in alerts:
            assert states.get(run) == "firing" or (state == "firing" and run not in states)
            states[run] = state
    assert states == dict.fromkeys(map(str, range(12)), "resolved")
    assert set(groups.values()) == {"resolved"}


def test_what_the_release_had_sent_or_queued_goes_on_after_the_upgrade(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.executescript((ROOT / "tests/compatibility/stores/0002.sql").read_text())
        connection.executescript("UPDATE deliveries SET due = NULL, outcome = 'delivered' WHERE seq != 2")
    with closing(Store.at(tmp_path / "store.db")) as store:
        store.migrate()
        pager = Pager(store)
        pager.wait(1)
    assert pager.told() == [("firing", [("looping", "firing"), ("ended", "resolved")])]
