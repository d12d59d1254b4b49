"""The prompt and the answer schema for one call to the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.answer import keyed_schema, listed_schema
from mastwatch.judge.case import Case
from mastwatch.judge.instructions import INSTRUCTIONS, NEED_THE_ENDING
from mastwatch.judge.schemas import Schema
from mastwatch.judge.transcript import Transcript
from mastwatch.judge.transcript.lines import Item, as_json
from mastwatch.taxonomy import MODES

# An allowance for the tokens that a provider adds around the schema and the messages.
_WRAPPING_TOKENS = 1_000
_STOPPERS = {"guard": "the monitor's guard", "operator": "an operator"}


@dataclass(frozen=True, slots=True)
class Question:
    instructions: str
    """The same in every call of its kind, so that a provider can cache it."""
    text: str
    answer_tokens: int
    schema: Schema
    """The schema for hosted models, which count it as part of the cached prefix."""
    strict_schema: Schema | None = None
    """The schema for local models, if they need a stricter one."""
    room_for_notes: int = 0

    @property
    def prompt_bytes(self) -> int:
        return len((self.instructions + self.text).encode()) + self.room_for_notes

    @property
    def most_prompt_tokens(self) -> int:
        """An upper bound for the budget, which relies on no token being shorter than a byte."""
        return self.prompt_bytes + len(as_json(self.schema)) + _WRAPPING_TOKENS


class Questions:
    """The questions about the failure modes of one run, one for each part."""

    def __init__(self, case: Case, transcript: Transcript, config: JudgeConfig) -> None:
        self._case = case
        self._transcript = transcript
        self._answer_tokens = config.answer_tokens
        self._own = config.questions_for(case.service)
        self._ending = _ending(case)
        self.excused = ["3.1"] if case.over and (case.stopped_by or case.waiting) else []
        """Modes that are not asked about, since the agents did not choose how the run ended."""

    def topics(self, place: int) -> list[str]:
        """Return the modes and the names of the user's questions."""
        sees_the_ending = self._case.over and self._is_last(place)
        modes = [
            mode for mode in MODES if mode not in self.excused and (sees_the_ending or mode not in NEED_THE_ENDING)
        ]
        return [*modes, *self._own]

    def about(self, place: int, notes: Sequence[Item] = (), only: Sequence[str] = ()) -> Question:
        part, topics = self._transcript.parts[place], only or self.topics(place)
        sentences = ["The data ends here.", self._ending if self._is_last(place) else "The run goes on after this."]
        if (count := len(self._transcript.parts)) > 1:
            sentences.append(f"This is part {place + 1} of {count}.")
        if self._transcript.left_out:
            sentences.append(f"{self._transcript.left_out} events in the middle are left out.")
        # The outcome is stated with every part, because the cause is often in the first part.
        if self._case.failed:
            sentences.append("The run is known to have failed.")
        if self._case.paged:
            sentences.append("The monitor paged for this run.")
        if own := [f"\n- {name}: {text}" for name, text in self._own.items() if name in topics]:
            sentences.append(f"Answer each of the operator's questions:{''.join(own)}\n")
        if modes := [topic for topic in topics if topic in MODES]:
            sentences.append(f"Give your verdict on each of these modes: {', '.join(modes)}.")
        return Question(
            INSTRUCTIONS,
            f"{part.text(notes)}\n\n{' '.join(sentences)}",
            self._answer_tokens,
            listed_schema((*MODES, *self._own)),
            keyed_schema(tuple(topics)),
            0 if notes else part.notes_bytes,
        )

    def all(self) -> list[Question]:
        """Return every part's question as it stands before there are any notes."""
        return [self.about(place) for place in range(len(self._transcript.parts))]

    def _is_last(self, place: int) -> bool:
        return place == len(self._transcript.parts) - 1


def _ending(case: Case) -> str:
    if stopper := case.stopped_by:
        return f"The run was stopped by {_STOPPERS[stopper]}, so work that the stop cut short is no failure."
    if case.waiting:
        return "The run is waiting for a person, so work that is not done yet is no failure."
    if not case.over:
        return "The run is still going, so work that is not done yet is no failure."
    if case.expired:
        return "The run fell silent here. Many systems never report their end, so that alone shows no failure."
    return "The run has ended."
