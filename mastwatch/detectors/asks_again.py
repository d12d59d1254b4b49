"""An agent that asks for something that it has already been told (1.4)."""

from __future__ import annotations

import msgspec

from mastwatch import hints
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.findings import Evidence, Signal
from mastwatch.progress.fingerprint import question_of
from mastwatch.progress.sketch import Sketch, packed, unpacked

_FACTS_KEPT = 6
# A longer message that ends on a question is a report with an offer, such as "Shall I commit this?", and not a request
# for a fact. A longer reply is no single fact either.
_QUESTION_TOKENS, _ANSWER_TOKENS = 60, 40
_SHORT_ANSWER_TOKENS = 12
# Two questions are the same if they share this much of their words.
_SAME_QUESTION = 0.6
# A question that comes again within this many steps is a form being filled in. A reworded one needs a wider gap.
_MIN_STEPS, _MIN_STEPS_IF_REWORDED = 3, 6
_QUESTION_CHARS = 120


class _Fact(msgspec.Struct, gc=False):
    """Something that an agent was told, whether or not it asked. The sets of codes are packed."""

    subject: bytes
    """The words of the question, or of the user's message that volunteered the fact."""
    evidence: Evidence | None
    asker: str
    answer_words: bytes | None = None
    """`None` until the question is answered."""
    answer_values: bytes = b""
    answer_pairs: bytes = b""
    used: bool = False
    """The answer has been passed to a tool, and it worked."""
    steps_since: int = 0


class AsksAgain(Rule):
    name = "asks_again"
    kinds = ("message", "tool")

    facts: list[_Fact] = msgspec.field(default_factory=list)
    has_just_asked: bool = False
    """The last message was a question, which is the last of `facts`."""

    def observe(self, step: ScoredStep) -> Signal | None:
        event = step.event
        for fact in self.facts:
            fact.steps_since += 1
        if step.kind == "tool":
            if self.facts and step.measured and step.measured.action:
                self._note_use(step, step.measured.action)
            return None
        # A question in a remark between calls is the agent thinking aloud, unless the remark ends on it.
        if event.role == "system" or (step.remark and event.text and not hints.question(event.text[-_QUESTION_CHARS:])):
            return None
        text = step.text
        if text is None:
            return None
        follows_question, self.has_just_asked = self.has_just_asked, False
        if text.size <= _ANSWER_TOKENS and (signal := self._note_answer(step, text, follows_question)):
            return signal
        return self._note_question(step, text) if event.role == "assistant" and text.size <= _QUESTION_TOKENS else None

    def carry_on(self, earlier: AsksAgain) -> None:
        """Take over the facts of the conversation's previous run."""
        for fact in earlier.facts:
            fact.evidence = None
        self.facts = [*earlier.facts, *self.facts][-_FACTS_KEPT:]

    def _note_use(self, step: ScoredStep, arguments: Sketch) -> None:
        for fact in self.facts:
            told = None if fact.answer_words is None else unpacked(fact.answer_values or fact.answer_words)
            if told and not (told.isdisjoint(arguments.words) and told.isdisjoint(arguments.values)):
                # It is right to ask again if the answer did not work, or if a write has finished that piece of work.
                fact.used = not (step.failed or step.says(hints.NOTHING) or hints.effect_of(step.event.tool or ""))

    def _note_answer(self, step: ScoredStep, text: Sketch, follows_question: bool) -> Signal | None:
        event, latest = step.event, self.facts[-1] if self.facts else None
        if latest is None or latest.answer_words is not None or event.agent == latest.asker:
            if event.role == "user" and text.values and step.progress:
                self._keep(_Fact(packed(text.words), step.evidence(), "", b"", packed(text.values)))
            return None
        latest.answer_words, latest.answer_values = packed(text.words - unpacked(latest.subject)), packed(text.values)
        latest.answer_pairs = packed(text.pairs) if text.size <= _SHORT_ANSWER_TOKENS else b""
        if follows_question and step.measured and not step.measured.features.new_action_values:
            # A question in quite different words shows itself when it gets an answer that was given before.
            for fact in self.facts[:-1]:
                if fact.asker == latest.asker and _is_told_again(fact, latest, text):
                    self.facts.remove(fact)
                    return self.signal(step, "1.4", "asks_again", fact.evidence, agents=[latest.asker])
        return None

    def _note_question(self, step: ScoredStep, text: Sketch) -> Signal | None:
        question = question_of(text)
        # A greeting that comes again is for the reset detector to report.
        if len(question) < 2 or step.says(hints.GREETING):
            return None
        if fact := next((each for each in self.facts if _is_about(each, question, step.event.agent)), None):
            self.facts.remove(fact)
            # A question that quotes the earlier answer has not forgotten it.
            quotes_answer = not unpacked(fact.answer_values).isdisjoint(text.values)
            if fact.used and fact.steps_since > _MIN_STEPS and not quotes_answer:
                return self.signal(step, "1.4", "asks_again", fact.evidence)
        self._keep(_Fact(packed(question), step.evidence(), step.event.agent))
        self.has_just_asked = True
        return None

    def _keep(self, fact: _Fact) -> None:
        if len(self.facts) >= _FACTS_KEPT:
            self.facts.remove(next((old for old in self.facts if not old.used), self.facts[0]))
        self.facts.append(fact)


def _is_about(fact: _Fact, question: set[int], agent: str) -> bool:
    subject = unpacked(fact.subject)
    if not fact.asker:
        # A volunteered fact may stand in a message about other things too, so it need only hold the question's words.
        return question <= subject
    return fact.asker == agent and len(question & subject) >= _SAME_QUESTION * max(len(question), len(subject))


def _is_told_again(fact: _Fact, question: _Fact, answer: Sketch) -> bool:
    """Whether the answer has the values of an earlier one or, if the two questions share a word, a phrase of it."""
    if fact.used and fact.answer_values and unpacked(fact.answer_values) == answer.values:
        return True
    return (
        fact.steps_since > _MIN_STEPS_IF_REWORDED
        and 2 < answer.size <= _SHORT_ANSWER_TOKENS
        and not unpacked(fact.subject).isdisjoint(unpacked(question.subject))
        and not unpacked(fact.answer_pairs).isdisjoint(answer.pairs)
    )
