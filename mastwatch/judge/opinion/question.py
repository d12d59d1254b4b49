"""The second opinion's questions, and the answer that they ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import msgspec

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.opinion.instructions import RUN_INSTRUCTIONS, SERIES_INSTRUCTIONS
from mastwatch.judge.opinion.view import Excerpt, run_record, series_record
from mastwatch.judge.question import Question
from mastwatch.judge.schemas import one_of, schema_of

# The answer is one sentence. The rest is room for a model that thinks first.
_ANSWER_TOKENS = 2_000


class _Answer(msgspec.Struct, kw_only=True):
    explanation: str = ""
    verdict: Annotated[str, one_of(["stuck", "working", "unsure"])]
    since: int = 0


_SCHEMA = schema_of(_Answer)


def about_run(run: Excerpt, config: JudgeConfig) -> Question:
    return _question(RUN_INSTRUCTIONS, f"{run_record(run)}\n\nThe data ends here. Is this run stuck?", config)


def about_series(runs: Sequence[Excerpt], config: JudgeConfig) -> Question:
    return _question(SERIES_INSTRUCTIONS, f"{series_record(runs)}\n\nThe data ends here. Is this series stuck?", config)


def _question(instructions: str, text: str, config: JudgeConfig) -> Question:
    return Question(instructions, text, min(config.answer_tokens, _ANSWER_TOKENS), _SCHEMA)
