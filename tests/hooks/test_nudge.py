import json
import pickle
import subprocess
import uuid

import pytest

import mastwatch
from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine
from mastwatch.hooks._steering import polling
from tests.support.programs import eventually
from tests.support.service import MASTWATCH

DENIED = "403: this key may not read orders"
PAGES = ["Hinges ship from Oslo.", "Bolts are out of stock until May.", "Freight rose by a tenth.", "Nails weigh less."]


@mastwatch.tool(agent="clerk")
def get_order(order):
    return DENIED


@mastwatch.tool(agent="clerk")
def read_page(number):
    return PAGES[number]


def until_nudged(times, heard):
    for _ in range(40):
        if (result := get_order("A-1009")) != DENIED:
            heard.append(result)
        if len(heard) == times:
            return


def pages_in(events):
    engine = Engine(DetectionConfig())
    return [finding for event in events for finding in engine.feed(event) if finding.severity == "page"]


@pytest.mark.parametrize("nudges", [1, 2])
def test_a_model_that_listens_finishes_and_the_service_has_nothing_to_page_for(sink, nudges):
    sink.watch(guard="nudge")
    heard = []
    with mastwatch.run("r"):
        until_nudged(nudges, heard)
        assert [read_page(number) for number in range(4)] == PAGES
    result, advice = heard[0].split("\n\n")
    assert result == DENIED
    assert all(fact in advice for fact in ("get_order", "A-1009", DENIED, "give up"))
    assert [(e.role, e.agent) for e in sink.events("nudge")] == [("system", "clerk")] * nudges
    assert {e.result for e in sink.events("tool") if e.tool == "get_order"} == {DENIED}
    assert pages_in(sink.events()) == []


def test_a_model_that_does_not_listen_is_nudged_twice_and_stopped(sink):
    sink.watch(guard="nudge")
    heard = []
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r"):
        until_nudged(3, heard)
    assert ["last warning" in nudge for nudge in heard] == [False, True]
    assert len(pages_in(sink.events())) == 1


