"""The outcome and the cost of one check."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from mastwatch.engine.opinions.messages import Opinion
from mastwatch.judge.answer import JudgeVerdict
from mastwatch.judge.cause import Cause
from mastwatch.judge.costs import TokenCounts
from mastwatch.judge.failures import OUTAGES, CheckError

Skip = Literal["budget", "kept_for_sample", "no_text", "run_cap", "queue_full", "shutdown"]


@dataclass(slots=True)
class Check:
    verdicts: list[JudgeVerdict] = field(default_factory=list)
    """If the check failed, this has only the yes verdicts from the parts that were read before the failure."""
    cause: Cause | None = None
    opinion: Opinion | None = None
    """The answer, if the check was a second opinion."""
    error: CheckError | None = None
    parts: int = 1
    left_out: int = 0
    usage: list[TokenCounts] = field(default_factory=list)
    micros: int = 0

    @property
    def outcome(self) -> str:
        return self.error.cause if self.error else "ok"

    @property
    def met_outage(self) -> bool:
        return self.outcome in OUTAGES
