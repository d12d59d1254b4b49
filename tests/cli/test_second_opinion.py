"""`scan --second-opinion` and `replay --second-opinion`, through the real SDK."""

import json
import time
from contextlib import closing

import msgspec
import pytest
from typer.testing import CliRunner

from mastwatch.cli import build_app
from mastwatch.store import Store
from mastwatch.store.database import STORE_FILE
from tests.support.model_server import Turn, model_server
from tests.support.opinions import REASON, answer, fresh_steps, opines, repeated_steps
from tests.support.rig import Rig
from tests.support.traffic import Script


@pytest.fixture
def model():
    with model_server() as server:
        server.default = lambda _: opines("stuck")
        yield server


@pytest.fixture
def command(tmp_path, model):
    def run(name, *flags, events=(), **settings):
        (tmp_path / "runs.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
        config = tmp_path / "config.toml"
        config.write_text(f"data_dir = {json.dumps(str(tmp_path))}\n{model.config(enabled=False, **settings)}")
        files = [str(tmp_path / "runs.jsonl")] if name == "scan" else []
        arguments = [name, *files, "--config", str(config), "--format", "json", *flags]
        return CliRunner().invoke(build_app(name), arguments, catch_exceptions=False)

    return run


def pages(result):
    return [(f["run"], f["event"]) for f in map(json.loads, result.stdout.splitlines()) if f["severity"] == "page"]


def test_interleaved_runs_each_page_at_the_step_where_the_service_would(command, model):
    runs = [fresh_steps(21, f"r{number}") for number in range(40)]
    events = [event for same_step in zip(*runs, strict=True) for event in same_step]
    assert (pages(command("scan", events=events)), model.requests) == ([], [])
    result = command("scan", "--second-opinion", events=events)
    assert sorted(pages(result)) == sorted((f"r{number}", 19) for number in range(40))
    assert "$0.02: 80 checks, 80 stuck" in result.stderr


def test_a_model_that_is_down_is_given_up_on_and_the_scan_is_not_called_clean(command, model):
    model.default = lambda _: Turn(status=529)
    assert pages(command("scan", "--second-opinion", events=repeated_steps(30))) == pages(
        command("scan", events=repeated_steps(30))
    )
    model.requests.clear()
    result = command("scan", "--second-opinion", "--fail-on", "page", events=fresh_steps(400))
    assert (result.exit_code, len(model.requests), "overloaded" in result.stderr) == (2, 9, True)


def test_an_estimate_calls_nothing(command, model):
    estimate = json.loads(command("scan", "--second-opinion", "--estimate", events=fresh_steps(60)).stdout)
    assert (estimate["runs"], estimate["calls"], model.requests) == (1, 4, [])
    assert 0 < estimate["dollars"] < estimate["most_dollars"] < 0.02


def test_answers_in_files_lead_to_the_next_questions_until_none_is_left(command, tmp_path):
    folder = tmp_path / "questions"
    for _ in range(5):
        result = command("scan", "--second-opinion", events=fresh_steps(22), backend="files", folder=str(folder))
        if "no answer" not in result.stderr:
            break
        for question in folder.glob("*.question.txt"):
            question.with_name(question.name.replace("question.txt", "answer.json")).write_text(answer("stuck"))
    assert (pages(result), len(list(folder.glob("*.question.txt")))) == ([("r1", 19)], 2)


def test_replay_shows_what_the_second_opinion_would_have_paged_for(command, tmp_path):
    with closing(Store.at(tmp_path / STORE_FILE)) as store:
        store.migrate()
        rig = Rig(store)
        rig.now = time.time() - 60
        rig.send(Script("long").busy(30) + Script("short").busy(10))
    assert command("replay").stdout == ""
    (line,) = map(json.loads, command("replay", "--second-opinion").stdout.splitlines())
    assert (line["before"], line["after"]["run"], line["after"]["reasoning"]) == (None, "long", REASON)
