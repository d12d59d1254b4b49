"""A guard in this process acts on a loop that only a real service's second opinion finds."""

import random
import time

import pytest

import mastwatch
from mastwatch.hooks._steering import polling
from tests.support.model_server import model_server
from tests.support.opinions import REASON, opines, words
from tests.support.programs import eventually
from tests.support.service import receiver, serve

NEW_PLAN = "ask a colleague"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with model_server() as model, receiver() as pager:
        model.default = lambda request: opines("working" if NEW_PLAN in request["messages"][-1]["content"] else "stuck")
        flags = "--second-opinion", "--webhook", pager.url
        with serve(tmp_path_factory.mktemp("opinion"), *flags, config=model.config(enabled=False)) as service:
            service.pager = pager
            yield service


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.1)


def flail(run, until):
    """Take steps that are all new, and return the advice that was heard."""
    chance, heard = random.Random(run.id), []
    for _ in range(400):
        run.tool("clerk", "search", {"query": words(chance, 4)}, words(chance, 30))
        heard += filter(None, [run.advice()])
        if until(heard):
            return heard
        time.sleep(0.1)
    pytest.fail("the guard never acted")


def story(live, name):
    alerts = (alert for alert in live.pager.alerts() if alert["annotations"]["run"] == name)
    return [alert["annotations"].get("resolution", "firing") for alert in alerts]


def test_the_guard_stops_the_run_and_its_web_page_lists_the_checks(live):
    mastwatch.watch(live.url, guard=True)
    with pytest.raises(mastwatch.RunStopped, match=REASON) as stopped, mastwatch.run("stopped") as run:
        flail(run, lambda _: False)
    assert (stopped.value.finding.detector, stopped.value.finding.evidence) == ("second_opinion", [])
    eventually(lambda: story(live, "stopped") == ["firing", "stopped"])
    web_page = live.http.get(f"/runs/{run.id}").text
    assert all(text in web_page for text in ("Second opinions", REASON, "Not yet confirmed", "This raised the alert"))


def test_a_run_that_ignores_both_nudges_is_stopped(live):
    mastwatch.watch(live.url, guard="nudge")
    heard = []
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("deaf") as run:
        flail(run, lambda advice: heard.__setitem__(slice(None), advice))
    assert [(REASON in advice, "last warning" in advice) for advice in heard] == [(True, False), (True, True)]


def test_a_run_that_heeds_the_nudge_goes_on_and_its_alert_resolves(live):
    mastwatch.watch(live.url, guard="nudge")
    with mastwatch.run("heeds") as run:
        flail(run, bool)
        run.message("clerk", f"I will {NEW_PLAN}.")
        assert flail(run, lambda _: story(live, "heeds") == ["firing", "recovered"]) == []


def test_a_guard_in_shadow_mode_leaves_the_run_alone(live):
    mastwatch.watch(live.url, guard=True, detection={"shadow": True})
    with mastwatch.run("shadowed") as run:
        flail(run, lambda _: story(live, "shadowed"))
        until = time.monotonic() + 1
        flail(run, lambda _: time.monotonic() > until)
