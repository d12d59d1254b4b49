"""Questions in files, through the `eval` command and the planted runs."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from evaluation.planted_runs import HALVES, read_half
from mastwatch.taxonomy import MODES
from tests.support.model_server import answer_text, entry
from tests.support.service import MASTWATCH


@pytest.mark.parametrize("half", HALVES)
def test_each_mode_is_planted_three_times_in_each_half_with_a_twin_that_differs(half):
    runs = list(read_half(half))
    assert Counter(run.mode for run in runs if run.faulty) == dict.fromkeys(MODES, 3)
    assert len({tuple((e.agent, e.text, e.args, e.result) for e in run.events) for run in runs}) == len(runs) == 84


def test_questions_give_no_label_away_and_their_answers_are_replayed_for_nothing(tmp_path):
    folder = tmp_path / "questions"
    config = tmp_path / "mastwatch.toml"
    config.write_text(f'data_dir = "{tmp_path}"\n[judge]\nbackend = "files"\nfolder = "{folder}"\ndaily_dollars = 0\n')
    subprocess.run([sys.executable, "-m", "evaluation", "tuning", tmp_path], check=True)

    def evaluate():
        flags = ["--labels", tmp_path / "labels.jsonl", "--judge", "--config", config, "--format", "json"]
        done = subprocess.run([*MASTWATCH, "eval", tmp_path / "runs.jsonl", *flags], capture_output=True, check=False)
        return json.loads(done.stdout)

    assert evaluate()["unjudged_runs"] == {"unanswered": 84}
    questions = {path: path.read_text() for path in folder.glob("*.question.txt")}
    everything = "".join(f"{path.name}{text}" for path, text in questions.items())
    assert not [run for run in read_half("tuning") if run.name in everything or f"{run.mode} {run.title}" in everything]

    planted = "poetry add ukpostcodes"
    for number, (path, text) in enumerate(questions.items()):
        answer = answer_text(entry("1.1", "yes", planted)) if planted in text else answer_text()
        encoding = ("utf-8", "utf-8-sig", "utf-16")[number % 3]
        path.with_name(path.name.replace("question.txt", "answer.json")).write_text(answer, encoding=encoding)
    report = evaluate()
    (total,) = (score for score in report["scores"] if (score["source"], score["mode"]) == ("judge", "all"))
    assert (total["true_positives"], total["false_negatives"], total["false_positives"]) == (1, 41, 0)
    assert (report["unjudged_runs"], report["dollars"]) == ({}, 0)
