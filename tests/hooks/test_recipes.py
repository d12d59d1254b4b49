"""The recipes and the opening examples of the Python guides do what the guides say."""

import os
import re
import subprocess
import sys
import uuid

import pytest

from tests.support.frameworks import NO_TELEMETRY, findings_of, require_framework, run_example, runs_of
from tests.support.programs import ROOT, eventually


def code_in(guide):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "guides" / guide).read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize(("guide", "example"), [("stopping.md", "streaming_handler"), ("python.md", "queue_worker")])
def test_the_guide_shows_the_code_that_is_tested(guide, example):
    source = (ROOT / "examples" / f"{example}.py").read_text("utf-8")
    assert any(block in source and "RunStopped" in block for block in code_in(guide))


def test_a_streaming_handler_ends_its_stream_with_an_event_when_the_run_is_stopped(service, tmp_path):
    name = uuid.uuid4().hex
    output = run_example("streaming_handler.py", service.url, tmp_path, MASTWATCH_SERVICE=name).stdout
    assert re.findall("^event: (.*)", output, re.M) == ["done", "stopped"]
    assert output.count("Looking it up.") < 12
    eventually(lambda: [run["state"] for run in runs_of(service, name)] == ["ended", "ended"])
    assert {run["stopped_by"] for run in runs_of(service, name)} == {None, "guard"}


def test_a_queue_worker_continues_the_producers_run_and_outlives_a_stopped_job(service, tmp_path):
    name = uuid.uuid4().hex
    stopped, done = run_example("queue_worker.py", service.url, tmp_path, MASTWATCH_SERVICE=name).stdout.splitlines()
    assert stopped.startswith("A-1009 stopped: the guard stopped run refund")
    assert done == "A-1 done"
    eventually(lambda: [finding for finding in findings_of(service, name) if finding["severity"] == "page"])
    eventually(lambda: [(run["handoffs"], run["tool_calls"] > 0) for run in runs_of(service, name)] == [(1, True)] * 2)


def run_opening_example(guide, sink, folder, *module):
    (folder / "test_opening.py").write_text(code_in(guide)[0])
    env = NO_TELEMETRY | {"PATH": os.environ["PATH"], "HOME": str(folder), "MASTWATCH_ENDPOINT": sink.url}
    command = [sys.executable, *module, "test_opening.py"]
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, check=False)


def test_the_plain_python_guide_opens_with_a_run_that_is_reported(sink, tmp_path):
    assert run_opening_example("python.md", sink, tmp_path).stderr == ""
    assert [event.kind for event in sink.received()] == ["run_start", "message", "tool", "run_end"]


def test_the_stopping_guide_opens_with_a_loop_that_is_nudged_twice_and_stopped(sink, tmp_path):
    output = run_opening_example("stopping.md", sink, tmp_path).stdout
    assert (output.count("[Loop warning]"), output.count("the guard stopped run ticket-42")) == (2, 1)


def test_the_privacy_guide_opens_with_a_secret_and_an_address_that_are_redacted(sink, tmp_path):
    run_opening_example("privacy.md", sink, tmp_path)
    (message,) = [event.text for event in sink.received() if event.kind == "message"]
    assert re.fullmatch(r"Sign in as \[redacted:\w+\] with password=\[redacted:\w+\]", message)


def test_the_frameworks_guide_opens_with_a_graph_that_is_reported(sink, tmp_path):
    require_framework("langgraph")
    assert run_opening_example("frameworks.md", sink, tmp_path).returncode == 0
    assert [(event.run, event.agent) for event in sink.received() if event.kind == "message"] == [("t-42", "clerk")]


def test_the_testing_guide_opens_with_a_test_that_fails_on_its_loop(sink, tmp_path, monkeypatch):
    monkeypatch.setitem(NO_TELEMETRY, "PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    done = run_opening_example("testing.md", sink, tmp_path, "-m", "pytest", "-p", "mastwatch.hooks._pytest")
    assert (done.returncode, "mastwatch: run ticket (loop, MAST 1.3)" in done.stdout) == (1, True)
