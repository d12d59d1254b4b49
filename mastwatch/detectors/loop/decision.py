"""Decide what a repeated step calls for."""

from __future__ import annotations

from typing import Literal, NamedTuple

Verdict = Literal["working", "suspicious", "warning", "page"]

# The thresholds on the model's score.
SUSPICIOUS = 0.1
WARNING = 0.5
PAGE = 0.77

MODEL_HEAD_START = 2
"""The model's score rises only once a step has repeated about this often, so its rounds are counted from here."""
MAX_PATIENCE = 4.0


class Counts(NamedTuple):
    """What is known about a repeated step."""

    score: float
    """The model's, from 0 to 1."""
    exact_repeats: int
    """How often in a row this very step has recurred, with nothing new between."""
    rounds: float
    """The length of its streak. An exact repeat adds 1 and any other step its score, or less under a wait rule."""
    wait: str | None
    """The name of the wait rule that applies to this step, if any."""
    overdue: bool = False
    """A wait rule would apply, but the wait has gone on for too long."""


class Decision(NamedTuple):
    verdict: Verdict
    decided_by: Literal["exact repeats", "model"]


def decide(counts: Counts, repeats: int, patience: float = 1.0) -> Decision:
    """`repeats` is the setting of that name. `patience` multiplies it while a second opinion vouches for the run."""
    score, exact_repeats, rounds, wait, overdue = counts
    # A sum of fractions such as 1/3 may fall just short of a whole number.
    rounds += 1e-9
    to_page = repeats * min(patience, MAX_PATIENCE)
    to_warn = (to_page - 1) / 2
    # A streak that is nothing but exact repeats of this step is left to that rule, so that `repeats` has one meaning.
    asks_model = rounds > exact_repeats + 1e-6
    model_rounds = rounds if wait else rounds + MODEL_HEAD_START

    if exact_repeats >= repeats and rounds >= to_page:
        return Decision("page", "exact repeats")
    if asks_model and score >= (WARNING if overdue else PAGE) and model_rounds >= to_page:
        return Decision("page", "model")
    if not wait and exact_repeats >= (repeats - 1) / 2 and rounds >= to_warn:
        return Decision("warning", "exact repeats")
    if not wait and asks_model and score >= WARNING and model_rounds >= to_warn + 1:
        return Decision("warning", "model")
    # One doubtful step is common in healthy runs, so suspicion takes more than one round.
    suspicious = rounds > 1 + 1e-6 and (score >= SUSPICIOUS or exact_repeats > 0)
    return Decision("suspicious" if suspicious else "working", "model" if asks_model else "exact repeats")
