"""The one reader of every engine's records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Set

import msgspec

from mastwatch.config.detection import DetectionConfig
from mastwatch.config.service import RunsConfig
from mastwatch.detectors.overrides import rules_for
from mastwatch.engine.fleet import baselines, budgets, loops
from mastwatch.engine.fleet.records import FleetRecord, SeriesOpinion, Spend
from mastwatch.engine.opinions.messages import Opinion, Request
from mastwatch.findings import Finding

_QUIET_SECONDS = RunsConfig().idle_seconds

Consult = Callable[[Sequence[Request]], Sequence[Opinion]]
"""Takes requests for a second opinion, and returns the answers that it has at once."""


class _Memory(msgspec.Struct):
    """A stored format: add fields with defaults, and never rename one."""

    streaks: loops.Saved = []
    accounts: budgets.Saved = msgspec.field(default_factory=lambda: ([], []))
    histories: baselines.Saved = []


class Fleet:
    """No I/O and no clock. The memory is bounded, and the same records give the same findings."""

    def __init__(self, quiet_seconds: float = _QUIET_SECONDS, memory: bytes | None = None) -> None:
        """A page fires for at least `quiet_seconds`. Raises `ValueError` for a `memory` that cannot be read."""
        saved = msgspec.msgpack.decode(memory, type=_Memory) if memory else _Memory()
        self.baselines = baselines.Baselines(saved.histories)
        self.loop_runs: set[tuple[str, str]] = set()
        """Each run that the latest `read` found in a loop, with the loop's id. A loop's finding names only a few."""
        self._loops = loops.LoopsAcrossRuns(quiet_seconds, saved.streaks)
        self._budgets = budgets.SharedBudgets(quiet_seconds, saved.accounts)

    @property
    def dropped(self) -> int:
        """How many subjects, accounts and histories have been let go at a limit."""
        return self._loops.dropped + self._budgets.dropped + self.baselines.dropped

    def memory(self) -> bytes:
        return msgspec.msgpack.encode(_Memory(self._loops.save(), self._budgets.save(), self.baselines.save()))

    def forget_text(self, run_ids: Set[str]) -> None:
        """Drop the text that comes from deleted runs. Their counts stay, so that deleting runs cannot hide a loop."""
        self._loops.forget_text(run_ids)
        self._budgets.forget_text(run_ids)

    def read(
        self,
        records: Iterable[FleetRecord],
        config: DetectionConfig,
        failed: Callable[[Exception], None],
        consult: Consult | None = None,
    ) -> list[Finding]:
        """Return the findings that the records lead to. A page that goes on comes again, with its present numbers.

        With `consult`, long series of runs get second opinions. An answer that takes time comes back as a record.
        """
        found: dict[str, Finding] = {}
        self.loop_runs = set()
        for record in sorted(records, key=lambda record: record.location.time or record.at):
            rules = rules_for(config, record.location.service, "", None)
            try:
                findings = list(self._findings(record, rules))
            except Exception as error:
                failed(error)
                continue
            if consult and (request := self._loops.request_opinion(record, config)):
                pages = (self._loops.take_opinion(opinion) for opinion in consult([request]))
                findings += filter(None, pages)
            for finding in findings:
                # A chain may pass through several services. Its page follows the settings of the one that it alerts.
                own = rules_for(config, finding.service, "", None)
                if finding.detector not in own.disabled:
                    finding.muted = "shadow" if own.shadow and finding.severity == "page" else None
                    found[finding.id] = finding
                    self.loop_runs.update((run_id, finding.id) for run_id in finding.runs)
        return list(found.values())

    def _findings(self, record: FleetRecord, rules: DetectionConfig) -> Iterator[Finding]:
        if isinstance(record, Spend):
            yield from self._budgets.add(record, rules)
            return
        if isinstance(record, SeriesOpinion):
            yield from filter(None, [self._loops.take_opinion(record.opinion)])
            return
        yield from self.baselines.add(record)
        if record.content and (page := self._loops.add(record, record.content, rules)):
            yield page
