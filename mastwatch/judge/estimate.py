"""What judging some runs would cost, without asking anyone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.caller import worst_case
from mastwatch.judge.case import Case
from mastwatch.judge.costs import TokenCounts, cost
from mastwatch.judge.question import Questions
from mastwatch.judge.transcript import BYTES_PER_TOKEN, write_transcript

# A guess: fourteen short entries, and about as much again for thinking.
LIKELY_ANSWER_TOKENS = 2_000


@dataclass(slots=True)
class Estimate:
    runs: int = 0
    runs_without_text: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    likely_micros: int = 0
    """With no help from the cache, and nothing to confirm."""
    most_micros: int = 0
    """With every answer at full length and every part confirmed, before any retry."""


def estimate(cases: Iterable[Case], config: JudgeConfig) -> Estimate:
    total = Estimate()
    for case in cases:
        transcript = write_transcript(case, config.tokens_per_call, config.most_calls)
        if not transcript.has_text:
            total.runs_without_text += 1
            continue
        questions = Questions(case, transcript, config).all()
        total.runs += 1
        total.calls += len(questions)
        total.most_micros += worst_case(config, questions)
        for question in questions:
            usage = TokenCounts(
                question.prompt_bytes // BYTES_PER_TOKEN, min(LIKELY_ANSWER_TOKENS, config.answer_tokens)
            )
            total.input_tokens += usage.input
            total.output_tokens += usage.output
            total.likely_micros += cost(config, config.model, usage)
    return total
