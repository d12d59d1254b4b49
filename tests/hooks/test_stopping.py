import asyncio
import json
import pickle
import subprocess
import sys
import uuid
from contextlib import suppress

import pytest

import mastwatch
from mastwatch.hooks._recording.recorder import Recorder
from mastwatch.hooks._steering import polling
from tests.support.programs import eventually, free_port
from tests.support.service import MASTWATCH

ROUNDS = 40


@pytest.fixture(autouse=True)
def _poll_often(monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(polling, "SETTINGS_POLL_SECONDS", 0.02)


def loop(run):
    for _ in range(ROUNDS):
        run.message("planner", "Fetch order A-1009.", to="clerk")
        run.tool("clerk", "get_order", args={"id": "A-1009"}, result="403: key may not read orders", error=True)


def stop_of(run):
    try:
        run.check()
    except mastwatch.RunStopped as stop:
        return stop
    return None


def test_nothing_stops_and_nothing_is_polled_unless_asked(sink):
    with mastwatch.run("r") as run:
        sink.stops[run.id] = "enough"
        loop(run)
        assert len(sink.events("tool")) == ROUNDS
        assert stop_of(run) is None
    assert not sink.polls


def test_the_guard_stops_a_loop_and_the_service_still_hears_of_it(sink):
    sink.watch(guard=True)
    with pytest.raises(mastwatch.RunStopped) as stopped, mastwatch.run("ticket-42") as run:
        loop(run)
    finding = stopped.value.finding
    assert (finding.run_id, finding.severity) == (run.id, "page")
    assert finding.summary in str(stopped.value)
    assert pickle.loads(pickle.dumps(stopped.value)).finding == finding
    events = sink.events()
    assert len(events) == finding.event + 2
    assert (events[-1].kind, events[-1].error, events[-1].stopped_by) == ("run_end", True, "guard")
    assert run.findings[-1] == finding


def test_a_stop_that_is_swallowed_comes_again_before_any_call_and_covers_nested_runs():
    mastwatch.watch(send=False, guard=True)
    with mastwatch.run("outer") as run:
        with pytest.raises(mastwatch.RunStopped):
            loop(run)
        with pytest.raises(mastwatch.RunStopped), run.model("planner"):
            pytest.fail("the model was called")
        with pytest.raises(mastwatch.RunStopped):
            mastwatch.tool(lambda: pytest.fail("the tool was called"))()
        with mastwatch.run("inner") as inner:
            assert stop_of(inner)
    with mastwatch.run("outer") as again:
        assert stop_of(again) is None


def test_a_stop_that_a_framework_wrapped_is_unwrapped():
    stop = mastwatch.RunStopped("enough")
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r"):
        raise RuntimeError("error in plugin") from stop


def test_the_users_own_error_around_a_stop_is_left_alone():
    with pytest.raises(LookupError), mastwatch.run("r"):
        raise LookupError from mastwatch.RunStopped("enough")


@mastwatch.tool(agent="clerk")
def get_order(order):
    return "403: key may not read orders"


def test_a_stop_holds_where_every_exception_is_handed_to_the_model(sink):
    sink.watch(guard=True)
    swallowed = []

    def agent():
        for _ in range(ROUNDS):
            try:
                get_order("A-1009")
            except Exception as error:
                swallowed.append(error)

    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r"):
        agent()
    assert len(swallowed) == 2
    assert [event.stopped_by for event in sink.events("run_end")] == ["guard"]


async def test_a_stop_holds_in_a_task_group():
    mastwatch.watch(send=False, guard=True)

    async def agent():
        for _ in range(ROUNDS):
            with suppress(Exception):
                get_order("A-1009")

    with pytest.raises(mastwatch.RunStopped):
        async with mastwatch.run("r"), asyncio.TaskGroup() as group:
            group.create_task(agent())


def test_the_guard_stops_at_a_limit_that_pages():
    mastwatch.watch(send=False, guard="nudge", detection={"max_tokens": 100, "ceiling_severity": "page"})
    with mastwatch.run("r") as run:
        with run.model("planner") as reply:
            reply.input_tokens = 101
        assert stop_of(run).finding.detector == "ceiling"


def test_the_guard_stops_at_a_runs_budget():
    mastwatch.watch(send=False, guard=True, detection={"budgets": [{"dollars": 1}]})
    with mastwatch.run("r") as run:
        for tokens, stopped in [(1_000, False), (10_000_000, True)]:
            with run.model("planner", "gpt-4o") as reply:
                reply.input_tokens = tokens
            assert bool(stop_of(run)) is stopped


def hear_from_the_service(sink):
    """Wait until a poll that began after now has been taken in."""
    polls = len(sink.polls)
    eventually(lambda: len(sink.polls) >= polls + 3)


def test_a_connected_guard_follows_the_services_overrides(sink):
    sink.control = {"overrides": [{"tool": "get_order", "repeats": 500, "from_a_newer_service": 1}]}
    sink.watch(guard=True)
    with mastwatch.run("r") as run:
        hear_from_the_service(sink)
        for _ in range(ROUNDS):
            get_order("A-1009")
    sink.control = {}
    hear_from_the_service(sink)
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r") as run:
        loop(run)


@pytest.mark.parametrize("guard", [True, "nudge"])
def test_a_connected_guard_leaves_a_silenced_loop_alone_until_the_silence_ends(sink, guard):
    silence = {"id": "s", "service": None, "tool": "get_order", "pattern": None, "comment": "", "created": 0}
    sink.control = {"silences": [silence | {"expires": 2**40}]}
    sink.watch(guard=guard)
    with mastwatch.run("r"):
        hear_from_the_service(sink)
        assert len({get_order("A-1009") for _ in range(10)}) == 1
        sink.control = {"silences": [silence | {"expires": 1}]}
        hear_from_the_service(sink)
        with pytest.raises(mastwatch.RunStopped):
            [get_order("A-1009") for _ in range(4)]


@pytest.mark.parametrize("cap", [{"budgets": [{"dollars": 1}]}, {"max_tokens": 450_000, "ceiling_severity": "page"}])
def test_a_silence_lifts_no_cap(sink, cap):
    silence = {"id": "s", "service": "shop", "tool": None, "pattern": None, "comment": "", "created": 0}
    sink.control = {"silences": [silence | {"expires": 2**40}]}
    sink.watch(service="shop", guard=True, detection=cap)
    with mastwatch.run("r") as run:
        hear_from_the_service(sink)
        for _ in range(5):
            with run.model("clerk", "gpt-4o") as call:
                call.input_tokens = 100_000
        with pytest.raises(mastwatch.RunStopped):
            run.check()


def test_a_guard_hears_of_the_real_services_silences_for_its_own_service_only(service):
    for name in ("silenced", "other"):
        silence = {"service": name, "seconds": 600, "comment": "private"}
        service.http.post("/api/v1/silences", json=silence).raise_for_status()
    answer = service.http.post("/v1/stops", json={"runs": [], "services": ["silenced"]}).json()
    assert [(each["service"], each["comment"]) for each in answer["silences"]] == [("silenced", "")]
    mastwatch.watch(service.url, service="silenced", guard=True)

    def goes_on():
        with suppress(mastwatch.RunStopped), mastwatch.run("r") as run:
            loop(run)
            return True

    assert eventually(goes_on)


def test_a_callback_is_told_once_and_the_run_goes_on():
    findings = []
    mastwatch.watch(send=False, guard=findings.append)
    with mastwatch.run("r") as run:
        loop(run)
    assert [finding.severity for finding in findings] == ["page"]


def test_a_callback_can_stop_the_run():
    mastwatch.watch(send=False, guard=lambda finding: finding.run == "r")
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r") as run:
        loop(run)


def test_a_broken_callback_is_logged_and_harms_nothing(caplog):
    mastwatch.watch(send=False, guard=lambda _: 1 / 0)
    with mastwatch.run("r") as run:
        loop(run)
    assert "ZeroDivisionError" in caplog.text


def test_the_guard_stops_nothing_in_shadow_mode():
    mastwatch.watch(send=False, guard=True, detection={"shadow": True})
    with mastwatch.run("r") as run:
        loop(run)
        assert stop_of(run) is None


def test_an_operators_stop_reaches_the_run_and_those_inside_it_only(sink):
    sink.watch(stoppable=True, token="sending")
    with mastwatch.run("other") as other, mastwatch.run("target") as target, mastwatch.run("inner") as inner:
        sink.stops[target.id] = "too costly"
        stop = eventually(lambda: stop_of(inner))
        assert (stop.finding, "too costly" in stop.reason) == (None, True)
        assert stop_of(target)
        assert stop_of(other) is None
    assert [event.stopped_by for event in sink.events("run_end")] == ["operator", "operator", None]
    assert all(event.stoppable for event in sink.events())
    assert {headers["authorization"] for headers in sink.headers} == {"Bearer sending"}


def test_an_ended_run_is_no_longer_asked_about(sink):
    sink.watch(stoppable=True)
    with mastwatch.run("live") as live:
        with mastwatch.run("ended") as ended:
            eventually(lambda: sink.polls and ended.id in sink.polls[-1])
        eventually(lambda: sink.polls[-1] == [live.id])


def test_a_worker_learns_of_a_stop_between_its_brief_shares_of_a_run(sink):
    with mastwatch.run("outer") as outer, mastwatch.run("inner") as inner:
        headers = inner.inject()
    sink.watch(stoppable=True)
    sink.stops[outer.id] = ""

    def one_share():
        with mastwatch.resume(headers) as run:
            return stop_of(run)

    assert eventually(one_share)


WORKER = """
import json, sys, time, mastwatch
mastwatch.watch(sys.argv[1], service="worker", stoppable=True)
try:
    with mastwatch.resume(json.loads(sys.argv[2])) as run:
        run.tool("storeman", "count_stock", {}, "nine")
        with mastwatch.run("errand") as errand:
            for _ in range(2400):
                errand.check()
                time.sleep(0.05)
except mastwatch.RunStopped as stop:
    print(stop)
"""


def test_the_stop_command_ends_a_run_and_its_subagent_in_another_process(service):
    mastwatch.watch(service.url, stoppable=True)
    name = uuid.uuid4().hex
    with mastwatch.run(name) as run:
        command = [sys.executable, "-c", WORKER, service.url, json.dumps(run.inject())]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
            eventually(lambda: [seen["tool_calls"] for seen in service.runs(name=name)] == [1], 60)
            subprocess.run([*MASTWATCH, "stop", name, "--endpoint", service.url, "--reason", "too costly"], check=True)
            assert "an operator stopped run errand: too costly" in worker.stdout.read()
        assert "too costly" in eventually(lambda: stop_of(run)).reason
    eventually(lambda: [seen["state"] for seen in service.runs(name=name)] == ["ended"])


def test_runs_go_on_when_the_service_is_unreachable(caplog):
    mastwatch.watch(f"http://127.0.0.1:{free_port()}", stoppable=True)
    with mastwatch.run("r") as run:
        eventually(lambda: "so runs continue" in caplog.text)
        assert stop_of(run) is None


def test_a_guard_hears_at_once_of_the_silences_for_each_new_service_of_a_shared_proxy(service, monkeypatch):
    monkeypatch.setattr(polling, "SETTINGS_POLL_SECONDS", 3600)
    silence = {"service": "the-latest", "seconds": 600, "comment": "known"}
    service.http.post("/api/v1/silences", json=silence).raise_for_status()
    mastwatch.watch(service.url, guard=True)
    for number in range(2 * polling.MAX_SERVICES):
        Recorder("r", service=f"team-{number}")

    def goes_on():
        run = Recorder("r", service="the-latest")
        loop(run)
        run.end()
        return stop_of(run) is None

    assert eventually(goes_on)
