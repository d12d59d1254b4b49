"""Which run is checked next. No I/O and no clock; every operation takes constant time per run."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from mastwatch.bounded import Table
from mastwatch.config.judge import JudgeConfig
from mastwatch.events import stable_id

Trigger = Literal["end", "warning", "periodic", "failure"]
# The triggers are in order of priority. Losing an `end` check biases the sample, while a lost `periodic` check is made
# up for by the next one.
TRIGGERS: tuple[Trigger, ...] = ("end", "warning", "periodic", "failure")
SAMPLE_TRIGGERS = ("periodic", "end")


def is_sampled(run_id: str, rate: float) -> bool:
    """Whether the run is in the random sample. Only its id decides, so all workers agree, also after a restart."""
    return int(stable_id("judge sample", run_id), 16) < rate * 2**64


@dataclass(frozen=True, slots=True)
class Job:
    run_id: str
    trigger: Trigger
    over: bool
    attempt: int = 1
    paged: bool = False


@dataclass(slots=True)
class _LiveRun:
    steps: int = 0
    steps_when_queued: int = 0
    warned: bool = False


class Schedule:
    def __init__(self, config: JudgeConfig, max_runs: int, dropped: Callable[[], None]) -> None:
        self._config = config
        self._dropped = dropped
        self._watched: Table[str, _LiveRun] = Table(max_runs)
        # Every wait is equally long, so the order of insertion is the order in which they fall due.
        self._timers: OrderedDict[str, float] = OrderedDict()
        self._queues: dict[Trigger, OrderedDict[str, Job]] = {trigger: OrderedDict() for trigger in TRIGGERS}
        self._busy: set[str] = set()

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def progressed(self, run_id: str, steps: int, now: float) -> None:
        """A live run of the sample now has `steps` events."""
        watch = self._watch(run_id)
        watch.steps = steps
        if steps - watch.steps_when_queued >= self._config.every_steps:
            self._queue_periodic(run_id)
        elif steps > watch.steps_when_queued:
            self._timers.setdefault(run_id, now + self._config.every_seconds)

    def warned(self, run_id: str, paged: bool = False) -> None:
        if self._config.warning_checks_per_run:
            self._watch(run_id).warned = True
            self._add(Job(run_id, "warning", over=False, paged=paged))

    def ended(self, run_id: str, sampled: bool, failed: bool = False) -> None:
        watch = self._watched.pop(run_id)
        self._timers.pop(run_id, None)
        if sampled:
            # The `end` check covers everything that these queued checks would have seen.
            self._queues["periodic"].pop(run_id, None)
            self._queues["warning"].pop(run_id, None)
            self._add(Job(run_id, "end", over=True))
        elif watch and watch.warned:
            self._add(Job(run_id, "warning", over=True))
        elif failed and self._config.explain_failures and self._config.warning_checks_per_run:
            self._add(Job(run_id, "failure", over=True))

    def take(self, now: float) -> Job | None:
        """Return the most urgent job of a run that is not being checked. Pass it to `finish` afterwards."""
        if self._timers:
            run_id, due = next(iter(self._timers.items()))
            if due <= now and len(self) < self._config.queue_size:
                self._queue_periodic(run_id)
        for queue in self._queues.values():
            for run_id in queue:
                if run_id not in self._busy:
                    self._busy.add(run_id)
                    return queue.pop(run_id)
        return None

    def finish(self, job: Job, again: bool = False) -> None:
        self._busy.discard(job.run_id)
        if again and (job.over or job.run_id in self._watched):
            self._add(replace(job, attempt=job.attempt + 1))

    def _watch(self, run_id: str) -> _LiveRun:
        watch = self._watched.get(run_id) or _LiveRun()
        # The table fills up only with runs that moved to another worker, because the engine reports the end of all
        # others.
        if evicted := self._watched.put(run_id, watch):
            self._timers.pop(evicted[0], None)
        return watch

    def _queue_periodic(self, run_id: str) -> None:
        watch = self._watch(run_id)
        watch.steps_when_queued = watch.steps
        self._timers.pop(run_id, None)
        if self._config.periodic_checks_per_run:
            self._add(Job(run_id, "periodic", over=False))

    def _add(self, job: Job) -> None:
        queue = self._queues[job.trigger]
        # A job reads the run when it starts, so one queued job for each run is enough.
        if job.run_id not in queue or job.over or job.paged:
            queue[job.run_id] = job
        if len(self) > self._config.queue_size:
            next(queue for queue in reversed(self._queues.values()) if queue).popitem()
            self._dropped()
