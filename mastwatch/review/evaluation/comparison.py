"""Compare one source's predictions with the labels."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from mastwatch.review.evaluation.scores import Score, score
from mastwatch.taxonomy import MODES

ALL_MODES = "all"


@dataclass(frozen=True, slots=True)
class Prediction:
    flagged: Collection[str]
    unknown: Collection[str] = ()


@dataclass(frozen=True, slots=True)
class ModeScore:
    mode: str
    unknown: int
    score: Score


def compare(labels: Mapping[str, Mapping[str, bool]], predictions: Mapping[str, Prediction]) -> list[ModeScore]:
    """Return a row for each labelled mode or question, and one that pools the modes, over the runs in `predictions`.

    An unknown counts as not flagged, since it raises no finding. Leaving it out would overstate the recall.
    """
    rows = []
    questions = sorted({name for labelled in labels.values() for name in labelled} - MODES.keys())
    groups = [(mode, [mode]) for mode in MODES] + [(ALL_MODES, list(MODES))] + [(name, [name]) for name in questions]
    for name, modes in groups:
        cells = [
            (labels[run][mode], mode, prediction)
            for run, prediction in predictions.items()
            for mode in modes
            if mode in labels[run]
        ]
        if cells:
            unknown = sum(mode in prediction.unknown for _, mode, prediction in cells)
            rows.append(
                ModeScore(
                    name, unknown, score((label, mode in prediction.flagged) for label, mode, prediction in cells)
                )
            )
    return rows
