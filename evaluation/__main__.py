"""Write one half of the planted runs as the files that `mastwatch eval` reads: `python -m evaluation HALF FOLDER`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import msgspec

from evaluation.planted_runs import HALVES, read_half


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=HALVES)
    parser.add_argument("folder", type=Path, help="where to write runs.jsonl and labels.jsonl")
    arguments = parser.parse_args()

    runs = list(read_half(arguments.half))
    # A planted fault may fit a second mode as well, so a faulty run is labelled for its own mode only.
    labels = [{"run": run.name, "modes": {run.mode: True} if run.faulty else []} for run in runs]
    events = [event for run in runs for event in run.events]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (arguments.folder / "runs.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
    (arguments.folder / "labels.jsonl").write_text("".join(f"{json.dumps(label)}\n" for label in labels))


main()
