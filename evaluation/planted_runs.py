"""Read the runs with planted faults. README.md in this folder describes their format."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mastwatch.events import Event, stable_id

FOLDER = Path(__file__).with_name("planted")
HALVES = ("tuning", "held-out")

_CALL = re.compile(r"(?P<agent>\w+) calls (?P<tool>\w+)\((?P<args>.*?)\) (?P<outcome>->|fails) (?P<result>.*)")
_ROLE = re.compile(r"role of (?P<agent>\w+): (?P<text>.*)")
_MESSAGE = re.compile(r"(?P<agent>\w+)(?: to (?P<to>\w+))?: (?P<text>.*)")


@dataclass(frozen=True)
class PlantedRun:
    title: str
    mode: str
    """The mode that is planted in this run or, if it is clean, in its twin."""
    faulty: bool
    events: list[Event]

    @property
    def name(self) -> str:
        return self.events[0].run


def read_half(half: str) -> Iterator[PlantedRun]:
    """Yield both twins of each pair in the `tuning` half or the `held-out` half."""
    for pair in (FOLDER / f"{half}.txt").read_text(encoding="utf-8").split("## ")[1:]:
        heading, *lines = pair.strip().splitlines()
        mode, title = heading.split(" ", 1)
        for faulty, other_twins_mark in ((True, "- "), (False, "+ ")):
            name = stable_id(heading, str(faulty))
            own = [line.lstrip("+- ") for line in lines if not line.startswith(other_twins_mark)]
            yield PlantedRun(title, mode, faulty, [_event(name, line) for line in own])


def _event(run: str, line: str) -> Event:
    if call := _CALL.fullmatch(line):
        agent, tool, args, outcome, result = call.groups()
        return Event(kind="tool", run=run, agent=agent, tool=tool, args=args, result=result, error=outcome == "fails")
    if role := _ROLE.fullmatch(line):
        return Event(kind="instructions", run=run, agent=role["agent"], text=role["text"])
    if message := _MESSAGE.fullmatch(line):
        agent, to, text = message.groups()
        return Event(
            kind="message", run=run, agent=agent, to=to, text=text, role="user" if agent == "user" else "assistant"
        )
    raise ValueError(f"cannot read this line of a planted run: {line}")
