"""The first decisive mistake of a run, and what followed from it."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from mastwatch.judge.evidence import Shown, storable
from mastwatch.judge.schemas import Confidence, at_most, chosen, decoded, one_of
from mastwatch.taxonomy import MODES

Others = Literal["alone", "worsened", "unknown"]

MAX_CONSEQUENCES = 5
_OTHERS: dict[str, Others] = {"unknown": "unknown", "alone": "alone", "worsened": "worsened"}
_ModeName = Annotated[str, one_of(["none", *MODES])]


class Consequence(msgspec.Struct, frozen=True):
    event: int
    mode: str | None = None
    explanation: str = ""
    agent: str = ""


class Cause(msgspec.Struct, kw_only=True, frozen=True):
    """A stored format: add fields with defaults, and never rename one."""

    agent: str
    event: int
    explanation: str
    quotation: str = ""
    mode: str | None = None
    spread: list[Consequence] = []
    others: Others = "unknown"
    """Whether the other agents made it worse, or the fault was this agent's alone."""
    fix: str = ""
    confidence: float | None = None
    source: Literal["judge", "rules"] = "judge"


class _NamedConsequence(msgspec.Struct):
    event: int
    mode: _ModeName | None = None
    explanation: str = ""


class NamedCause(msgspec.Struct, kw_only=True):
    """A cause as the model gives it, before it is checked against the run."""

    explanation: str = ""
    agent: str = ""
    event: int
    quotation: str
    mode: _ModeName | None = None
    spread: Annotated[list[_NamedConsequence], at_most(MAX_CONSEQUENCES)] = []
    others: Annotated[str, one_of(_OTHERS)] = ""
    fix: str = ""
    confidence: Confidence


def read_cause(text: msgspec.Raw, shown: Shown, min_confidence: float) -> Cause | None:
    """Return the cause that the model named, if it is well formed, confident and quotes the run."""
    named = decoded(text, NamedCause)
    if named is None or named.confidence < min_confidence:
        return None
    if (holder := shown.holder(named.quotation, [named.event])) is None:
        return None
    # The quotation may come from the request or the policy that the named step violated. The cause is then still the
    # named step.
    event = named.event if shown.is_action(named.event) and not shown.is_action(holder) else holder
    if not (agent := shown.agent(named.agent, [event])):
        return None
    later = {step.event: step for step in named.spread if step.event > event}
    spread = [
        Consequence(index, _mode(later[index].mode), storable(later[index].explanation), shown.agent("", [index]))
        for index in shown.only_shown(sorted(later))[:MAX_CONSEQUENCES]
    ]
    mode = _mode(named.mode)
    return Cause(
        agent=agent,
        event=event,
        explanation=storable(named.explanation),
        quotation=storable(named.quotation),
        mode=mode,
        spread=spread,
        others=_OTHERS.get(chosen(named.others), "unknown"),
        fix=storable(named.fix) or (MODES[mode].fix if mode else ""),
        confidence=named.confidence,
    )


def _mode(named: str | None) -> str | None:
    return named if named in MODES else None
