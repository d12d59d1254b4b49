"""Estimate what judging some runs would cost, without calling a model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.caller import worst_case
from mastwatch.judge.case import Case
from mastwatch.judge.costs import TokenCounts, cost
from mastwatch.judge.question import Question, Questions
from mastwatch.judge.transcript import BYTES_PER_TOKEN, write_transcript

# This is a guess: fourteen short entries, and about as many tokens again for thinking.
LIKELY_ANSWER_TOKENS = 2_000


@dataclass(slots=True)
class Estimate:
    runs: int = 0
    runs_without_text: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    likely_micros: int = 0
    """The likely cost, assuming no cache hits and no calls to the confirming model."""
    most_micros: int = 0
    """The highest cost before any retry, with every answer at full length and every part confirmed."""

    def add(self, questions: Sequence[Question], config: JudgeConfig, likely_answer_tokens: int) -> None:
        self.calls += len(questions)
        self.most_micros += worst_case(config, questions)
        for question in questions:
            usage = TokenCounts(
                question.prompt_bytes // BYTES_PER_TOKEN, min(likely_answer_tokens, config.answer_tokens)
            )
            self.input_tokens += usage.input
            self.output_tokens += usage.output
            self.likely_micros += cost(config, config.model, usage)


def estimate(cases: Iterable[Case], config: JudgeConfig) -> Estimate:
    total = Estimate()
    for case in cases:
        transcript = write_transcript(case, config.tokens_per_call, config.most_calls)
        if not transcript.has_text:
            total.runs_without_text += 1
            continue
        total.runs += 1
        total.add(Questions(case, transcript, config).all(), config, LIKELY_ANSWER_TOKENS)
    return total
