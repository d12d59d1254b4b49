"""Score the agent and the event that were named as a run's cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass

from mastwatch.judge.cause import Cause
from mastwatch.review.evaluation.labels import Label, spelling
from mastwatch.review.statistics import Share


@dataclass(frozen=True, slots=True)
class CauseScore:
    source: str
    runs: int
    named: int
    """The number of runs for which the source named a cause. A run with no named cause counts as a miss."""
    agent: Share
    event: Share

    def as_json(self) -> dict[str, object]:
        shares = {
            name: {
                "right": share.hits,
                "of": share.total,
                "accuracy": asdict(share.estimate) if share.estimate else None,
            }
            for name, share in (("agent", self.agent), ("event", self.event))
        }
        return {"source": self.source, "runs": self.runs, "named": self.named, **shares}


def score_causes(labels: Mapping[str, Label], sources: Mapping[str, Mapping[str, Cause | None]]) -> list[CauseScore]:
    """Score each source on the labelled runs that it saw, and the best constant guess on those that all saw."""
    if not labels:
        return []
    scores = [
        _score(source, [(labels[run], named[run]) for run in labels if run in named])
        for source, named in sources.items()
    ]
    common = [label for run, label in labels.items() if all(run in named for named in sources.values())]
    agents = _commonest(_name(label.agent) for label in common if label.agent is not None)
    events = _commonest(label.event for label in common if label.event is not None)
    return [*scores, CauseScore("constant", len(common), len(common), agents, events)]


def _score(source: str, pairs: list[tuple[Label, Cause | None]]) -> CauseScore:
    agents = [bool(c and _name(c.agent) == _name(label.agent)) for label, c in pairs if label.agent is not None]
    events = [bool(c and c.event == label.event) for label, c in pairs if label.event is not None]
    named = sum(cause is not None for _, cause in pairs)
    return CauseScore(source, len(pairs), named, Share(sum(agents), len(agents)), Share(sum(events), len(events)))


def _commonest(values: Iterable[object]) -> Share:
    counts = Counter(values)
    return Share(max(counts.values(), default=0), counts.total())


def _name(agent: str) -> str:
    return spelling(agent).strip().casefold()
