"""How each agent's prompt, tools and model differ between two cohorts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

import sqlalchemy as sa

from mastwatch.events import Event
from mastwatch.review.comparison.prompts import FIXED_SHARE, VARIES, Template, tools_as_text, words_of
from mastwatch.store import events
from mastwatch.store.cohorts import Sample

CONTEXT_LINES = 2
# Two lines that have less than this in common are shown as two different lines, with no words marked.
ALIKE_SHARE = 0.5
# Comparing two lines word by word can take time that grows with the square of their length.
MAX_WORDS_MARKED = 1_000

Mark = Literal["same", "removed", "added", "skipped"]
Status = Literal["changed", "unchanged", "only_before", "only_after"]


@dataclass(frozen=True, slots=True)
class Line:
    mark: Mark
    """`skipped` stands for unchanged lines that are left out."""
    text: str
    edits: tuple[tuple[int, int], ...] = ()
    """Where only some of a line's words changed: the start and end of each changed range."""

    def parts(self) -> Iterator[tuple[str, bool]]:
        """Yield the text in pieces, each with whether it is an edit."""
        done = 0
        for start, end in self.edits:
            yield from ((self.text[done:start], False), (self.text[start:end], True))
            done = end
        yield self.text[done:], False


@dataclass(frozen=True, slots=True)
class AgentDifference:
    agents: list[str]
    """More than one where several agents differ in the same way, as a pool of workers does."""
    status: Status
    prompt: list[Line]
    tools: list[Line]
    """`prompt` and `tools` are each empty if they are unchanged, or could not be compared."""
    models_before: list[str]
    models_after: list[str]
    not_compared: list[str]
    """Which of `prompt`, `tools` and `model` a cohort did not report, or had different in every run."""
    runs_read: int
    """The runs read from the smaller cohort. With only one or two, text that varies may be shown as a change."""

    @property
    def has_varying_text(self) -> bool:
        return any(VARIES in line.text for line in (*self.prompt, *self.tools))

    @property
    def model_changed(self) -> bool:
        before, after = self.models_before, self.models_after
        # With a fallback or a router, which of the rarer models were sampled is chance.
        return bool(before and after) and (before[0] not in after or after[0] not in before)


@dataclass(frozen=True, slots=True)
class _Side:
    instructions: list[Event]
    models: list[str]
    """The models that the agent usually had, the commonest first."""
    runs: int

    @property
    def prompts(self) -> list[str]:
        return [event.text for event in self.instructions if event.text]

    @property
    def tools(self) -> list[str]:
        written = {args: tools_as_text(args) for args in {event.args for event in self.instructions}}
        return [written[event.args] for event in self.instructions]


def differences(
    connection: sa.Connection, before: Mapping[str, list[Sample]], after: Mapping[str, list[Sample]]
) -> list[AgentDifference]:
    """Compare the two cohorts' sampled runs agent by agent. Agents that changed come first in the result."""
    samples = [sample for side in (before, after) for kept in side.values() for sample in kept]
    places = {(sample.run_id, sample.instructions_at) for sample in samples if sample.instructions_at is not None}
    stored = events.at_places(connection, places)

    def side(samples: Sequence[Sample]) -> _Side:
        found = (stored.get((one.run_id, one.instructions_at)) for one in samples if one.instructions_at is not None)
        models = Counter(sample.model for sample in samples if sample.model)
        enough = min((1 - FIXED_SHARE) * models.total(), max(models.values(), default=0))
        usual = [model for model, count in models.most_common() if count >= enough]
        return _Side([event for event in found if event], usual, len(samples))

    found: list[AgentDifference] = []
    for agent in sorted(before.keys() | after.keys()):
        difference = _compare(agent, side(before.get(agent, ())), side(after.get(agent, ())))
        alike = (
            other for other in found if replace(difference, agents=other.agents, runs_read=other.runs_read) == other
        )
        if duplicate := next(alike, None):
            duplicate.agents.append(agent)
        else:
            found.append(difference)
    order = ("changed", "only_after", "only_before", "unchanged")
    return sorted(found, key=lambda difference: order.index(difference.status))


