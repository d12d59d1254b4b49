"""Compute the features of labelled runs, fit the trees on them, and replay runs through the loop detector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from fit.runs import Run
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.loop.detector import LoopDetector
from mastwatch.detectors.step import ScoredStep
from mastwatch.detectors.stepper import Stepper
from mastwatch.findings import Signal
from mastwatch.progress.features import INPUT_NAMES

# More of an input that ends in one of these can only make a step look healthier, and of the next only less healthy.
# Such constraints keep the trees sensible on runs that are unlike any in the fit.
_SIGNS_OF_PROGRESS = (
    "new_action_words",
    "new_result_words",
    "new_result_share",
    "new_value_share",
    "supplied_words",
    "advancing_trend",
    "trend_to_an_end",
    "words_between",
    "_plainly_new",
    "new_calls_between",
    "trend_between",
)
_SIGNS_OF_A_LOOP = ("same_step", "same_result", "same_result_shape", "same_step_shape", "since_plainly_new")

SETTINGS = {
    "objective": "binary",
    "num_iterations": 120,
    "num_leaves": 48,
    "learning_rate": 0.15,
    # No tree sees every input, so the score does not depend too much on any one.
    "feature_fraction": 0.4,
    "min_data_in_leaf": 100,
    "lambda_l2": 30,
    "max_bin": 31,
    "monotone_constraints": [
        1 if name.endswith(_SIGNS_OF_A_LOOP) else -name.endswith(_SIGNS_OF_PROGRESS) for name in INPUT_NAMES
    ],
    "use_missing": False,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
# What a step weighs, by its run's group. A real loop is rare, and a finished team may have looped for a while.
WEIGHTS = {
    "loops": 20.0,
    "successes": 4.0,
    "teams": 2.0,
    "logs": 4.0,
    "stuck scenarios": 16.0,
    "busy scenarios": 6.0,
    "busy scripts": 6.0,
    "stuck scripts": 3.0,
}
# A run's labelled steps together weigh at most as much as this many, so that long runs do not drown short ones.
MAX_STEPS_WEIGHED = 16
_CONFIG = DetectionConfig()


@dataclass
class MeasuredRun:
    run: Run
    steps: list[ScoredStep]
    scored: list[ScoredStep]
    """The steps that the model is asked about. Each has one row in the two arrays."""
    inputs: np.ndarray
    labels: np.ndarray
    """-1 where there is no label."""


def _raise(name: str, error: Exception) -> None:
    raise error


def measure(run: Run) -> MeasuredRun:
    stepper, steps, scored, inputs = Stepper(), [], [], []
    for index, event in enumerate(run.events):
        step = stepper.step(index, event, _CONFIG, _raise, scored=False)
        if step.kind in LoopDetector.kinds:
            steps.append(step)
        if measured := step.measured:
            if measured.inputs is not None:
                scored.append(step)
                inputs.append(measured.inputs)
            # The replay needs none of these, and together they would take gigabytes.
            measured.action = measured.result = measured.inputs = None
    labels = [-1 if run.labels[step.index] is None else run.labels[step.index] for step in scored]
    rows = np.array(inputs, dtype=np.float32).reshape(-1, len(INPUT_NAMES))
    return MeasuredRun(run, steps, scored, rows, np.array(labels, dtype=np.int8))


def _weight(measured: MeasuredRun) -> float:
    by_group = next((weight for group, weight in WEIGHTS.items() if group in measured.run.groups), 1.0)
    return by_group * min(1.0, MAX_STEPS_WEIGHED / max(np.count_nonzero(measured.labels >= 0), 1))


class Model:
    def __init__(self, runs: Sequence[MeasuredRun]) -> None:
        inputs, labels = np.concatenate([each.inputs for each in runs]), np.concatenate([each.labels for each in runs])
        weights = np.repeat([_weight(each) for each in runs], [len(each.labels) for each in runs])
        known = labels >= 0
        self._booster = lightgbm.train(SETTINGS, lightgbm.Dataset(inputs[known], labels[known], weight=weights[known]))

    def as_json(self) -> dict[str, Any]:
        """Return the model as `model.json` holds it."""

        def tree(node: dict[str, Any]) -> Any:
            if "leaf_value" in node:
                return round(node["leaf_value"], 3)
            threshold = round(node["threshold"], 4)
            return [node["split_feature"], threshold, tree(node["left_child"]), tree(node["right_child"])]

        trees = [tree(each["tree_structure"]) for each in self._booster.dump_model()["tree_info"]]
        return {"inputs": INPUT_NAMES, "trees": trees}

    def replay(self, runs: Sequence[MeasuredRun]) -> list[list[tuple[int, Signal]]]:
        """Return the loop detector's signals on each run, up to its first page, each with the index of its event."""
        inputs = np.concatenate([each.inputs for each in runs])
        scores = self._booster.predict(inputs, num_threads=1).tolist() if len(inputs) else []
        for step, score in zip((step for each in runs for step in each.scored), scores, strict=True):
            step.score = score
        return [_signals(each.steps) for each in runs]


def _signals(steps: list[ScoredStep]) -> list[tuple[int, Signal]]:
    detector, signals = LoopDetector(), []
    for step in steps:
        step.fruitless = step.waiting = step.ends_wait = False
        if signal := detector.observe(step):
            signals.append((step.index, signal))
            if signal.severity == "page":
                break
    return signals
