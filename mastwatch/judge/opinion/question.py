"""The second opinion's questions, and how their answers are read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, get_args

import msgspec

from mastwatch import wording
from mastwatch.config.judge import JudgeConfig
from mastwatch.engine.opinions.messages import Opinion, Request, Verdict
from mastwatch.judge.caller import Caller, worst_case
from mastwatch.judge.check import Check, Skip
from mastwatch.judge.evidence import storable
from mastwatch.judge.failures import CheckError
from mastwatch.judge.opinion.instructions import RUN_INSTRUCTIONS, SERIES_INSTRUCTIONS
from mastwatch.judge.opinion.loop import describe_loop
from mastwatch.judge.opinion.view import Excerpt, run_record, series_record
from mastwatch.judge.question import Question
from mastwatch.judge.schemas import chosen, decoded, one_of, schema_of

# The answer is one sentence. The rest is room for a model that thinks first.
_ANSWER_TOKENS = 2_000
LIKELY_ANSWER_TOKENS = 300
"""A guess, for estimates: the sentence, and a little thinking."""
_EXPLANATION_CHARS = 300
_SHORTEST_SERIES = 2
_VERDICTS: dict[str, Verdict] = {verdict: verdict for verdict in get_args(Verdict)}


class _Answer(msgspec.Struct, kw_only=True):
    explanation: str = ""
    verdict: Annotated[str, one_of(_VERDICTS)]
    since: int = 0


_SCHEMA = schema_of(_Answer)


class Inquiry:
    """One request, with the runs that it is about: the run itself, or each run of the series."""

    def __init__(self, request: Request, runs: Sequence[Excerpt], config: JudgeConfig) -> None:
        self.request = request
        self._runs = runs
        self._config = config
        if request.runs:
            instructions, record, subject = SERIES_INSTRUCTIONS, series_record(runs), "series"
        else:
            instructions, record, subject = RUN_INSTRUCTIONS, run_record(runs[0]), "run"
        text = f"{record}\n\nThe data ends here. Is this {subject} stuck?"
        self.question = Question(instructions, text, min(config.answer_tokens, _ANSWER_TOKENS), _SCHEMA)

    @classmethod
    def about(cls, request: Request, excerpts: Mapping[str, Excerpt], config: JudgeConfig) -> Inquiry | None:
        """Return `None` if there is too little to read, as when runs were deleted or their text was withheld."""
        readable = {run: excerpt for run, excerpt in excerpts.items() if excerpt.opening and excerpt.has_steps}
        if len(readable) < (_SHORTEST_SERIES if request.runs else 1):
            return None
        if request.runs:
            request = msgspec.structs.replace(request, runs=tuple(readable))
        return cls(request, list(readable.values()), config)

    async def ask(self, caller: Caller) -> Check | Skip:
        config = self._config

        async def work(check: Check) -> None:
            opinion = self.read(await caller.ask(config.model, self.question, check))
            if config.confirm_model and opinion.verdict == "stuck":
                opinion = self.read(await caller.ask(config.confirm_model, self.question, check))
            check.opinion = opinion

        return await caller.spend(worst_case(config, [self.question]), work) or "budget"

    def read(self, text: str) -> Opinion:
        """Return the opinion in the model's answer, or raise `CheckError`."""
        answer, request = decoded(text, _Answer), self.request
        if answer is None or (verdict := _VERDICTS.get(chosen(answer.verdict))) is None:
            raise CheckError("bad_answer")
        explanation = wording.cut(storable(answer.explanation), _EXPLANATION_CHARS)
        if verdict != "stuck":
            return Opinion(request=request, verdict=verdict, explanation=explanation)
        if request.runs:
            first_run = max(0, min(answer.since - 1, len(request.runs) - _SHORTEST_SERIES))
            return Opinion(request=request, verdict=verdict, explanation=explanation, first_run=first_run)
        loop = describe_loop(self._runs[0], answer.since, request.stuck_since, explanation)
        return Opinion(request=request, verdict=verdict, explanation=explanation, loop=loop)
