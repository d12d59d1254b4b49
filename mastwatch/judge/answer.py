"""Read the model's answer, and keep only what the transcript supports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from mastwatch.judge.cause import Cause, NamedCause, read_cause
from mastwatch.judge.evidence import Shown, storable
from mastwatch.judge.failures import CheckError
from mastwatch.judge.schemas import Confidence, Schema, at_most, chosen, decoded, one_of, schema_of
from mastwatch.taxonomy import MODES

Answer = Literal["yes", "no", "unknown"]
Dropped = Literal["no_evidence", "low_confidence", "not_confirmed", "duplicate"]

ANSWERS: dict[str, Answer] = {"yes": "yes", "no": "no", "unknown": "unknown"}
_MAX_EVENTS = 5
_MAX_OCCASIONS = 20


class JudgeVerdict(msgspec.Struct, frozen=True, omit_defaults=True):
    """The checked answer for one mode, or for one of the user's questions. The field names are stored."""

    mode: str
    """A mode's number, or a question's name."""
    answer: Answer
    confidence: float = 0
    reasoning: str = ""
    agent: str = ""
    events: list[int] = []
    """For a yes, the event that holds the quotation comes first."""
    quotation: str = ""
    dropped: Dropped | None = None
    """Why the model's yes was not accepted."""
    kept: list[int] = []
    broken: list[int] = []
    """For a user's question, the events that it applies to: `kept` where the agents acted rightly, else `broken`."""


@dataclass(frozen=True, slots=True)
class PartAnswer:
    """The model's verified answer about one part of a transcript."""

    verdicts: list[JudgeVerdict]
    cause: Cause | None
    summary: str


class _Entry(msgspec.Struct, kw_only=True):
    """The model's answer for one mode."""

    mode: str
    explanation: str = ""
    answer: Annotated[str, one_of(ANSWERS)]
    confidence: Confidence
    agent: str = ""
    events: Annotated[list[int], at_most(_MAX_EVENTS)] = []
    quotation: str = ""


class _QuestionEntry(_Entry, kw_only=True):
    """The model's answer to one of the user's questions, which also lists where the agents acted rightly."""

    events: Annotated[list[int], at_most(_MAX_OCCASIONS)] = []
    kept: Annotated[list[int], at_most(_MAX_OCCASIONS)] = []


class _Answer(msgspec.Struct):
    # Entries are read one by one, so that a bad one does not throw a paid answer away.
    verdicts: list[msgspec.Raw] | dict[str, msgspec.Raw] = []
    questions: list[msgspec.Raw] | dict[str, msgspec.Raw] = []
    cause: msgspec.Raw = msgspec.Raw(b"null")
    summary: str | None = None


@lru_cache(maxsize=256)
def listed_schema(topics: tuple[str, ...]) -> Schema:
    """A compact schema with a list of entries."""
    return _schema(topics, _entry_list)


@lru_cache(maxsize=256)
def keyed_schema(topics: tuple[str, ...]) -> Schema:
    """A schema with a required field for each mode, because a small model ends a list after its first entry."""
    return _schema(topics, _entries_by_name)


def _schema(topics: Sequence[str], entries: Callable[[Sequence[str]], Any]) -> Schema:
    groups = {"verdicts": [t for t in topics if t in MODES], "questions": [t for t in topics if t not in MODES]}
    asked = [(key, entries(names)) for key, names in groups.items() if names]
    return schema_of(msgspec.defstruct("Answer", [*asked, ("cause", NamedCause | None), ("summary", str)]))


def _entry_list(names: Sequence[str]) -> Any:
    return Annotated[list[_entry_type(names)], at_most(len(names))]  # type: ignore[misc]


def _entries_by_name(names: Sequence[str]) -> Any:
    # A mode's number is not a valid name for a field, so the fields are numbered and then renamed.
    renamed = {f"entry{number}": name for number, name in enumerate(names)}
    fields = [(field, _entry_type([name])) for field, name in renamed.items()]
    return msgspec.defstruct(f"Entries from {names[0]}", fields, rename=renamed)


def _entry_type(names: Sequence[str]) -> Any:
    """Return the type of an entry that is about one of these modes, or one of these questions."""
    mode: Any = Annotated[str, one_of(names)]
    base = _Entry if names[0] in MODES else _QuestionEntry
    return msgspec.defstruct(f"Entry {names[0]}", [("mode", mode)], bases=(base,), kw_only=True)


def read_answer(text: str, topics: Sequence[str], shown: Shown, min_confidence: float) -> PartAnswer:
    """Read a verdict for each of these modes and questions, or raise `CheckError`."""
    if (answer := decoded(text, _Answer)) is None:
        raise CheckError("bad_answer")
    groups = (group.values() if isinstance(group, dict) else group for group in (answer.verdicts, answer.questions))
    read = (decoded(raw, _QuestionEntry) for group in groups for raw in group)
    entries = [entry for entry in read if entry and chosen(entry.answer) in ANSWERS]
    # A single missing mode becomes an unknown. But an answer that lacks most modes must not count as a successful
    # check.
    covered = len({chosen(entry.mode) for entry in entries}.intersection(topics))
    if covered * 2 < len(topics):
        raise CheckError("bad_answer", f"it covers {covered} of {len(topics)} modes")
    verdicts = []
    for topic in topics:
        given = [entry for entry in entries if chosen(entry.mode) == topic]
        if len({chosen(entry.answer) for entry in given}) == 1:
            verdicts.append(_checked(given[0], shown, min_confidence))
        else:
            problem = "contradicted itself on" if given else "gave no usable answer for"
            verdicts.append(JudgeVerdict(topic, "unknown", reasoning=f"The model {problem} this."))
    return PartAnswer(verdicts, read_cause(answer.cause, shown, min_confidence), answer.summary or "")


def _checked(entry: _QuestionEntry, shown: Shown, min_confidence: float) -> JudgeVerdict:
    topic, answer, explanation = chosen(entry.mode), ANSWERS[chosen(entry.answer)], storable(entry.explanation)
    kept = shown.only_shown(entry.kept)[:_MAX_OCCASIONS]
    if answer != "yes":
        return JudgeVerdict(topic, answer, entry.confidence, explanation, kept=kept if answer == "no" else [])
    if (holder := shown.holder(entry.quotation, entry.events)) is None:
        return JudgeVerdict(topic, "unknown", entry.confidence, explanation, dropped="no_evidence")
    if entry.confidence < min_confidence:
        return JudgeVerdict(topic, "unknown", entry.confidence, explanation, dropped="low_confidence")
    events = shown.only_shown((holder, *entry.events))
    broken = [] if topic in MODES else sorted(events[:_MAX_OCCASIONS])
    return JudgeVerdict(
        topic,
        "yes",
        entry.confidence,
        explanation,
        shown.agent(entry.agent, events),
        events[:_MAX_EVENTS],
        storable(entry.quotation),
        kept=[index for index in kept if index not in broken],
        broken=broken,
    )
