"""Each command as a user meets it: the CPU of a new process, as a ratio to the least that a process could do.

For a command that does little, the baseline is starting Python. For the scan of a large file, it is parsing each of the
file's lines with the standard library.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.load import Traffic
from tests.support.sink import running_sink

MASTWATCH = [sys.executable, "-m", "mastwatch"]
ROUNDS = 5
STEPS_PER_SESSION = 200
PARSE_LINES = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def write_sessions(path, megabytes):
    """Write Claude Code's logs of healthy sessions. As in real ones, a result is written twice on its line."""
    traffic, step = Traffic(), 0
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            step += 1
            command, output = traffic.text(100), traffic.text(2_000)
            call = {"type": "tool_use", "id": f"toolu_{step}", "name": "Bash", "input": {"command": command}}
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
            counts = {"input_tokens": 3, "cache_read_input_tokens": 40_000, "output_tokens": 90}
            reply = {"id": f"msg_{step}", "model": "claude-sonnet-4-6", "usage": counts}
            lines = [
                {"type": "assistant", "message": reply | {"content": [{"type": "text", "text": traffic.text(200)}]}},
                {"type": "assistant", "message": reply | {"content": [call]}},
                {"type": "progress", "data": {"type": "bash_progress", "output": output[:500]}},
                {"type": "user", "message": {"content": [result]}, "toolUseResult": {"stdout": output}},
            ]
            for number, line in enumerate(lines):
                place = {"sessionId": f"session-{step // STEPS_PER_SESSION}", "uuid": f"{step}-{number}"}
                details = {"cwd": "/srv/shop", "version": "2.1.0", "timestamp": 1_790_000_000 + 4 * step + number}
                print(json.dumps(place | details | line), file=file)


def cost(command):
    """Return the CPU seconds and the peak megabytes of one run of the command."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def compare(name, command, baseline, rounds=ROUNDS):
    seconds, megabytes = min(cost(command) for _ in range(rounds))
    least, _ = min(cost(baseline) for _ in range(rounds))
    print(f"{name:<24} {seconds / least:5.1f}x ({seconds:.2f} and {least:.2f} s), {megabytes:,.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500, help="the size of the large file")
    megabytes = parser.parse_args().megabytes
    start_python = [sys.executable, "-c", "pass"]
    with tempfile.TemporaryDirectory() as folder, running_sink() as sink:
        small, large = Path(folder, "small.jsonl"), Path(folder, "large.jsonl")
        write_sessions(small, 0.1)
        compare("--help", [*MASTWATCH, "--help"], start_python)
        compare("run -- true", [*MASTWATCH, "run", "--endpoint", "none", "--", "true"], start_python)
        compare("run -- true, reporting", [*MASTWATCH, "run", "--endpoint", sink.url, "--", "true"], start_python)
        for arguments in ("", "guard=True"):
            program = f"import mastwatch; mastwatch.watch({sink.url!r}, {arguments})"
            compare(f"watch({arguments})", [sys.executable, "-c", program], start_python)
        compare("scan of 100 KB", [*MASTWATCH, "scan", small], start_python)
        write_sessions(large, megabytes)
        parse_lines = [sys.executable, "-c", PARSE_LINES, large]
        compare(f"scan of {megabytes} MB", [*MASTWATCH, "scan", large], parse_lines, rounds=1)


if __name__ == "__main__":
    main()