def _compare(agent: str, before: _Side, after: _Side) -> AgentDifference:
    if not (before.runs and after.runs):
        prompt, tools = diff(before.prompts, after.prompts) or [], diff(before.tools, after.tools) or []
        status: Status = "only_before" if before.runs else "only_after"
        return AgentDifference(
            [agent], status, prompt, tools, before.models, after.models, [], before.runs + after.runs
        )
    comparable_prompts = diff(before.prompts, after.prompts) if before.prompts and after.prompts else None
    comparable_tools = diff(before.tools, after.tools) if before.instructions and after.instructions else None
    compared = {
        "prompt": comparable_prompts is not None,
        "tools": comparable_tools is not None,
        "model": before.models and after.models,
    }
    difference = AgentDifference(
        [agent],
        "unchanged",
        comparable_prompts or [],
        comparable_tools or [],
        before.models,
        after.models,
        [part for part, was_compared in compared.items() if not was_compared],
        min(before.runs, after.runs),
    )
    changed = difference.prompt or difference.tools or difference.model_changed
    return replace(difference, status="changed") if changed else difference


def diff(texts_before: Sequence[str], texts_after: Sequence[str]) -> list[Line] | None:
    """Compare the fixed parts of each side's texts, and return the changed lines with their context.

    Return `None` if neither side has any fixed part, which does not show that nothing changed.
    """
    before, after = Template(texts_before), Template(texts_after)
    if before.lines == after.lines == [VARIES]:
        return None
    lines: list[Line] = []
    for action, *ends in SequenceMatcher(None, before.lines, after.lines).get_opcodes():
        old, new = before.lines[ends[0] : ends[1]], after.lines[ends[2] : ends[3]]
        if action == "equal":
            lines += (Line("same", text) for text in new)
            continue
        removed = [text for text in old if _is_change(text, after)]
        added = [text for text in new if _is_change(text, before)]
        lines += (Line("same", text) for text in new if text not in added)
        lines += _with_edits_marked(removed, added)
    return _with_little_context(lines)


def _is_change(line: str, other: Template) -> bool:
    """A line that only moved counts as a change. A line that the other cohort has in some of its runs does not."""
    return line != VARIES and (line in other.lines or not other.sometimes_has(line))


def _with_edits_marked(removed: Sequence[str], added: Sequence[str]) -> list[Line]:
    old, new = [Line("removed", text) for text in removed], [Line("added", text) for text in added]
    for place, pair in enumerate(zip(removed, added, strict=False)):
        old_words, new_words = map(words_of, pair)
        matcher = SequenceMatcher(None, old_words, new_words, autojunk=False)
        if max(len(old_words), len(new_words)) <= MAX_WORDS_MARKED and matcher.ratio() >= ALIKE_SHARE:
            edits = [ends for action, *ends in matcher.get_opcodes() if action != "equal"]
            old[place] = replace(old[place], edits=_spans(old_words, [ends[:2] for ends in edits]))
            new[place] = replace(new[place], edits=_spans(new_words, [ends[2:] for ends in edits]))
    return old + new


def _spans(words: Sequence[str], stretches: Sequence[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    """Convert ranges of words into ranges of characters, leaving out the space before each."""
    ends = ((len("".join(words[:end])), "".join(words[start:end]).lstrip()) for start, end in stretches)
    return tuple((end - len(text), end) for end, text in ends if text)


def _with_little_context(lines: Sequence[Line]) -> list[Line]:
    changed = [place for place, line in enumerate(lines) if line.mark != "same"]
    shown = {near for place in changed for near in range(place - CONTEXT_LINES, place + CONTEXT_LINES + 1)}
    result: list[Line] = []
    for is_shown, places in groupby(range(len(lines) if changed else 0), shown.__contains__):
        group = [lines[place] for place in places]
        result += group if is_shown or len(group) == 1 else [Line("skipped", f"{len(group):,} unchanged lines")]
    return result
