"""Precision, recall, F1 and Cohen's kappa, each with a 95% interval."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

# This many random draws make the ends of an interval accurate to about 0.01.
_DRAWS = 20_000

# Takes true positives, false positives, false negatives and true negatives, as numbers or as arrays of them.
_Ratio = Callable[[Any, Any, Any, Any], tuple[Any, Any]]

_RATIOS: dict[str, _Ratio] = {
    "precision": lambda tp, fp, fn, tn: (tp, tp + fp),
    "recall": lambda tp, fp, fn, tn: (tp, tp + fn),
    "f1": lambda tp, fp, fn, tn: (2 * tp, 2 * tp + fp + fn),
    "kappa": lambda tp, fp, fn, tn: (2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)),
}


@dataclass(frozen=True, slots=True)
class IntervalEstimate:
    """A measured value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Score:
    """The confusion matrix and its ratios. A ratio is `None` if undefined, such as precision with nothing flagged."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    precision: IntervalEstimate | None
    recall: IntervalEstimate | None
    f1: IntervalEstimate | None
    kappa: IntervalEstimate | None


def score(pairs: Iterable[tuple[bool, bool]]) -> Score:
    """Score one (labelled, flagged) pair for each run, or a `Counter` of such pairs."""
    seen = Counter(pairs)
    cells = seen[True, True], seen[False, True], seen[True, False], seen[False, False]
    # These are Jeffreys intervals. A bootstrap would give three right out of three the interval 1 to 1.
    tables = np.random.default_rng(0).dirichlet(np.add(cells, 0.5), _DRAWS).T
    estimates: dict[str, IntervalEstimate | None] = {}
    for name, ratio in _RATIOS.items():
        above, below = ratio(*cells)
        if below == 0:
            estimates[name] = None
            continue
        value = above / below
        low, high = np.quantile(np.divide(*ratio(*tables)), [0.025, 0.975])
        estimates[name] = IntervalEstimate(value, min(float(low), value), max(float(high), value))
    return Score(*cells, estimates["precision"], estimates["recall"], estimates["f1"], estimates["kappa"])
