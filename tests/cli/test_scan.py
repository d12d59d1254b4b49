"""`mastwatch scan`, as a person and a script use it."""

import contextlib
import gzip
import json
import os
import pty
import re
import subprocess

import pytest
from typer.testing import CliRunner

from mastwatch.cli import build_app
from tests.support.otlp import as_json, tool_span, traces
from tests.support.service import MASTWATCH
from tests.support.traffic import Script, request

HOSTILE = "\x1b[2J\x1b]0;owned\x07\x9b31m\u202e\r\n[/bold][link=http://localhost]\ud800"


def stuck(run="ticket-42", times=12, **fields):
    call = {"run": run, "kind": "tool", "agent": "clerk", "tool": "get_order", "args": {"id": "A-1009"}}
    return [call | {"result": "403: not allowed", "error": True} | fields] * times


def busy(run="ticket-43"):
    words = Script(run).words
    return [{"run": run, "kind": "tool", "tool": "search", "args": words(3), "result": words(30)} for _ in range(12)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def findings(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def pages(result):
    return [finding["run"] for finding in findings(result) if finding["severity"] == "page"]


@pytest.fixture
def scan(tmp_path):
    def scan(content, *flags):
        (tmp_path / "runs").write_bytes(content if isinstance(content, bytes) else lines(content))
        return CliRunner().invoke(build_app("scan"), ["scan", str(tmp_path / "runs"), *flags], catch_exceptions=False)

    return scan


def test_json_is_one_finding_a_line_and_interleaved_runs_stay_apart(scan):
    result = scan([record for pair in zip(stuck(), busy(), strict=True) for record in pair], "--format", "json")
    assert (result.exit_code, result.stderr) == (0, "")
    warning, page = findings(result)
    assert (warning["severity"], page["severity"]) == ("warning", "page")
    assert (page["run"], page["mode"], page["agents"]) == ("ticket-42", "1.3", ["clerk"])
    assert warning["event"] < page["event"] < 12
    assert all(page[key] for key in ("id", "detector", "summary", "evidence", "fix"))


def test_a_clean_scan_prints_its_totals_or_no_json(scan):
    assert scan(busy()).stdout == "1 run, 12 events: 0 pages, 0 warnings, 0 notes.\n"
    assert scan(busy(), "--format", "json").stdout == ""


def test_the_table_puts_paged_runs_first_and_each_fix_once(scan):
    output = scan(stuck("warned", times=5) + stuck("one") + stuck("two") + busy()).stdout
    rows = re.findall(r"^(page|warning) +(\S+) .*get_order.* Fix 1\. *$", output, re.MULTILINE)
    assert rows == [("page", "one"), ("warning", "one"), ("page", "two"), ("warning", "two"), ("warning", "warned")]
    assert output.count("1.3 Step repetition") == 1
    assert output.endswith("4 runs, 41 events: 2 pages, 3 warnings, 0 notes.\n")


def test_steps_without_content_are_not_passed_off_as_healthy(scan):
    misspelt = [{"kind": "tool", "tool": "get_order", "arguments": {"id": 1}, "output": "403"}] * 12
    assert "12 steps came without text, arguments or result" in scan(misspelt).stdout


def stuck_chat():
    for number in range(12):
        call = {"type": "tool_use", "id": f"t{number}", "name": "get_order", "input": {"id": "A-1009"}}
        yield {"role": "assistant", "content": [call]}
        yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": f"t{number}", "content": "403"}]}


def stuck_spans():
    return traces(*(tool_span(args={"id": 1}, result="403", conversation="ticket-42") for _ in range(12)))


FORMATS = {
    "events": lambda: lines(stuck()),
    "gzip": lambda: gzip.compress(lines(stuck())),
    "messages": lambda: lines([{"id": "ticket-42", "messages": list(stuck_chat())}]),
    "OTLP protobuf": lambda: stuck_spans().SerializeToString(),
    "OTLP JSON": lambda: lines([as_json(stuck_spans())]),
    "hook spans": lambda: request(Script("ticket-42").stuck()),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_loop_pages_once_in_every_format(scan, name):
    assert pages(scan(FORMATS[name](), "--format", "json")) == ["ticket-42"]


@pytest.mark.parametrize("name", ["gzip", "OTLP protobuf"])
def test_standard_input_is_read(name):
    command = [*MASTWATCH, "scan", "-", "--format", "json"]
    assert pages(subprocess.run(command, input=FORMATS[name](), capture_output=True, check=True)) == ["ticket-42"]


def test_an_output_that_lacks_a_character_gets_its_escape():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    content = lines(stuck(agent="employé"))
    shown = subprocess.run([*MASTWATCH, "scan", "-"], input=content, capture_output=True, check=True, env=environment)
    assert b"employ\\xe9" in shown.stdout


def test_resent_spans_are_not_a_loop(scan):
    assert scan(request(Script("ticket-42").stuck(1)) * 12).stdout.startswith("1 run, 1 event: 0 pages, 0 warnings")


@pytest.mark.parametrize(
    ("times", "codes"), [(1, [0, 0, 0]), (5, [1, 1, 0]), (12, [1, 1, 1])], ids=["clean", "warning", "page"]
)
def test_fail_on_sets_the_exit_code(scan, times, codes):
    assert [scan(stuck(times=times), "--fail-on", level).exit_code for level in ("info", "warning", "page")] == codes
    assert scan(stuck(times=times)).exit_code == 0


def test_broken_lines_go_to_standard_error_up_to_a_limit(scan):
    result = scan(lines(stuck(times=2)) + b"oops\n" * 60 + lines(stuck()), "--format", "json")
    assert (result.exit_code, pages(result)) == (0, ["ticket-42"])
    problems = result.stderr.splitlines()
    assert problems[0].endswith("runs:3: not JSON (Expecting value)")
    assert problems[50:] == ["mastwatch: and 10 more problems"]


@pytest.mark.parametrize("content", [b"", b"time,agent\n1,clerk\n", b"\x89PNG\r\n\x1a\n\0\0"])
def test_a_file_with_no_events_does_not_pass_as_clean(scan, content):
    result = scan(content, "--fail-on", "page")
    assert (result.exit_code, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert ("not in a known format, which are: mastwatch events, OTLP" if content else "found no agent events") in line


def test_input_that_could_not_be_read_fails_the_gate(scan):
    content = lines(busy()) + b'{"kind": "to'
    assert (scan(content).exit_code, scan(content, "--fail-on", "page").exit_code) == (0, 2)


def test_a_missing_file_stops_the_scan_before_it_starts(scan):
    result = scan(stuck(), "nowhere.jsonl")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "nowhere.jsonl: no such file" in result.stderr


def loop_with_a_fresh_secret_in_each_call():
    def call(tool, number, result):
        args = {"access_token": f"c0ffee{number:06}", "id": "A-1009"}
        return {"run": "ticket-42", "kind": "tool", "tool": tool, "args": args, "result": result}

    opening = [call("get_user", 98, "Ada, since May"), call("list_orders", 99, "one open order")]
    return opening + [call("get_order", number, "on hold") for number in range(12)]


def test_a_fresh_secret_in_each_call_does_not_hide_a_loop(scan):
    result = scan(loop_with_a_fresh_secret_in_each_call(), "--format", "json")
    assert pages(result) == ["ticket-42"]
    assert "called get_order 6 times" in result.stdout
    assert "[redacted:" in result.stdout


def test_the_config_applies_and_secrets_are_redacted(scan, tmp_path):
    (tmp_path / "config.toml").write_text('[privacy]\nredact = ["A-[0-9]+"]\n')
    records = stuck(result="no access to A-1009 with password=hunter2hunter2")
    output = scan(records, "--format", "json", "--config", str(tmp_path / "config.toml")).stdout
    assert "no access to [redacted:" in output
    assert not re.search("A-1009|hunter2", output)


@pytest.mark.parametrize("output", ["table", "json"])
def test_agents_text_cannot_drive_the_terminal(scan, output):
    records = stuck(HOSTILE, agent=HOSTILE, tool=HOSTILE, result=HOSTILE)
    result = scan([*records, {"kind": HOSTILE}, {"kind": "tool", "time": HOSTILE}], "--format", output)
    assert "[/bold][link=http://localhost]" in result.stdout
    assert len(result.stderr.splitlines()) == 2
    assert all(line.isprintable() for line in (result.stdout + result.stderr).split("\n"))
    if output == "json":
        assert len(pages(result)) == 1


def test_a_terminal_gets_a_progress_bar_and_a_table_that_fits(tmp_path):
    (tmp_path / "runs").write_bytes(lines(stuck("ticket-" + "4" * 100)) + b"\n" * 1_000_000)
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen([*MASTWATCH, "scan", tmp_path], stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as stream:
            while more := stream.read(4096):
                shown += more
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode())
    assert process.returncode == 0
    assert "Scanning" in text
    assert "1 page" in text
    assert max(map(len, text.splitlines())) <= 80
