"""The loop model: gradient-boosted trees that estimate whether a run has been looping long enough to page someone.

`make fit` writes the trees to `model.json`.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from mastwatch.progress.extractor import MeasuredStep
from mastwatch.progress.features import INPUT_NAMES

LogOdds = Callable[[Sequence[float]], float]


def score(step: MeasuredStep) -> float:
    """Return a number from 0 (surely working) to 1 (surely looping). A plainly new step scores 0."""
    return 0.0 if step.inputs is None else 1 / (1 + math.exp(-load()(step.inputs)))


@cache
def load() -> LogOdds:
    """Read and compile the model. Call this at start-up, so that no step has to wait for it."""
    model = json.loads((files(__package__) / "model.json").read_bytes())
    if tuple(model["inputs"]) != INPUT_NAMES:
        raise ValueError("model.json was fitted on other features: run `make fit`")
    return compile_trees(model["trees"])


def compile_trees(trees: list[Any]) -> LogOdds:
    """Write the trees as one Python expression, which runs five times as fast as walking them.

    A tree is either a leaf's value or a list: the index of an input, a threshold, the tree for inputs up to the
    threshold, and the tree for those above it. Only numbers from the file reach the expression.
    """

    def expression(tree: Any) -> str:
        if not isinstance(tree, list):
            return repr(float(tree))
        index, threshold, low, high = tree
        return f"({expression(low)} if x{int(index)} <= {float(threshold)!r} else {expression(high)})"

    # Python compares two floats in local variables faster than any other pair of numbers.
    names = ", ".join(f"x{index}" for index in range(len(INPUT_NAMES)))
    function = eval(f"lambda {names}: sum(({', '.join(map(expression, trees))},))")
    return lambda inputs: function(*map(float, inputs))
