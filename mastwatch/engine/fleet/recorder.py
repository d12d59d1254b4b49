"""An engine's link to the fleet: it records the engine's runs, and holds what the engine was told of other runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mastwatch.bounded import Table
from mastwatch.config.detection import DetectionConfig
from mastwatch.config.money import Budget
from mastwatch.detectors.overrides import rules_for
from mastwatch.engine.fleet import baselines
from mastwatch.engine.fleet.records import FleetRecord, Location, RunSummary, SeriesOpinion, Spend
from mastwatch.engine.fleet.sample import MAX_STEPS, RunSample
from mastwatch.engine.live_run import LiveRun
from mastwatch.engine.opinions.messages import Opinion
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event, stable_id
from mastwatch.findings import Finding

# Past this many conversations, the service reads a conversation's state from its store.
MAX_CONVERSATIONS = 5_000


class Handover(NamedTuple):
    """What the detectors of a conversation's latest run pass on to those of its next."""

    conversation: str
    """As `conversation_key` gives it."""
    run_id: str
    state: bytes


def conversation_key(service: str, conversation: str) -> str:
    return stable_id(service, conversation)


class FleetRecorder:
    def __init__(self) -> None:
        self.usual: Mapping[str, baselines.Usual] = {}
        """By service. Whoever has the fleet's baselines sets it."""
        self._records: list[FleetRecord] = []
        self._handovers: dict[str, Handover] = {}
        # A run that has not closed is asked for its handover when the next one begins.
        self._conversations: Table[str, LiveRun | bytes] = Table(MAX_CONVERSATIONS)

    def take(self) -> tuple[list[FleetRecord], list[Handover]]:
        """Return what has been recorded since the last call."""
        taken = self._records, list(self._handovers.values())
        self._records, self._handovers = [], {}
        return taken

    def recall(self, handovers: Iterable[Handover]) -> None:
        """Take what is stored of these conversations, whose latest runs another engine may have watched."""
        for key, _, state in handovers:
            latest = self._conversations.get(key)
            if key not in self._handovers and (latest is None or isinstance(latest, bytes)):
                self._conversations.put(key, state)

    def join_conversation(self, run: LiveRun, conversation: str) -> None:
        key = conversation_key(run.record.service, conversation)
        earlier = self._conversations.get(key)
        self._conversations.put(key, run)
        if earlier is not None and not isinstance(earlier, bytes):
            earlier = earlier.suite.handover() if earlier.suite else None
        run.record.inherited = earlier or b""
        self.reopen(run)

    def reopen(self, run: LiveRun) -> None:
        """Give the run's detectors what it inherited."""
        if run.record.inherited and run.suite:
            run.suite.take_over(run.record.inherited)

    def follow(self, run: LiveRun, event: Event, config: DetectionConfig) -> Finding | None:
        """Take the event that the run has just counted."""
        record = run.record
        self.add_to_sample(run, record.events - 1, event)
        usual = self.usual.get(record.service)
        if usual is None or record.page or not (warning := baselines.check_run(record, usual)):
            return None
        return None if baselines.NAME in rules_for(config, record.service, "", None).disabled else warning

    def add_to_sample(self, run: LiveRun, index: int, event: Event) -> None:
        if index == 0 and event.time is not None and not run.record.digested:
            run.sample = RunSample()
        if sample := run.sample:
            sample.add(event, run.suite.step if run.suite else None)
            if sample.steps > MAX_STEPS:
                run.sample = None

    def spend(
        self, record: RunRecord, dollars: float, budgets: Iterable[Budget], now: float, *, is_estimate: bool
    ) -> None:
        if any(budget.per == "hour" or (budget.per == "conversation" and record.conversation) for budget in budgets):
            self._records.append(Spend(Location.latest(record), now, record.conversation, dollars, is_estimate))

    def add_opinion(self, record: RunRecord, opinion: Opinion, now: float) -> None:
        """Pass on a second opinion about the series of runs that ends with this one."""
        self._records.append(SeriesOpinion(Location.latest(record), now, opinion))

    def close(self, run: LiveRun, now: float) -> None:
        """Record the outcome of a run that has paused, ended or gone idle."""
        record = run.record
        if record.conversation and run.suite:
            self._hand_over(run, run.suite.handover())
        if record.state == "ended":
            record.inherited = b""
        if record.state == "paused" or record.digested:
            return
        record.digested, sample, run.sample = True, run.sample, None
        # A run that paged by itself has been reported already, so it is not compared with others.
        paged = any(incident.severity == "page" and incident.scope == "run" for incident in record.incidents_kept)
        content = sample.content(record) if sample and not paged else None
        self._records.append(
            RunSummary(Location.latest(record), now, *baselines.size_of(record), record.dollars, paged, content)
        )

    def _hand_over(self, run: LiveRun, state: bytes) -> None:
        record = run.record
        key = conversation_key(record.service, record.conversation)
        latest = self._conversations.get(key)
        # A run that only went quiet must not undo what a later one has handed over.
        if latest is run or (latest is None and not record.digested) or record.state in ("paused", "ended"):
            self._conversations.put(key, state)
            self._handovers[key] = Handover(key, record.id, state)
