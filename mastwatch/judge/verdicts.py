"""Merge the verdicts from a run's parts into one for each mode, and remove duplicates of the same fault."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from mastwatch.judge.answer import JudgeVerdict
from mastwatch.judge.instructions import PRECEDENCE

_STRENGTH = {"no": 0, "unknown": 1, "yes": 2}


def merged(verdicts: Iterable[JudgeVerdict]) -> list[JudgeVerdict]:
    """A mode is a yes if any part says yes, a no if every part says no, and otherwise unknown."""
    by_mode: dict[str, list[JudgeVerdict]] = {}
    for verdict in verdicts:
        by_mode.setdefault(verdict.mode, []).append(verdict)
    return [_strongest(given) for given in by_mode.values()]


def _strongest(given: Sequence[JudgeVerdict]) -> JudgeVerdict:
    strongest = max(given, key=lambda v: (_STRENGTH[v.answer], v.dropped is not None, v.confidence))
    broken = {index for verdict in given for index in verdict.broken}
    kept = {index for verdict in given for index in verdict.kept} - broken
    return replace(strongest, kept=sorted(kept), broken=sorted(broken))


def one_for_each_fault(verdicts: Sequence[JudgeVerdict]) -> list[JudgeVerdict]:
    """Where two overlapping modes blame one agent and quote one event, keep the mode that takes precedence."""
    faults = {verdict.mode: (verdict.agent, verdict.events[0]) for verdict in verdicts if verdict.answer == "yes"}
    losers = {loser for winner, loser in PRECEDENCE if loser in faults and faults[loser] == faults.get(winner)}
    return [
        JudgeVerdict(v.mode, "no", v.confidence, v.reasoning, dropped="duplicate") if v.mode in losers else v
        for v in verdicts
    ]
