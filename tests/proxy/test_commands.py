"""`mastwatch run` and `mastwatch proxy`, as a user starts them."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
import trustme
from typer.testing import CliRunner

from mastwatch.cli import build_app, run
from mastwatch.proxy.programs import arrange, hidden_by_run
from mastwatch.proxy.upstreams import Upstreams
from tests.support.agents import KEY, ReactingModel, clean_environment, run_command, run_watched, stuck_on
from tests.support.programs import eventually, free_port
from tests.support.service import MASTWATCH, receiver, serve

AGENT = """
import json, os, sys, urllib.error, urllib.request
messages = [{"role": "user", "content": "Find my order."}]
while True:
    body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
    try:
        reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    except urllib.error.HTTPError:
        if sys.argv[1:] == ["stubborn"]:
            continue
        break
    messages.append(reply["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    messages.append({"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"], "content": "403"})
"""
COUNTS_SIGNALS = """
import signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda number, _: got.append(number))
print("ready", sys.stdin.isatty(), sys.stdout.isatty(), flush=True)
while signal.SIGHUP not in got:
    time.sleep(0.01)
sys.exit(10 + got.count(signal.SIGINT))
"""


@pytest.fixture
def model():
    with ReactingModel(stuck_on("get_order", order_id="A-1009")) as scripted:
        yield scripted


@contextmanager
def started(command, model, home, **options):
    with subprocess.Popen(command, env=clean_environment(home, model), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_with_no_service_or_guard_it_prints_findings_and_a_summary(model, tmp_path):
    done = run_watched(model, tmp_path, [sys.executable, "-c", AGENT + "print('out'); sys.exit(7)"])
    *findings, summary = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (7, "out\n")
    assert [line for line in findings if line.startswith("mastwatch: page: ") and "get_order" in line]
    assert summary == "mastwatch: 1 run, 41 model calls, 40 tool calls, 4,920 tokens, $0.02"


def test_a_command_that_keeps_trying_is_ended(model, tmp_path):
    done = run_watched(model, tmp_path, [sys.executable, "-c", AGENT, "stubborn"], "--guard", "stop")
    assert (done.returncode, done.stderr.count("the guard stopped run")) == (1, 1)
    assert "kept trying" in done.stderr


def test_a_budget_stops_the_run_and_the_exit_code_is_not_zero(model, tmp_path):
    done = run_watched(model, tmp_path, [sys.executable, "-c", AGENT], "--guard", "nudge", "--budget", "0.0005")
    assert (done.returncode, len(model.requests)) == (1, 2)


def stop_ignoring_signals():
    """A test run ignores SIGINT as a background job, and SIGHUP under `nohup`. The command would inherit that."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def test_the_command_has_the_terminal_and_gets_ctrl_c_once(model, tmp_path):
    keyboard, terminal = pty.openpty()
    command = [*run_command(model), sys.executable, "-c", COUNTS_SIGNALS]
    # A session's leader gets a controlling terminal by opening one.
    takes_terminal = ["sh", "-c", f'exec "$@" <>{os.ttyname(terminal)} >&0 2>&0', "sh"]
    with (
        open(keyboard, "r+b", buffering=0) as screen,
        started([*takes_terminal, *command], model, tmp_path, preexec_fn=stop_ignoring_signals) as process,
    ):
        assert screen.readline().split() == [b"ready", b"True", b"True"]
        screen.write(b"\x03")
        assert screen.read(2) == b"^C"
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 11
    os.close(terminal)


def test_a_signal_is_passed_on_and_so_is_a_death_by_it(model, tmp_path):
    command = [*run_command(model), "sh", "-c", "echo ready; exec sleep 60"]
    options = {"preexec_fn": stop_ignoring_signals}
    with started(command, model, tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT
        assert b"saw no model calls" in process.stderr.read()


def test_a_command_that_is_not_there_exits_as_in_a_shell(model, tmp_path):
    done = run_watched(model, tmp_path, ["no-such-agent", "--guard"])
    assert (done.returncode, done.stderr) == (127, "mastwatch: cannot run no-such-agent: No such file or directory\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --endpoint none --budget 5 true", "--budget needs --guard"),
        ("run --endpoint none --guard stop --budget 0 true", "above 0"),
        ("run --endpoint none --upstream https://user:secret@a.test true", "NAME=URL"),
        ("run --endpoint none --upstream openai=a.test true", "must be an http:// or https:// URL"),
        ("proxy --host 0.0.0.0", "set MASTWATCH_PROXY_TOKEN"),
        ("proxy --tls-cert missing.pem", "cannot load --tls-cert"),
    ],
)
def test_a_bad_option_is_refused_before_anything_starts(arguments, message):
    result = CliRunner().invoke(build_app(arguments.split()[0]), arguments.split())
    assert result.exit_code == 2
    assert message in result.output
    assert "secret" not in result.output


