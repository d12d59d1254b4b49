"""Ask the judge for the levels that could not be observed, and keep those that it supports with a quotation."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from functools import partial
from typing import Annotated

import msgspec
import sqlalchemy as sa

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.caller import Caller, worst_case
from mastwatch.judge.case import Case
from mastwatch.judge.check import Check, Skip
from mastwatch.judge.evidence import Shown, storable
from mastwatch.judge.failures import CheckError
from mastwatch.judge.instructions import RECORD
from mastwatch.judge.question import Question
from mastwatch.judge.schemas import Confidence, at_most, chosen, decoded, one_of, schema_of
from mastwatch.judge.stored_runs import StoredRuns
from mastwatch.judge.transcript import write_transcript
from mastwatch.review.profile.aspects import ASPECTS, LEVEL_NAMES, Level
from mastwatch.store import Store, runs
from mastwatch.store.database import upsert
from mastwatch.store.schema import judge_levels

Gap = tuple[str, str]
"""An aspect and an axis."""

RUNS_ASKED = 3
_VALUES = {"0": 0, "1": 1, "2": 2}
_MEANINGS = "".join(f"- {name}: {aspect.meaning}.\n" for name, aspect in ASPECTS.items())

INSTRUCTIONS = f"""\
You describe the design of a system of LLM agents from the record of one of its runs. Its aspects are:
{_MEANINGS}
Each is rated on two axes.
- autonomy: 0 if rules or code decide it, 1 if the agents adapt it within a frame that they were given, 2 if they \
shape it themselves.
- alignment: 0 if the limits on it are built in by the designer, 1 if a user can set them before a run, 2 if a person \
can adjust it while the run goes on.

{RECORD}
# Your answer

One JSON object. "levels" holds an entry for each aspect and axis that you are asked about:
- "explanation": one sentence in English.
- "level": "0", "1" or "2" only if the record shows it. Otherwise "unknown", which is the usual answer. Never guess.
- "confidence": from 0 to 1, how likely it is that the level is right.
- "quotation": for a level, one unbroken passage of about 5 to 30 words from the record that shows it, copied exactly. \
Otherwise "".
"""


class _Entry(msgspec.Struct, kw_only=True):
    aspect: Annotated[str, one_of(ASPECTS)]
    axis: Annotated[str, one_of(LEVEL_NAMES)]
    explanation: str = ""
    # A server that does not enforce the schema may send a number instead of its text.
    level: Annotated[object, one_of(["unknown", *_VALUES])]
    confidence: Confidence
    quotation: str = ""


class _Wanted(msgspec.Struct):
    levels: Annotated[list[_Entry], at_most(len(ASPECTS) * len(LEVEL_NAMES))]


class _Answer(msgspec.Struct):
    # Entries are read one by one, so that a bad one does not throw a paid answer away.
    levels: list[msgspec.Raw]


def judged_levels(connection: sa.Connection, service: str) -> dict[Gap, Level]:
    rows = connection.execute(sa.select(judge_levels).where(judge_levels.c.service == service))
    return {(row.aspect, row.axis): Level(row.level, row.evidence, "judge") for row in rows}


async def fill_gaps(
    store: Store, run_ids: Sequence[str], gaps: Collection[Gap], caller: Caller, config: JudgeConfig
) -> list[Check | Skip]:
    """Ask the judge about a few of these runs, until every gap is filled or a check fails."""
    open_gaps = dict.fromkeys(gaps)

    async def ask(case: Case, question: Question, shown: Shown, check: Check) -> None:
        levels = _read(await caller.ask(config.model, question, check), open_gaps, shown, config.min_confidence)
        if levels and config.confirm_model:
            second = _read(
                await caller.ask(config.confirm_model, question, check), levels, shown, config.min_confidence
            )
            levels = {gap: level for gap, level in second.items() if level.value == levels[gap].value}
        await asyncio.to_thread(_save, store, case, levels)
        for gap in levels:
            del open_gaps[gap]

    results: list[Check | Skip] = []
    for run_id in run_ids:
        if not open_gaps or len(results) == RUNS_ASKED:
            break
        if (loaded := StoredRuns(store).case(run_id, config.tokens_per_call)) is None:
            continue
        _, case = loaded
        if not (transcript := write_transcript(case, config.tokens_per_call)).has_text:
            continue
        asked = "; ".join(f"{axis} of {aspect}" for aspect, axis in open_gaps)
        text = f"{transcript.parts[0].text()}\n\nThe data ends here. Rate these: {asked}."
        question = Question(INSTRUCTIONS, text, config.answer_tokens, schema_of(_Wanted))
        work = partial(ask, case, question, Shown(case, *transcript.parts))
        check = await caller.spend(worst_case(config, [question]), work)
        results.append(check or "budget")
        if check is None or check.error:
            break
    return results


def _read(text: str, gaps: Collection[Gap], shown: Shown, min_confidence: float) -> dict[Gap, Level]:
    if (answer := decoded(text, _Answer)) is None:
        raise CheckError("bad_answer")
    levels = {}
    for entry in filter(None, (decoded(raw, _Entry) for raw in answer.levels)):
        gap, value = (chosen(entry.aspect), chosen(entry.axis)), _VALUES.get(str(entry.level))
        quoted = shown.holder(entry.quotation, ()) is not None
        if gap in gaps and value is not None and entry.confidence >= min_confidence and quoted:
            levels[gap] = Level(value, f"{storable(entry.explanation)} “{storable(entry.quotation)}”", "judge")
    return levels


def _save(store: Store, case: Case, levels: dict[Gap, Level]) -> None:
    with store.write() as connection:
        # The evidence quotes the run, so it must not be stored if the run was deleted during the model call.
        if runs.get(connection, case.run_id) is None:
            return
        for (aspect, axis), level in levels.items():
            key = {"service": case.service, "aspect": aspect, "axis": axis}
            values = {"run_id": case.run_id, "level": level.value, "evidence": level.evidence}
            insert = upsert(connection, judge_levels).values(**key, **values)
            connection.execute(insert.on_conflict_do_update(index_elements=list(key), set_=values))
