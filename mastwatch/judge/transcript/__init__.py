"""Write a run as a transcript for the model, in one or more parts that each fit a token limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mastwatch.judge.case import Case, cited_events
from mastwatch.judge.transcript.context import Instructions, earlier_turns_of, examples_of, findings_of, task_of
from mastwatch.judge.transcript.lines import Item, Line, fitted, tagged, total_size
from mastwatch.judge.transcript.parts import divide
from mastwatch.judge.transcript.steps import EventRange, steps_of

# Prose takes about four bytes a token; JSON, code and ideographs take about three.
BYTES_PER_TOKEN = 3
_TAG_BYTES = 200
# These are each section's share of one part. The task and the instructions may use whatever the others leave.
_FINDINGS = _EXAMPLES = _NOTES = 1 / 15
_EARLIER_TURNS = 1 / 8
_EVENTS_AT_LEAST = 1 / 3


@dataclass(frozen=True, slots=True)
class Part:
    sections: dict[str, list[Line]]
    notes_bytes: int = 0
    """The room that is kept for notes on the parts before."""

    def text(self, notes: Sequence[Item] = ()) -> str:
        sections = self.sections | {"so_far": fitted(notes, self.notes_bytes)}
        tags = ("examples", "task", "instructions", "earlier_turns", "rule_findings", "so_far", "transcript")
        return tagged({tag: [line.json for line in sections[tag]] for tag in tags})

    @property
    def tokens(self) -> int:
        return sum(map(total_size, self.sections.values())) // BYTES_PER_TOKEN

    @property
    def evidence(self) -> list[Line]:
        """The lines that show the run's own events."""
        return [*self.sections["transcript"], *self.sections["task"], *self.sections["instructions"]]


@dataclass(frozen=True, slots=True)
class Transcript:
    parts: list[Part]
    left_out: int

    @property
    def has_text(self) -> bool:
        return any(passage.strip() for part in self.parts for line in part.evidence for passage in line.passages)


def write_transcript(case: Case, tokens: int, max_parts: int = 1) -> Transcript:
    budget = tokens * BYTES_PER_TOKEN - _TAG_BYTES
    common = {
        "examples": fitted(list(examples_of(case)), int(budget * _EXAMPLES)),
        "earlier_turns": fitted(list(earlier_turns_of(case)), int(budget * _EARLIER_TURNS))[::-1],
        "rule_findings": fitted(list(findings_of(case)), int(budget * _FINDINGS)),
    }
    room = budget - sum(map(total_size, common.values()))
    cited = cited_events(case.findings)
    steps = steps_of(case.events, cited)
    task, instructions = task_of(case.events), Instructions(case.events)
    opening = [*task, *instructions.at(0)]

    def part(above: list[Line], lines: list[Line], notes_bytes: int = 0) -> Part:
        named = {"task": above[: len(task)], "instructions": above[len(task) :], "transcript": lines}
        return Part(common | named, notes_bytes)

    above = [item.line() for item in opening]
    lines = [step.item.line() for step in _without_texts_shown_above(steps, above) if step.item]
    if len(lines) == len(steps) and total_size((*above, *lines)) <= room:
        return Transcript([part(above, lines)], 0)

    notes_bytes = int(budget * _NOTES) if max_parts > 1 else 0
    most_above = room - notes_bytes - int(budget * _EVENTS_AT_LEAST)
    above = fitted(opening, most_above)
    same_throughout = not instructions.change and sum(line.whole for line in above) == len(opening)
    room -= notes_bytes + (total_size(above) if same_throughout else most_above)
    # The prompts in force at the end of the run are always kept, even if they were set in a middle that is left out.
    needed = cited | {item.event for item in instructions.at(case.last_index)}
    divided, left_out = divide(_without_texts_shown_above(steps, above), needed, room, max_parts)
    agents = {index: event.agent for index, event in case.events}
    parts: list[Part] = []
    for lines in divided:
        if lines and not same_throughout:
            acting = {agents.get(line.event, "") for line in lines}
            above = fitted([*task, *instructions.at(lines[0].event, acting)], most_above)
        parts.append(part(above, lines, notes_bytes if parts else 0))
    return Transcript(parts, left_out)


def _without_texts_shown_above(steps: Sequence[EventRange], above: Sequence[Line]) -> list[EventRange]:
    """Leave out each event's text that is already shown in full above the events. A text that was cut there is kept."""
    whole = {line.event for line in above if line.whole}
    return [
        replace(step, item=Item(step.first, step.item.fields | {"shown_above": True}, {}))
        if step.item and step.first in whole
        else step
        for step in steps
    ]