def test_only_a_mastwatch_service_is_reported_to_unasked(sink):
    assert run._is_service(sink.url, None)
    with receiver() as collector:
        assert not run._is_service(collector.url, None)
        collector.status = 401
        assert not run._is_service(collector.url, None)


def test_a_service_on_this_machine_that_refuses_the_token_is_pointed_out(model, tmp_path):
    script = (
        "import sys; from mastwatch.cli import run; run.DEFAULT_ENDPOINT = sys.argv.pop(1); import mastwatch.__main__"
    )
    with serve(tmp_path, env={"MASTWATCH_INGEST_TOKEN": "the-token-of-the-service"}) as service:
        command = [
            sys.executable,
            "-c",
            script,
            service.url,
            "run",
            *model.upstream_flags(),
            sys.executable,
            "-c",
            AGENT,
        ]
        done = subprocess.run(
            command, env=clean_environment(tmp_path, model), capture_output=True, text=True, timeout=120
        )
    assert (done.returncode, len(model.requests)) == (0, 41)
    assert "the service answered 401" in done.stderr


def test_other_base_url_variables_and_http_proxies_keep_working(tmp_path):
    given = {"OPENAI_API_BASE": "http://b.test/v1", "HOME": str(tmp_path)}
    given |= {"http_proxy": "http://corp.test:3128", "no_proxy": ".corp.test"}
    upstreams = Upstreams.configured([], given)
    environment = arrange(["agent"], given, upstreams, 4400).environment
    assert environment["OPENAI_API_BASE"] == "http://127.0.0.1:4400/openai_api_base/v1"
    assert [upstreams[name].origin for name in ("openai_api_base", "openai")] == [
        "http://b.test",
        "https://api.openai.com",
    ]
    assert environment["no_proxy"] == environment["NO_PROXY"] == ".corp.test,127.0.0.1"


@pytest.mark.parametrize(("key", "name"), [("", "codex"), (KEY, "openai")])
def test_codex_that_is_signed_in_to_chatgpt_keeps_that_server(tmp_path, key, name):
    (tmp_path / "auth.json").write_text(json.dumps({"tokens": {"access_token": "made-up"}}))
    upstreams = Upstreams.configured([], {})
    launch = arrange(["codex", "exec", "Go"], {"CODEX_HOME": str(tmp_path), "CODEX_API_KEY": key}, upstreams, 4400)
    assert f'model_providers.mastwatch.base_url="http://127.0.0.1:4400{upstreams[name].local_path}"' in launch.arguments
    assert upstreams[name].origin == ("https://api.openai.com" if key else "https://chatgpt.com")


def test_a_base_url_that_only_a_dotenv_file_sets_is_pointed_out(tmp_path):
    (tmp_path / ".env").write_text('# OPENAI_BASE_URL=http://a.test\r\nexport ANTHROPIC_BASE_URL="http://b.test"\r\n')
    assert hidden_by_run(tmp_path, {}, Upstreams.configured([], {})) == ["ANTHROPIC_BASE_URL"]
    assert hidden_by_run(tmp_path, {}, Upstreams.configured(["anthropic=http://b.test"], {})) == []


def test_a_config_file_sets_the_guards_rules_and_prices(model, tmp_path):
    config = tmp_path / "mastwatch.toml"
    config.write_text(
        '[[detection.overrides]]\ntool = "get_order"\nshadow = true\n'
        '[[detection.prices]]\nmodel = "gpt-4o"\ninput = 0\noutput = 1000\n'
    )
    done = run_watched(model, tmp_path, [sys.executable, "-c", AGENT], "--guard", "stop", "--config", str(config))
    assert (done.returncode, done.stderr.split()[-1]) == (0, "$0.82")


def test_a_shared_proxy_with_tls_and_a_token_alerts_through_the_service(model, tmp_path):
    port, token, authority = free_port(), "a-token-for-this-test", trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "proxy.pem")

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with serve(tmp_path) as service:
        flags = ["--port", str(port), "--endpoint", service.url, "--service", "shared", *model.upstream_flags()]
        command = ["env", f"MASTWATCH_PROXY_TOKEN={token}", *MASTWATCH, "proxy", *flags, "--tls-cert", "proxy.pem"]
        with started(command, model, tmp_path, cwd=tmp_path, stderr=subprocess.PIPE) as process:
            eventually(is_up, 60)
            # A second proxy is its client, which shows that an HTTPS upstream works too.
            upstream = "--upstream", f"openai=https://127.0.0.1:{port}/{token}/openai/v1"
            trusting = {"SSL_CERT_FILE": str(tmp_path / "authority.pem")}
            assert run_watched(model, tmp_path, [sys.executable, "-c", AGENT], *upstream, **trusting).returncode == 0
            (alert,) = eventually(service.pages)
            process.terminate()
            assert process.wait(60) == 0
            assert token.encode() not in process.stderr.read()
        (ended,) = eventually(lambda: service.runs(state="ended"))
    assert (alert["service"], ended["tool_calls"], ended["input_tokens"]) == ("shared", 40, 4100)
