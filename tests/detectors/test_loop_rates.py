"""How the fitted model does on whole sets of runs. A refit may change a borderline case, so no single case is pinned.

The scenarios are in the fit, and so are the scripted cases with other seeds. These tests guard against regressions,
and `docs/reference/accuracy.md` has the accuracy on unseen runs.
"""

import json
from pathlib import Path

import pytest

from fit.runs import as_event
from tests.detectors import busy_calls, busy_talk, stuck_calls, stuck_talk
from tests.detectors.script import Script, pages, play

FOLDERS = sorted(Path(__file__).parent.glob("scenarios*"))
SCENARIOS = {
    folder / f"{name}.jsonl": case
    for folder in FOLDERS
    for name, case in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items()
}
MODES = {"repetition": {"1.3"}, "history_loss": {"1.4", "2.1"}, "reset": {"1.4", "2.1"}}
FORMS = ["plain", "live", "untimed", "fingerprints"]


def played(modules, form):
    for case in (case for module in modules for case in module.CASES if form in case.forms):
        for seed in range(2):
            script = Script(seed)
            case.write(script)
            yield case, script, script.play(form)


def assert_share(wrong, total, most):
    assert len(wrong) <= most * total, f"{len(wrong)} of {total}: {sorted(set(wrong))}"


@pytest.mark.parametrize("form", FORMS)
def test_most_stuck_runs_page_once_and_in_time(form):
    runs = [
        (case.name, script.deadline, pages(found)) for case, script, found in played([stuck_calls, stuck_talk], form)
    ]
    assert_share([name for name, _, paged in runs if not paged], len(runs), most=0.18)
    assert_share([name for name, due, paged in runs if not paged or paged[0][0] > due], len(runs), most=0.28)
    assert_share([name for name, _, paged in runs if len(paged) > 1], len(runs), most=0.02)
    assert {page.mode for _, _, paged in runs for _, page in paged} == {"1.3", "1.5"}


@pytest.mark.parametrize("form", FORMS)
def test_few_healthy_runs_page_or_warn(form):
    runs = [(case, {each.severity for _, each in found}) for case, _, found in played([busy_calls, busy_talk], form)]
    assert_share([case.name for case, raised in runs if "page" in raised], len(runs), most=0.04)
    assert_share([case.name for case, raised in runs if case.quiet and "warning" in raised], len(runs), most=0.08)


def test_every_scenario_has_an_expectation():
    assert {path for folder in FOLDERS for path in folder.glob("*.jsonl")} == set(SCENARIOS)


def is_as_expected(case, found):
    paged = [index for index, _ in pages(found)]
    if case["expect"] == "quiet":
        return all(finding.severity == "info" for _, finding in found)
    if case["expect"] == "no_page":
        return not paged
    raised = paged if case["expect"] == "loop" else [i for i, each in found if each.mode in MODES[case["expect"]]]
    return any(case["not_before"] <= index <= case["by_event"] for index in raised)


@pytest.mark.parametrize(("form", "least"), [("plain", 57), ("fingerprints", 52)])
def test_the_scenarios_from_bug_reports(form, least):
    wrong = []
    for path, case in SCENARIOS.items():
        found = play((as_event(json.loads(line)) for line in path.read_text(encoding="utf-8").splitlines()), form)
        assert case["expect"] == "loop" or not pages(found), path.stem
        wrong += [] if is_as_expected(case, found) else [path.stem]
    assert len(SCENARIOS) - len(wrong) >= least, wrong
