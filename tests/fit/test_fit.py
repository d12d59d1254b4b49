"""`make fit`, on a small folder of made-up runs."""

import gzip
import json
import math
import subprocess
import sys

import pytest

from mastwatch.detectors.loop.model import compile_trees
from mastwatch.progress.features import INPUT_NAMES
from tests.detectors.script import Script
from tests.support.programs import ROOT


def _run(number):
    script, stuck = Script(number), number % 4 == 0

    def sentence():
        return f"The {script.prose(5)} is here."

    events = [{"kind": "message", "agent": "user", "role": "user", "text": f"{sentence()} {sentence()}"}]
    for step in range(14):
        call = {"kind": "tool", "agent": "clerk", "tool": "read", "args": {"page": script.prose(2)}}
        call |= {"result": script.prose(20), "error": step == 3}
        events += [{"kind": "message", "agent": "clerk", "text": f"{sentence()} {sentence()}"}, call]
    outcome = "limit" if stuck else "success"
    return {
        "id": f"r{number}",
        "source": f"source{number % 3}",
        "outcome": outcome,
        "events": events + [call] * 8 * stuck,
    }


def fit(*arguments):
    return subprocess.run([sys.executable, "-m", "fit", *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    runs = [_run(number) for number in range(36)]
    with gzip.open(tmp_path / "runs.jsonl.gz", "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(run) + "\n" for run in runs)
    verdicts = ({"id": run["id"], "verdict": "loop", "onset": 29, "rounds": 8} for run in runs[::4])
    (tmp_path / "loops.jsonl").write_text("".join(json.dumps(row) + "\n" for row in verdicts), encoding="utf-8")
    return tmp_path


def test_it_writes_a_model_and_tests_on_each_source_left_out(folder):
    done = fit(folder, "--generated", "120", "--output", folder / "model.json", "--leave-out")
    assert done.returncode == 0, done.stderr
    model = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    assert model["inputs"] == list(INPUT_NAMES)
    assert math.isfinite(compile_trees(model["trees"])([0] * len(INPUT_NAMES)))
    assert all(f"Without source{number}" in done.stdout for number in range(3))
    left_out = done.stdout.partition("Each source left out")[2]
    assert "runaways: 9 paged" in left_out
    assert "successes: 0 paged" in left_out


def test_a_folder_without_runs_is_named(tmp_path):
    done = fit(tmp_path)
    assert (done.returncode, "loops.jsonl" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
