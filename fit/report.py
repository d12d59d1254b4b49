"""Count the runs on which a model, with the rest of the loop detector, pages or warns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fit.model import MeasuredRun, Model


def counted(model: Model, runs: Sequence[MeasuredRun]) -> Counter[str]:
    """Return, for each group of runs, how many it has, and how many of them were paged and were at least warned of."""
    counts = Counter[str]()
    for each, signals in zip(runs, model.replay(runs), strict=True):
        paged = any(signal.severity == "page" for _, signal in signals)
        for group in each.run.groups:
            counts.update({group: 1, f"{group} paged": paged, f"{group} warned": bool(signals)})
    return counts


def show(title: str, counts: Counter[str]) -> None:
    print(title)
    for group in sorted(name for name in counts if not name.endswith((" paged", " warned"))):
        paged, warned = counts[f"{group} paged"], counts[f"{group} warned"]
        print(f"  {group}: {paged} paged and {warned} warned or paged, of {counts[group]}", flush=True)
