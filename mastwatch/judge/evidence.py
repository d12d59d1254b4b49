"""Verify the model's quotations, events and agents against the text that it was shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mastwatch.judge.case import Case, is_action
from mastwatch.judge.transcript import Part
from mastwatch.judge.transcript.lines import as_json

# A shorter quotation could occur in any run by chance, so it counts only if it is an event's whole text.
_MIN_QUOTATION_BYTES = 12
_MAX_TEXT_CHARS = 600


class Shown:
    """The text of a run that the model has seen so far."""

    def __init__(self, case: Case, *parts: Part) -> None:
        self._passages: dict[int, list[str]] = defaultdict(list)
        # Users and mastwatch's own nudges are not part of the agent system, so they are never blamed.
        self._agents = {
            index: event.agent
            for index, event in case.events
            if event.agent and event.role != "user" and event.kind != "nudge"
        }
        self._actions = {index for index, event in case.events if is_action(event)}
        for part in parts:
            self.add(part)

    def add(self, part: Part) -> None:
        for line in part.evidence:
            self._passages[line.event] += [text for text in line.passages if text not in self._passages[line.event]]

    def only_shown(self, events: Iterable[int]) -> list[int]:
        return [index for index in dict.fromkeys(events) if index in self._passages]

    def is_action(self, index: int) -> bool:
        return index in self._actions and index in self._passages

    def holder(self, quotation: str, cited: Iterable[int]) -> int | None:
        """Return the event that contains the quotation.

        A real quotation counts even if the model cited another event.
        """
        quotation = spaced(quotation)
        candidates = (*self.only_shown(cited), *self._passages) if quotation else ()
        return next((index for index in candidates if _holds(self._passages[index], quotation)), None)

    def agent(self, named: str, events: Iterable[int]) -> str:
        """Return the named agent if the run has one of that name, or else the first who acts in these events."""
        if named in self._agents.values():
            return named
        return next((self._agents[index] for index in events if index in self._agents), "")


def spaced(text: str) -> str:
    return " ".join(text.split())


def storable(text: str) -> str:
    # PostgreSQL cannot store NUL.
    return spaced(text)[:_MAX_TEXT_CHARS].replace("\x00", "\ufffd")


def _holds(passages: Sequence[str], quotation: str) -> bool:
    # The model saw the text escaped, and may copy it either way.
    spellings = (spaced(spelling) for passage in passages for spelling in (passage, as_json(passage)[1:-1]))
    if len(quotation.encode()) < _MIN_QUOTATION_BYTES:
        return quotation in spellings
    return any(quotation in spelling for spelling in spellings)
