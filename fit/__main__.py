"""Fit the loop model on labelled and generated runs, and report how well it does on runs that it was not fitted on."""

from __future__ import annotations

import argparse
import gc
import json
from collections import Counter
from pathlib import Path

from fit import report
from fit.generate import generated
from fit.model import MeasuredRun, Model, measure
from fit.runs import labelled, read_corpus, read_logs, read_scenarios
from fit.scripted import scripted

ROOT = Path(__file__).parents[1]
MODEL = ROOT / "mastwatch" / "detectors" / "loop" / "model.json"
SCENARIOS = sorted((ROOT / "tests" / "detectors").glob("scenarios*"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="make fit RUNS=", description=__doc__)
    parser.add_argument("folder", type=Path, help="*.jsonl.gz and loops.jsonl: see docs/reference/accuracy.md")
    parser.add_argument("--logs", type=Path, help="a folder of logs of healthy runs, in any format that `scan` reads")
    parser.add_argument("--generated", type=int, default=20_000, help="how many runs to generate")
    parser.add_argument("--output", type=Path, default=MODEL)
    parser.add_argument("--leave-out", action="store_true", help="also fit without each source, and test on it")
    args = parser.parse_args()
    # Millions of objects live to the end and none is garbage, so collecting would only cost time.
    gc.disable()
    try:
        corpus = read_corpus(args.folder)
        logs, held_out_logs = read_logs(args.logs) if args.logs else ([], [])
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read the runs in {args.folder}: {type(error).__name__}: {error}")

    recorded = [measure(run) for run in map(labelled, corpus) if run.groups or 0 in run.labels]
    scenarios = [measure(run) for folder in SCENARIOS for run in read_scenarios(folder)]
    scripts = list(map(measure, scripted()))
    fitted = [*recorded, *map(measure, logs), *scenarios, *map(measure, generated(corpus, args.generated, 0)), *scripts]
    model = Model(fitted)
    args.output.write_text(json.dumps(model.as_json(), separators=(",", ":")) + "\n", encoding="utf-8")
    print(f"Wrote {args.output}")

    report.show("Fitted on", report.counted(model, recorded + scenarios + scripts))
    unseen = [*map(measure, held_out_logs), *map(measure, generated(corpus, args.generated // 10, seed=1))]
    report.show("Not in the fit", report.counted(model, unseen))
    if args.leave_out:
        _leave_out_each_source(fitted, recorded + scenarios)


def _leave_out_each_source(fitted: list[MeasuredRun], tested: list[MeasuredRun]) -> None:
    """A generated run has the source of the recorded run that it opens with, and is left out along with that."""
    total = Counter[str]()
    for source in sorted({each.run.source for each in tested}):
        model = Model([each for each in fitted if each.run.source != source])
        counts = report.counted(model, [each for each in tested if each.run.source == source])
        report.show(f"Without {source}", counts)
        total += counts
    report.show("Each source left out", total)


main()
