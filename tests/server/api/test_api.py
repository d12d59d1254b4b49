import json
import subprocess
import time

import pytest

from tests.support.programs import eventually
from tests.support.service import MASTWATCH, serve
from tests.support.traffic import Script, request


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("api"), config="[limits]\nsilences = 2") as running:
        yield running


def stored(service, script, spans):
    service.export(request(spans))
    eventually(lambda: service.http.get(f"/api/v1/runs/{script.id}").json().get("events") == len(spans))
    return f"/api/v1/runs/{script.id}"


def cli(service, *words):
    return subprocess.run([*MASTWATCH, *words, "--endpoint", service.url], capture_output=True, text=True)


def walk(service, path, name, /, **query):
    rows, cursor = [], {}
    while True:
        answer = service.http.get(path, params={"limit": 2, **query, **cursor}).json()
        rows += answer[name]
        if answer["cursor"] is None:
            return rows
        cursor = {"cursor": answer["cursor"]}


def test_cursors_walk_every_row_once(service):
    scripts = [Script(f"run-{n}", service="paged", start=time.time() - 60 + n) for n in range(5)]
    for script in scripts:
        path = stored(service, script, script.stuck(9))
    assert [run["id"] for run in walk(service, "/api/v1/runs", "runs", service="paged")] == [s.id for s in scripts][
        ::-1
    ]
    assert len(walk(service, "/api/v1/findings", "findings", service="paged", severity="page")) == 5
    assert [event["index"] for event in walk(service, f"{path}/events", "events")] == list(range(9))


def test_empty_filters_match_everything_and_bad_ones_are_named(service):
    assert service.http.get("/api/v1/findings?severity=&mode=&limit=1000").status_code == 200
    for query, named in (
        ("findings?severity=loud", "severity"),
        ("runs?limit=0", "limit"),
        ("runs?cursor=x", "cursor"),
    ):
        reply = service.http.get(f"/api/v1/{query}")
        assert (reply.status_code, named in reply.json()["detail"]) == (422, True)


def test_an_exported_run_replays_to_the_same_findings(service, tmp_path):
    run = Script("exported")
    path = stored(service, run, run.busy(3) + run.stuck() + run.end())
    (tmp_path / "run.jsonl").write_bytes(service.http.get(f"{path}/export").content)
    lines = subprocess.check_output([*MASTWATCH, "scan", str(tmp_path / "run.jsonl"), "--format", "json"]).splitlines()
    served = [{k: v for k, v in f.items() if k not in ("arrived", "feedback")} for f in service.findings(run_id=run.id)]
    assert served
    assert [json.loads(line) for line in lines] == served[::-1]


def test_a_stop_reaches_only_the_run_that_was_named(service):
    first, second = (Script("twin", execution=n, stoppable=True) for n in "12")
    for run in (first, second):
        stored(service, run, run.busy(1))
    ambiguous = cli(service, "stop", "twin")
    assert (ambiguous.returncode, first.id in ambiguous.stderr, second.id in ambiguous.stderr) == (1, True, True)
    assert cli(service, "stop", first.id, "--reason", "too dear").returncode == 0
    assert service.http.post("/v1/stops", json={"runs": [first.id, second.id]}).json() == {
        "stop": {first.id: "too dear"}
    }


def test_a_run_that_nothing_listens_for_cannot_be_stopped(service):
    run = Script("deaf")
    stored(service, run, run.busy(1))
    done = cli(service, "stop", "deaf")
    assert (done.returncode, "409: this run cannot be stopped" in done.stderr) == (1, True)
    assert "404: no run has this id" in cli(service, "stop", "no-such-run").stderr


def test_feedback_is_kept_and_can_be_taken_back(service):
    run = Script("judged")
    stored(service, run, run.stuck())
    (page,) = service.pages(run_id=run.id)
    for verdict in ("wrong", "right", None):
        service.http.put(f"/api/v1/findings/{page['id']}/feedback", json={"verdict": verdict}).raise_for_status()
        assert service.pages(run_id=run.id)[0]["feedback"] == verdict


def test_silences_are_specific_bounded_and_removable(service):
    def add(**fields):
        return service.http.post("/api/v1/silences", json={"seconds": 60, **fields})

    assert [add().status_code, add(tol="x").status_code, add(tool="x", seconds=1e9).status_code] == [422] * 3
    made = [add(tool=name).json() for name in "xy"]
    assert "limits.silences" in add(tool="z").json()["detail"]
    assert [silence["id"] for silence in service.listing("silences")] == [silence["id"] for silence in made]
    for silence in made:
        service.http.delete(f"/api/v1/silences/{silence['id']}").raise_for_status()
    assert service.listing("silences") == []


def test_a_deleted_run_is_gone(service):
    run = Script("private")
    path = stored(service, run, run.stuck())
    assert cli(service, "delete", run.id).returncode == 0
    assert (service.http.get(path).status_code, service.findings(run_id=run.id)) == (404, [])


def test_text_that_json_can_spell_and_utf8_cannot_is_refused(service):
    body, headers = b'{"seconds": 5, "tool": "\\ud800", "\\ud800": NaN}', {"content-type": "application/json"}
    assert service.http.post("/api/v1/silences", content=body, headers=headers).status_code == 422
