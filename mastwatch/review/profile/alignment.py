"""Rate alignment: 2 if people intervene during a run, 1 if they set its limits beforehand, 0 if it is built in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from mastwatch.config.detection import DetectionConfig, Override
from mastwatch.config.profile import AspectName
from mastwatch.review.profile.aspects import Level
from mastwatch.review.profile.shape import Intervention, Shape

_SIGNS: dict[Intervention, tuple[int, str, tuple[AspectName, ...]]] = {
    "approval": (2, "waited for a person before a call", ("action management", "resource utilisation")),
    "pause": (2, "waited for a person", ("orchestration",)),
    "reply": (2, "took a message from the user after the work had begun", ("communication protocol",)),
    "nudge": (2, "had an operator's message put before an agent", ("prompt engineering",)),
    "operator": (2, "ended on an operator's request", ("orchestration",)),
    "guard": (1, "ended at a limit that the guard enforces", ("orchestration",)),
}
_CEILINGS = ("max_steps", "max_tokens", "max_run_seconds")


def alignment_levels(
    service: str, shapes: Sequence[Shape], detection: DetectionConfig, autonomy: Mapping[AspectName, Level]
) -> dict[AspectName, Level]:
    levels = {
        aspect: Level(0, "It never varies, so only the design sets it.")
        if level.value == 0
        else Level(None, "No limit or intervention shows in the runs or the settings.")
        for aspect, level in autonomy.items()
    }
    for aspect, level in (*_in_runs(shapes), *_in_settings(service, detection)):
        if (level.value or 0) > (levels[aspect].value or 0):
            levels[aspect] = level
    return levels


def _in_runs(shapes: Sequence[Shape]) -> Iterator[tuple[AspectName, Level]]:
    for sign, (value, what, aspects) in _SIGNS.items():
        if runs := sum(sign in shape.interventions for shape in shapes):
            yield from ((aspect, Level(value, f"{runs} of {len(shapes)} runs {what}.")) for aspect in aspects)
    if runs := sum(shape.run.stoppable for shape in shapes):
        yield "orchestration", Level(2, f"An operator could have stopped {runs} of {len(shapes)} runs.")


def _in_settings(service: str, detection: DetectionConfig) -> Iterator[tuple[AspectName, Level]]:
    tables: list[DetectionConfig | Override] = [
        detection,
        *(override for override in detection.overrides if fnmatchcase(service, override.service)),
    ]
    if any(table.allowed_tools not in (None, ("*",)) for table in tables):
        level = Level(1, "The settings list the allowed tools.", "settings")
        yield from (("role definition", level), ("resource utilisation", level))
    if any(fnmatchcase(service, requirement.service) for requirement in detection.require):
        yield "action management", Level(1, "The settings name a required step.", "settings")
    if any(fnmatchcase(service, budget.service) for budget in detection.budgets):
        yield "orchestration", Level(1, "The settings give a budget.", "settings")
    if ceilings := [key for key in _CEILINGS for t in tables if key in t.model_fields_set and getattr(t, key)]:
        yield "orchestration", Level(1, f"The settings give {ceilings[0]}.", "settings")
