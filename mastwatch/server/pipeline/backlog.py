"""The queue in which assembled events wait for the engine.

Services take turns, so that a flood from one service does not delay another's alerts. Work is measured in weight: an
event weighs 1, and more if its text is long.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from mastwatch.events import Event

# Analysis time and memory both grow with the length of an event's text, so every this many characters add 1 to its
# weight.
CHARS_PER_WEIGHT = 2048


@dataclass(slots=True)
class RunSegment:
    """Consecutive events of one run, each with its arrival time and its weight."""

    serial: int
    began: float
    events: list[tuple[Event, float, int]] = field(default_factory=list)


@dataclass(slots=True)
class _Queue:
    """One service's events. A run's events are taken together, because a pipeline step has a fixed cost per run."""

    segments: deque[RunSegment] = field(default_factory=deque)
    growing: dict[tuple[str, str], RunSegment] = field(default_factory=dict)
    weight: int = 0

    def take(self, share: int, taken: list[RunSegment]) -> int:
        """Move events of about `share` weight to `taken`, and return their actual weight."""
        used = 0
        while self.segments and used < share:
            segment, count = self.segments[0], 0
            first = segment.events[0][0]
            # The run's later events start a new segment at the back, or a run that floods would always stay in front.
            if self.growing.get((first.run, first.execution)) is segment:
                del self.growing[first.run, first.execution]
            while count < len(segment.events) and used < share:
                used += segment.events[count][2]
                count += 1
            taken.append(RunSegment(segment.serial, segment.began, segment.events[:count]))
            del segment.events[:count]
            if not segment.events:
                self.segments.popleft()
        self.weight -= used
        return used


class Backlog:
    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}
        self.mark = 0
        """The serial number of the latest segment. Pass it to `has_passed` later."""

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(self, events: Iterable[Event], arrived: float) -> None:
        for event in events:
            queue = self._queues.get(event.service) or self._queues.setdefault(event.service, _Queue())
            segment = queue.growing.get((event.run, event.execution))
            if segment is None:
                self.mark += 1
                segment = queue.growing[event.run, event.execution] = RunSegment(self.mark, arrived)
                queue.segments.append(segment)
            weight = 1 + (len(event.text or "") + len(event.args or "") + len(event.result or "")) // CHARS_PER_WEIGHT
            segment.events.append((event, arrived, weight))
            queue.weight += weight

    def take(self, weight: int) -> tuple[list[RunSegment], list[RunSegment]]:
        """Take about this much weight, as two lists: the quieter services' events, and the busiest service's.

        Each service gets an equal share, and the part that one does not use goes to the others.
        """
        quieter: list[RunSegment] = []
        busiest: list[RunSegment] = []
        lightest_first = sorted(self._queues.items(), key=lambda item: item[1].weight)
        for served, (service, queue) in enumerate(lightest_first):
            left = len(lightest_first) - served
            weight -= queue.take(max(1, weight // left), quieter if left > 1 else busiest)
            if not queue.segments:
                del self._queues[service]
        return quieter, busiest

    def weights(self) -> dict[str, int]:
        return {service: queue.weight for service, queue in self._queues.items()}

    def has_passed(self, mark: int) -> bool:
        """Whether every event that had been added when `self.mark` was `mark` has now been taken."""
        return all(queue.segments[0].serial > mark for queue in self._queues.values())

    def complete_until(self, read_until: float) -> float:
        """Return an arrival time up to which every event has been taken."""
        return min([read_until, *(queue.segments[0].began for queue in self._queues.values())])
