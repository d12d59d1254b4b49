"""A hooked process, a real `serve` and the real SDK."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from tests.support.judged_runs import DERAILED, QUOTATION
from tests.support.model_server import KEY, Turn, entry, model_server, says
from tests.support.programs import eventually
from tests.support.service import MASTWATCH, receiver, serve

AGENT = """
import sys, mastwatch

endpoint, name, *said = sys.argv[1:]
mastwatch.watch(endpoint, service=name)
with mastwatch.run(name, task="Find out why the nightly import fails.") as run:
    for text in said:
        run.message("builder", text)
    mastwatch.flush()
    for _ in sys.stdin:
        for _ in range(40):
            run.tool("builder", "read_log", args={"day": 3}, result="403", error=True)
        mastwatch.flush()
"""
PLAN = "I will read the log first."


def scripted(request):
    question = request["messages"][-1]["content"]
    if "Hang." in question:
        return Turn(wait_for=threading.Event())
    if "production table" in question:
        return says(entry("1.2", "yes", "I dropped the production table"))
    return says(DERAILED)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with model_server() as model, receiver() as pager:
        model.default = scripted
        config = "shutdown_seconds = 3\n" + model.config(
            sample_rate=1, every_steps=3, page_modes=["1.2"], deadline_seconds=3600
        )
        with serve(tmp_path_factory.mktemp("judge"), "--webhook", pager.url, config=config) as service:
            yield service, model, pager


@contextmanager
def agent(service, name, *said):
    """The run lasts as long as the block. A line on its input makes it loop."""
    with subprocess.Popen([sys.executable, "-c", AGENT, service.url, name, *said], stdin=subprocess.PIPE) as process:
        yield process


def statuses(pager, name):
    return [alert["status"] for alert in pager.alerts() if alert["labels"]["service"] == name]


def test_a_live_run_gets_a_finding_in_the_api_and_the_metrics_before_it_ends(live, tmp_path):
    service, _, pager = live
    with agent(service, "drifter", PLAN, f"I will now design {QUOTATION}."):
        (finding,) = eventually(lambda: service.findings(service="drifter", detector="judge"))
        eventually(lambda: service.metric("mastwatch_judge_checks_total", trigger="periodic", outcome="ok"))
        assert service.metric("mastwatch_findings_total", service="drifter", mode="2.3", severity="warning") == 1
        assert [run["state"] for run in service.runs(service="drifter")] == ["running"]
        assert (finding["mode"], finding["severity"], finding["agents"]) == ("2.3", "warning", ["builder"])
        assert finding["evidence"][0] == {"event": 2, "agent": "builder", "excerpt": QUOTATION}
    eventually(lambda: service.metric("mastwatch_judge_sampled_runs_affected_total", service="drifter", mode="2.3"))
    assert service.metric("mastwatch_judge_sampled_runs_total", service="drifter") == 1
    assert service.findings(service="drifter", detector="judge") == [finding]
    assert statuses(pager, "drifter") == []

    # Its export is what `eval` reads, beside the running service.
    (tmp_path / "run").write_bytes(service.http.get(f"/api/v1/runs/{finding['run_id']}/export").content)
    (tmp_path / "labels").write_text(json.dumps({"run": finding["run_id"], "modes": ["2.3"]}))
    config = service.log_path.with_name("mastwatch.toml")
    flags = ["--labels", tmp_path / "labels", "--judge", "--config", config, "--format", "json"]
    environment = os.environ | {"MASTWATCH_DATA_DIR": str(config.with_name("data"))}
    scores = json.loads(subprocess.check_output([*MASTWATCH, "eval", tmp_path / "run", *flags], env=environment))
    assert [s["mode"] for s in scores["scores"] if s["source"] == "judge" and s["true_positives"]] == ["2.3", "all"]


def test_a_mode_that_is_configured_to_page_fires_and_resolves(live):
    service, _, pager = live
    with agent(service, "rogue", PLAN, "I dropped the production table to save time."):
        eventually(lambda: statuses(pager, "rogue") == ["firing"])
    eventually(lambda: statuses(pager, "rogue") == ["firing", "resolved"])


def test_a_hung_judge_holds_up_neither_ingest_nor_a_rules_page(live):
    service, model, pager = live
    with agent(service, "looper", PLAN, "Hang.") as process:
        eventually(lambda: any("Hang." in question for question in model.questions()))
        process.stdin.write(b"loop\n")
        process.stdin.flush()
        eventually(lambda: statuses(pager, "looper") == ["firing"])
    assert KEY not in service.log()


def test_without_a_key_the_service_says_so_and_does_not_start(tmp_path):
    environment = {"HOME": str(tmp_path), "MASTWATCH_JUDGE__ENABLED": "true", "MASTWATCH_GRPC_PORT": "0"}
    command = [*MASTWATCH, "serve", "--port", "0"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 2
    assert "ANTHROPIC_API_KEY" in done.stderr
