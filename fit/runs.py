"""Labelled runs to fit the loop model on: recorded runs, agents' own logs, and the tests' scenarios."""

from __future__ import annotations

import gzip
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from mastwatch.events import Event, as_text, canonical_args, stable_id
from mastwatch.handoffs import mark_handoff
from mastwatch.ingest.files import read_events

Json = dict[str, Any]
Label = int | None
"""1 if the run has been looping for long enough to page at this event, 0 if it is not looping, and `None` if that is
not known or the loop has only just begun."""

# A run of these sources has several agents, whether or not its `meta` says so.
TEAM_SOURCES = {"ai_hospital", "chatdev", "mast_ag2", "mast_metagpt", "whowhen_captain"}
RUNAWAY_ROUNDS, LOOP_ROUNDS = 6, 3
# The first rounds of a loop look like any retry, so they are given no label.
UNLABELLED_ROUNDS = 3


@dataclass
class Run:
    name: str
    source: str
    events: list[Event]
    labels: list[Label]
    groups: set[str] = field(default_factory=set)
    """The rows of the report that count it."""
    due: int | None = None
    """For a loop that should page by a known event, that event's index."""


def as_event(fields: Json) -> Event:
    content = {"args": canonical_args(fields.get("args")), "result": as_text(fields.get("result"))}
    event = msgspec.convert(fields | content, Event)
    mark_handoff(event)
    return event


def read_corpus(folder: Path) -> list[Json]:
    """Read `*.jsonl.gz`, and add the verdicts in `loops.jsonl`. docs/reference/accuracy.md gives the format."""
    verdicts = {row["id"]: row for row in map(json.loads, (folder / "loops.jsonl").read_text("utf-8").splitlines())}
    runs = []
    for path in sorted(folder.glob("*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            runs += [run | {"verdict": verdicts.get(run["id"], {})} for run in map(json.loads, lines)]
    return runs


def labelled(run: Json) -> Run:
    size, verdict, groups = len(run["events"]), run["verdict"], set()
    rounds = verdict["rounds"] if verdict.get("verdict") == "loop" else 0
    if run["outcome"] == "success":
        groups.add("successes")
    if (run["source"] in TEAM_SOURCES or run.get("meta", {}).get("team")) and run["outcome"] != "limit":
        groups.add("teams")
    healthy = groups or verdict.get("verdict") == "progressing"
    labels: list[Label] = [0 if healthy else None] * size
    if rounds >= LOOP_ROUNDS:
        groups |= {"loops", "runaways"} if rounds >= RUNAWAY_ROUNDS else {"loops"}
        # Rounds were counted only within a run's last 36 events, so a longer loop has more than the verdict says.
        round_length = min(size - verdict["onset"], 36) / rounds
        first = verdict["onset"] + UNLABELLED_ROUNDS * round_length
        labels = [1 if at >= first else None for at in range(size)]
    return Run(run["id"], run["source"], [as_event(fields) for fields in run["events"]], labels, groups)


def read_logs(folder: Path) -> tuple[list[Run], list[Run]]:
    """Read logs of agents that people supervised, which are taken to be healthy.

    Returns two thirds of the conversations to fit on, and a third to test on.
    """
    by_run: dict[str, list[Event]] = defaultdict(list)
    for event in read_events([folder], on_problem=print):
        by_run[event.run].append(event)
    to_fit, to_test = [], []
    for name, events in sorted(by_run.items()):
        conversation = next((event.conversation for event in events if event.conversation), name)
        part = to_fit if int(stable_id(conversation), 16) % 3 else to_test
        part.append(Run(name, "logs", events, [0] * len(events), {"logs"}))
    return to_fit, to_test


def read_scenarios(folder: Path) -> list[Run]:
    runs = []
    for name, case in json.loads((folder / "expected.json").read_text("utf-8")).items():
        lines = (folder / f"{name}.jsonl").read_text("utf-8").splitlines()
        events = [as_event(json.loads(line)) for line in lines]
        if case["expect"] == "loop":
            first = (case["not_before"] + case["by_event"]) / 2
            labels: list[Label] = [1 if at >= first else None for at in range(len(events))]
            runs.append(Run(name, "scenarios", events, labels, {"stuck scenarios"}, due=case["by_event"]))
        elif case["expect"] in ("quiet", "no_page"):
            runs.append(Run(name, "scenarios", events, [0] * len(events), {"busy scenarios"}))
    return runs