def guess_an_id(run, attempt):
    run.tool("clerk", "get_order", {"id": "order " + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"[attempt] * 4}, DENIED, error=True)


def write_too_much(run, attempt):
    with run.model("clerk") as call:
        call.stop_reason = "max_tokens"


@pytest.mark.parametrize(
    ("step", "words"), [(guess_an_id, "variations of the call get_order("), (write_too_much, "cut off at the output")]
)
def test_the_nudge_says_truly_what_was_repeated(step, words):
    mastwatch.watch(send=False, guard="nudge")
    with mastwatch.run("r") as run:
        for attempt in range(26):
            step(run, attempt)
            if advice := run.advice():
                break
    assert words in advice


def test_advice_is_given_once_to_an_agent_in_the_loop_and_is_no_progress_when_it_comes_back():
    mastwatch.watch(send=False, guard="nudge")
    given = []

    def agent(run):
        for _ in range(40):
            run.tool("clerk", "get_order", {"id": 1}, {"text": "\n\n".join([DENIED, *given])})
            assert run.advice("planner") is None
            given.extend(filter(None, [run.advice("clerk"), run.advice()]))

    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r") as run:
        agent(run)
    assert len(given) == 2


def test_a_nudge_that_nobody_delivers_does_not_put_off_the_stop():
    mastwatch.watch(send=False, guard="nudge")
    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r") as run:
        [run.tool("clerk", "get_order", {"id": 1}, DENIED) for _ in range(6)]


def test_calls_that_were_asked_for_together_are_one_round():
    mastwatch.watch(send=False, guard="nudge")
    nudges_by_turn = []

    def agent(run):
        for _ in range(10):
            with run.model("clerk"):
                pass
            nudges_by_turn.append(0)
            for _ in range(8):
                nudges_by_turn[-1] += get_order("A-1009") != DENIED

    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r") as run:
        agent(run)
    assert nudges_by_turn == [1, 1, 0]


def test_a_result_that_is_not_text_is_left_as_it_is():
    mastwatch.watch(send=False, guard="nudge")
    look = mastwatch.tool(lambda: {"status": 403})
    with mastwatch.run("r") as run:
        assert [look() for _ in range(5)] == [{"status": 403}] * 5
        assert "403" in run.advice()


def test_nothing_is_nudged_in_shadow_mode():
    mastwatch.watch(send=False, guard="nudge", detection={"shadow": True})
    with mastwatch.run("r"):
        assert {get_order("A-1009") for _ in range(20)} == {DENIED}


@pytest.mark.parametrize(
    ("nudge", "expected"),
    [
        ("Hör auf mit {what}.", 'Hör auf mit the call get_order({"order":"A-1009"}).'),
        (lambda finding: f"Leave {finding.tool} alone.", "Leave get_order alone."),
        (lambda finding: 1 / 0, "[Loop warning]"),
    ],
)
def test_the_text_can_be_replaced(nudge, expected):
    mastwatch.watch(send=False, guard="nudge", nudge=nudge)
    heard = []
    with mastwatch.run("r"):
        until_nudged(1, heard)
    assert heard[0].startswith(f"{DENIED}\n\n{expected}")


def test_an_operators_note_reaches_the_model_once(service, monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.02)
    mastwatch.watch(service.url, stoppable=True)
    name = uuid.uuid4().hex
    with mastwatch.run(name) as run:
        notes = f"/api/v1/runs/{run.id}/notes"
        eventually(lambda: service.runs(name=name))
        subprocess.run([*MASTWATCH, "note", name, "Use the archive.", "--endpoint", service.url], check=True)
        assert service.http.post(notes, json={"text": "Use the archive. "}).status_code == 202
        assert service.http.post(notes, json={"text": " "}).status_code == 422
        assert eventually(run.advice) == "[Note from the operator] Use the archive."
        eventually(lambda: [bool(note["delivered"]) for note in service.http.get(notes).json()["notes"]] == [True])
        assert run.advice() is None
    eventually(lambda: service.runs(name=name, state="ended"))
    events = map(json.loads, service.http.get(f"/api/v1/runs/{run.id}/export").text.splitlines())
    assert [event["role"] for event in events if event["kind"] == "nudge"] == ["user"]
    assert service.http.post(notes, json={"text": "Too late."}).status_code == 409


def test_no_note_is_promised_to_a_run_that_does_not_listen(service):
    name = uuid.uuid4().hex
    with mastwatch.run(name) as run:
        eventually(lambda: service.runs(name=name))
        refused = service.http.post(f"/api/v1/runs/{run.id}/notes", json={"text": "Hello"})
    assert (refused.status_code, "stoppable=True" in refused.text) == (409, True)


class OwnTextError(Exception):
    def __init__(self, status):
        super().__init__(status)
        self.status = status

    def __str__(self):
        return f"status {self.status}"


@pytest.mark.parametrize(
    "make_error",
    [
        lambda: PermissionError(DENIED),
        lambda: FileNotFoundError(2, "No such file", "orders.csv"),
        lambda: KeyError("A-1009"),
        lambda: subprocess.CalledProcessError(1, ["fetch"]),
        lambda: OwnTextError(403),
        TimeoutError,
    ],
)
def test_a_tool_that_raises_has_the_nudge_in_its_error_and_keeps_its_type(sink, make_error):
    @mastwatch.tool(agent="clerk")
    def fetch(order):
        raise make_error()

    sink.watch(guard="nudge")
    plain, heard = make_error(), []

    def agent_loop():
        for _ in range(40):
            try:
                fetch("A-1009")
            except type(plain) as error:
                heard.append(error)

    with pytest.raises(mastwatch.RunStopped), mastwatch.run("r"):
        agent_loop()
    nudged = [error for error in heard if "[Loop warning]" in str(error)]
    assert (str(heard[0]), len(nudged)) == (str(plain), 2)
    assert type(nudged[0]).__name__ == type(plain).__name__
    assert type(pickle.loads(pickle.dumps(nudged[0]))) is type(plain)
    assert not any("Loop warning" in event.result for event in sink.events("tool"))
