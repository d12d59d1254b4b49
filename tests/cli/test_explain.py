import json

import pytest
from typer.testing import CliRunner

from mastwatch.cli import build_app
from mastwatch.detectors.loop import model
from tests.support.programs import ROOT


def stuck(run):
    call = {"run": run, "kind": "tool", "agent": "clerk", "tool": "get_order", "args": {"id": 7}, "error": True}
    return [
        {"run": run, "kind": "message", "role": "user", "text": "Find it."},
        *[call | {"result": "403 \x1b[2J"}] * 7,
    ]


def healthy(run):
    return [{"run": run, "kind": "tool", "tool": "read", "args": {"name": "a"}, "result": "All is well."}]


@pytest.fixture
def explain(tmp_path):
    def run(records, *options):
        (tmp_path / "runs.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return CliRunner().invoke(build_app(), ["scan", "--explain", str(tmp_path / "runs.jsonl"), *options])

    return run


def test_the_manuals_worked_example_is_what_the_command_prints():
    arguments = ["scan", "--explain", str(ROOT / "examples/failing_upload.jsonl")]
    printed = CliRunner().invoke(build_app(), arguments, env={"COLUMNS": "140"}).stdout
    assert "^ page from loop" in printed
    assert f"```text\n{printed}```" in (ROOT / "docs/reference/detectors.md").read_text("utf-8")


def test_each_step_has_its_score_and_the_page_its_cause(explain):
    result = explain(healthy("other") + stuck("ticket"))
    lines = result.stdout.splitlines()
    at = next(number for number, line in enumerate(lines) if "^ page from loop: clerk called get_order 6" in line)
    event, score, *rest = lines[at - 1].split()
    assert (event, rest[:5]) == ("6", ["5", "5.0", "page", "exact", "repeats"])
    assert 0 <= float(score) <= 1
    assert "\x1b" not in result.stdout


def test_json_has_the_features(explain):
    steps = [json.loads(line) for line in explain(stuck("ticket"), "--format", "json").stdout.splitlines()]
    assert [step["features"]["same_step"] for step in steps] == [0, 0, 1, 2, 3, 4, 5, 6]
    assert [step["event"] for step in steps if step["findings"]] == [3, 6]


def test_a_run_is_chosen_by_name(explain):
    records = stuck("one") + stuck("two") + healthy("three")
    undecided, unknown = explain(records), explain(records, "--run", "four")
    assert (undecided.exit_code, "3 runs to choose from" in undecided.stderr) == (2, True)
    assert (unknown.exit_code, "no run is called 'four'" in unknown.stderr) == (2, True)
    assert "All is well" in explain(records, "--run", "three").stdout


def test_an_overdue_wait_is_named(explain):
    poll = {"run": "r", "kind": "tool", "tool": "status", "args": {}, "result": "running"}
    lines = explain([poll | {"time": 1_790_000_000 + 300 * n} for n in range(12)]).stdout.splitlines()
    assert "waiting: polling" in lines[5]
    assert "page " in lines[11]
    assert "the wait is overdue" in lines[11]


def test_a_model_that_does_not_fit_the_features_stops_the_scan(explain, monkeypatch):
    monkeypatch.setattr(model, "INPUT_NAMES", ("another",))
    monkeypatch.setattr(model, "load", model.load.__wrapped__)
    result = explain(stuck("ticket"))
    assert (result.exit_code, "run `make fit`" in result.stderr) == (2, True)
