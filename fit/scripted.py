"""The tests' scripted cases, written out with seeds that the tests do not use."""

from __future__ import annotations

from collections.abc import Iterator

from fit.runs import Label, Run
from tests.detectors import busy_calls, busy_talk, stuck_calls, stuck_talk
from tests.detectors.script import Case, Script, in_form

SEEDS = range(100, 104)
# A stuck case is labelled from this share of the way to its deadline.
LABELLED_FROM = 0.7


def scripted() -> Iterator[Run]:
    """Cases that depend on timing are left out, because they are for the wait rules to decide."""
    for module in (busy_calls, busy_talk, stuck_calls, stuck_talk):
        for case in module.CASES:
            if not case.timed:
                yield from (_run(case, seed) for seed in SEEDS)


def _run(case: Case, seed: int) -> Run:
    script = Script(seed)
    case.write(script)
    form = "fingerprints" if seed == SEEDS[0] and not case.text else "plain"
    events = [reported for event in script.events for reported in in_form(event, form)]
    if script.deadline is None:
        return Run(f"{case.name}:{seed}", "scripted", events, [0] * len(events), {"busy scripts"})
    labels: list[Label] = [1 if at >= LABELLED_FROM * script.deadline else None for at in range(len(events))]
    return Run(f"{case.name}:{seed}", "scripted", events, labels, {"stuck scripts"}, due=script.deadline)
