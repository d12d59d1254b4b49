"""One check of one run: read it part by part, verify each answer, and have it confirmed."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from mastwatch.bounded import Table
from mastwatch.config.judge import JudgeConfig
from mastwatch.events import stable_id
from mastwatch.judge.answer import JudgeVerdict, read_answer
from mastwatch.judge.backends.base import Backend
from mastwatch.judge.caller import Budget, Caller, worst_case
from mastwatch.judge.case import Case
from mastwatch.judge.cause import Cause
from mastwatch.judge.check import Check, Skip
from mastwatch.judge.evidence import Shown
from mastwatch.judge.question import Question, Questions
from mastwatch.judge.transcript import Transcript, write_transcript
from mastwatch.judge.transcript.lines import Item
from mastwatch.judge.verdicts import merged, one_for_each_fault

# A live run is read in at most this many parts, because it is checked repeatedly and a late answer is of little use.
LIVE_PARTS = 2
_INTERRUPTED_RUNS = 256
# Abridging a run to less than this saves little, since the instructions and the answer then cost the most.
_FEWEST_ABRIDGED_TOKENS = 6_000


def most_parts(config: JudgeConfig, over: bool) -> int:
    return config.most_calls if over else min(config.most_calls, LIVE_PARTS)


class Checker:
    def __init__(self, config: JudgeConfig, backend: Backend, budget: Budget) -> None:
        self._config = config
        self._caller = Caller(config, backend, budget)
        # By run, the answers of a check that an outage interrupted, so that its retry does not pay for them again.
        self._interrupted: Table[str, dict[str, str]] = Table(_INTERRUPTED_RUNS)

    async def check(self, case: Case, confirmed: Collection[str] = ()) -> Check | Skip:
        """Judge the run, or say why not. The stronger model is not asked again about the modes in `confirmed`."""
        config = self._config
        tokens, max_parts = config.tokens_per_call, most_parts(config, case.over)
        answers = self._interrupted.pop(case.run_id) or {}
        while True:
            transcript = await asyncio.to_thread(write_transcript, case, tokens, max_parts)
            if not transcript.has_text:
                return "no_text"
            questions = Questions(case, transcript, config)
            read = partial(self._read, case, transcript, questions, confirmed, answers)
            if check := await self._caller.spend(worst_case(config, questions.all()), read):
                if check.met_outage and answers:
                    self._interrupted.put(case.run_id, answers)
                return check
            # The budget does not cover the whole run, so try again with a shorter transcript.
            if len(transcript.parts) > 1:
                max_parts = len(transcript.parts) // 2
            else:
                tokens, max_parts = transcript.parts[0].tokens // 2, 1
                if tokens < _FEWEST_ABRIDGED_TOKENS:
                    return "budget"

    async def _read(
        self,
        case: Case,
        transcript: Transcript,
        questions: Questions,
        confirmed: Collection[str],
        answers: dict[str, str],
        check: Check,
    ) -> None:
        async def ask(model: str, question: Question) -> str:
            if (key := stable_id(model, question.text)) not in answers:
                answers[key] = await self._caller.ask(model, question, check)
            return answers[key]

        config, shown = self._config, Shown(case)
        check.parts, check.left_out = len(transcript.parts), transcript.left_out
        verdicts = [JudgeVerdict(mode, "no", 1, "The agents did not end the run.") for mode in questions.excused]
        cause: Cause | None = None
        notes: list[Item] = []
        for place, part in enumerate(transcript.parts):
            shown.add(part)
            answer = await ask(config.model, questions.about(place, notes))
            part_answer = read_answer(answer, questions.topics(place), shown, config.min_confidence)
            given = {verdict.mode: verdict for verdict in part_answer.verdicts}
            settled = {*confirmed, *(verdict.mode for verdict in check.verdicts)}
            flagged = [mode for mode, verdict in given.items() if verdict.answer == "yes" and mode not in settled]
            if config.confirm_model and flagged:
                answer = await ask(config.confirm_model, questions.about(place, notes, flagged))
                second = read_answer(answer, flagged, shown, config.min_confidence)
                given |= {verdict.mode: _as_confirmation(verdict) for verdict in second.verdicts}
            verdicts = one_for_each_fault(merged([*verdicts, *given.values()]))
            # These verdicts have been paid for, so they are kept even if a later part fails.
            check.verdicts = [verdict for verdict in verdicts if verdict.answer == "yes"]
            cause = part_answer.cause or cause
            notes = list(_notes(part_answer.summary, cause, check.verdicts))
        if case.failed or case.paged or check.verdicts:
            check.cause = cause
        check.verdicts = verdicts


def _notes(summary: str, cause: Cause | None, found: Sequence[JudgeVerdict]) -> Iterator[Item]:
    """Yield the notes on the earlier parts, which are shown to the model with the next part."""
    yield Item(-1, {}, {"summary": summary})
    if cause:
        spread = {str(step.event): step.mode for step in cause.spread}
        texts = {"agent": cause.agent, "explanation": cause.explanation, "quotation": cause.quotation}
        yield Item(-1, {"cause": cause.event, "spread": spread}, texts)
    for verdict in found:
        yield Item(-1, {"found": verdict.mode, "events": verdict.events}, {})


def _as_confirmation(verdict: JudgeVerdict) -> JudgeVerdict:
    return verdict if verdict.answer == "yes" or verdict.dropped else replace(verdict, dropped="not_confirmed")
