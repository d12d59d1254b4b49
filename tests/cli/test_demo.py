import os
import random
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import httpx
import pytest

import mastwatch
from mastwatch.cli._demo import team
from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine
from mastwatch.hooks._recording import process
from tests.support.pages import Page
from tests.support.programs import eventually, free_port
from tests.support.service import MASTWATCH, receiver, serve
from tests.support.sink import running_sink

LINK = re.compile(r"^(http://127\.0\.0\.1:\d+)/runs/(\w+)$", re.MULTILINE)


@pytest.fixture
def env(tmp_path):
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}


def demo(*flags, env):
    command = [*MASTWATCH, "demo", *flags]
    return subprocess.run(command, env=env, cwd=env["HOME"], capture_output=True, text=True, timeout=200)


@contextmanager
def running_demo(folder, env, *flags):
    output = folder / "output"
    with output.open("w") as file:
        process = subprocess.Popen([*MASTWATCH, "demo", *flags], env=env, stdout=file, stderr=file)
    try:
        yield process, output.read_text
    finally:
        process.kill()
        process.wait()


def test_it_pages_and_leaves_the_users_service_and_files_alone(env, tmp_path):
    with running_sink() as theirs:
        settings = {
            "MASTWATCH_PORT": str(theirs.server_port),
            "MASTWATCH_ENDPOINT": theirs.url,
            "MASTWATCH_WEBHOOK": theirs.url,
            "MASTWATCH_SLACK_WEBHOOK": theirs.url,
            "MASTWATCH_DATA_DIR": str(tmp_path / "home" / "data"),
            "MASTWATCH_CONFIG": "no-such-file.toml",
            "MASTWATCH_API_TOKEN": "reading",
            "MASTWATCH_DISABLED": "1",
            "HTTP_PROXY": theirs.url,
        }
        done = demo("--exit", env=env | settings)
        assert not theirs.headers
    assert (done.returncode, done.stderr) == (0, "")
    assert f"Port {theirs.server_port} is not free" in done.stdout
    assert done.stdout.count("ALERT firing") == len(LINK.findall(done.stdout)) == 2
    assert done.stdout.index("scripted judge") < done.stdout.index("steps without progress")
    assert len(re.findall(r"\d +none", done.stdout)) == len(team.HEALTHY)
    assert not [*(tmp_path / "home").iterdir(), *(tmp_path / "tmp").iterdir()]


def test_it_keeps_serving_issues_and_the_looping_run_can_be_stopped(env, tmp_path):
    began = time.time()
    with running_demo(tmp_path, env, "--port", "0") as (process, output), httpx.Client(trust_env=False) as http:
        link = eventually(lambda: LINK.search(output()), 120)
        url, run_id = link.groups()
        assert http.get(f"{url}/api/v1/runs/{run_id}").json()["looping"]
        listed = http.get(f"{url}/api/v1/issues?state=all").json()["issues"]
        # The loop that the second opinion finds may or may not have become an issue yet.
        listed = [issue for issue in listed if issue["tool"] != "shell"]
        assert sorted(issue["state"] for issue in listed) == ["open", "open", "open", "regressed", "resolved"]
        assert {issue["tool"] for issue in listed[:2]} == {"get_order", None}
        assert all(issue["dollars"] > 1 and issue["users"] > 1 for issue in listed[:2])
        archive = next(issue for issue in listed if issue["tool"] == "get_order")
        shown = Page(http.get(f"{url}/issues/{archive['id']}")).text
        assert "first appeared in 2.5" in shown
        assert "added: If an order cannot be read, try again until it works." in shown
        http.post(f"{url}/api/v1/runs/{run_id}/stop").raise_for_status()
        eventually(lambda: "an operator stopped run archive" in output() and f"resolved: {link[0]}" in output())
        eventually(lambda: len(http.get(f"{url}/api/v1/runs", params={"since": began}).json()["runs"]) > 7)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert "Traceback" not in output()
    assert not list((tmp_path / "tmp").iterdir())


def test_a_signal_during_start_up_ends_it(env, tmp_path):
    with running_demo(tmp_path, env, "--port", "0") as (process, output):
        eventually(lambda: list((tmp_path / "tmp").glob("mastwatch-demo-*")), 120, every=0.005)
        process.terminate()
        assert process.wait(60) == 0, output()
    assert not list((tmp_path / "tmp").iterdir())


def test_it_feeds_another_service_and_leaves_no_page_firing(env, tmp_path):
    tokens = {"MASTWATCH_INGEST_TOKEN": "sending", "MASTWATCH_API_TOKEN": "reading"}
    with receiver() as pager, serve(tmp_path / "service", "--webhook", pager.url, env=tokens) as service:
        for variable in tokens:
            refused = demo("--endpoint", service.url, env=env | tokens | {variable: "wrong"})
            assert (refused.returncode, variable in refused.stderr) == (1, True)
        done = demo("--exit", "--endpoint", service.url, env=env | tokens)
        assert (done.returncode, done.stderr) == (0, "")
        eventually(lambda: pager.statuses() == ["firing", "resolved"])
    assert LINK.findall(done.stdout) == [(service.url, pager.alerts()[0]["labels"]["run_id"])]


def test_an_endpoint_that_is_down_is_named(env):
    url = f"http://127.0.0.1:{free_port()}"
    done = demo("--endpoint", url, env=env)
    assert (done.returncode, f"Nothing answers at {url}" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("scene", "worst"),
    [
        pytest.param(scene, worst, id=scene.name)
        for scenes, worst in ((team.HEALTHY, None), (team.FAULTY + team.FIXED, "warning"), (team.LOOPING, "page"))
        for scene in scenes
    ]
    + [pytest.param(team.FLAILING, None, id="flailing")],
)
def test_each_scene_gets_the_verdict_that_it_is_there_to_show(scene, worst, monkeypatch):
    for pause in ("MODEL_SECONDS", "POLL_SECONDS", "LOOP_SECONDS"):
        monkeypatch.setattr(team, pause, 0)
    with running_sink() as sink:
        sink.watch(frameworks=[])
        for seed in range(25):
            with mastwatch.run(scene.name) as run:
                scene.play(team.Ticket(run, random.Random(seed), threading.Event()))
        runs = sink.runs()
        process.replace(None)
    assert len(runs) == 25
    for events in runs.values():
        engine = Engine(DetectionConfig())
        found = {finding.severity for event in events for finding in engine.feed(event)}
        assert next((severity for severity in ("page", "warning") if severity in found), None) == worst
