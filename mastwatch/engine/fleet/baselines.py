"""What is normal for each service. A baseline only ever adds a warning: it hides nothing and pages nobody."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from statistics import median, quantiles
from typing import NamedTuple

import msgspec

from mastwatch import wording
from mastwatch.bounded import Table, keep_latest
from mastwatch.engine.fleet.records import Location, RunSummary
from mastwatch.engine.record import RunRecord
from mastwatch.findings import Finding

NAME = "baseline"
MAX_SERVICES = 200
RUNS_NEEDED, RELEASE_RUNS_NEEDED, HOURS_NEEDED = 100, 50, 24
_RELEASES_KEPT, _RUNS_KEPT, _HOURS_KEPT = 3, 200, 7 * 24
# A run is unusual if it is this many times the median, and also this many times the 99th percentile.
_TIMES_USUAL, _TIMES_HIGH = 10, 3
_RELEASE_TIMES = 2
_FEWEST_RUNS_IN_A_SURGE = 100


class Measure(NamedTuple):
    name: str
    floor: float
    """Below this a run is harmless, however unusual."""
    spell: Callable[[float], str]


MEASURES = (
    Measure("steps", 50, "{:,.0f}".format),
    Measure("tokens", 50_000, "{:,.0f}".format),
    Measure("duration", 300, wording.duration),
)
Size = tuple[float, float, float]
"""A value for each of the measures."""


class Usual(msgspec.Struct, array_like=True, frozen=True, gc=False):
    size: Size
    limit: Size


def size_of(record: RunRecord) -> tuple[int, int, float]:
    steps = record.messages + record.tool_calls + record.handoffs
    return steps, record.input_tokens + record.output_tokens, record.seconds


def check_run(record: RunRecord, usual: Usual) -> Finding | None:
    """Warn of a live run that is far larger than usual, once for each measure."""
    size, limit = size_of(record), usual.limit
    if size[0] <= limit[0] and size[1] <= limit[1] and size[2] <= limit[2]:
        return None
    for (name, _, spell), value, most, normal in zip(MEASURES, size, limit, usual.size, strict=True):
        if normal and value > most and name not in record.limits_passed:
            record.limits_passed.append(name)
            summary = f"The run has taken {value / normal:,.0f} times the {name} of a usual run"
            return _warning(
                Location.latest(record), f"unusual_{name}", f"{summary}: {spell(value)} against {spell(normal)}."
            )
    return None


class History(msgspec.Struct, array_like=True):
    """One service's latest runs."""

    sizes: dict[str, list[Size]] = {}
    """By release, the one that ran longest ago first."""
    hours: dict[int, int] = {}
    """How many runs finished in each hour that had any."""
    surged: int = 0
    """The latest hour that was far busier than usual."""


Saved = list[tuple[str, History]]


class Baselines:
    def __init__(self, saved: Saved | None = None) -> None:
        self.dropped = 0
        self._services: Table[str, History] = Table(MAX_SERVICES)
        self._services.load((service, (0.0, history)) for service, history in saved or ())
        self._usual: dict[str, Usual | None] = {}

    def save(self) -> Saved:
        return self._services.items()

    def usual(self) -> dict[str, Usual]:
        """Return what is usual in each service that has enough history."""
        known = self._usual
        self._usual = {name: known.get(name) or _usual(history) for name, history in self._services.items()}
        return {service: usual for service, usual in self._usual.items() if usual}

    def add(self, finished: RunSummary) -> Iterator[Finding]:
        location = finished.location
        history = self._services.get(location.service) or History()
        self.dropped += self._services.put(location.service, history) is not None
        yield from _count_run(history, finished)
        # A loop must not become what is usual.
        if finished.paged:
            return
        self._usual.pop(location.service, None)
        sizes = history.sizes.get(location.release, [])
        sizes.append((finished.steps, finished.tokens, finished.seconds))
        del sizes[:-_RUNS_KEPT]
        keep_latest(history.sizes, location.release, sizes, _RELEASES_KEPT)
        if len(sizes) == RELEASE_RUNS_NEEDED:
            yield from _compare_releases(history, location)


def _usual(history: History) -> Usual | None:
    sizes = [size for release in history.sizes.values() for size in release]
    if len(sizes) < RUNS_NEEDED:
        return None
    columns = list(zip(*sizes, strict=True))
    steps, tokens, seconds = usual = [median(column) for column in columns]
    limit = [
        max(measure.floor, _TIMES_USUAL * normal, _TIMES_HIGH * quantiles(column, n=100, method="inclusive")[-1])
        for measure, normal, column in zip(MEASURES, usual, columns, strict=True)
    ]
    return Usual((steps, tokens, seconds), (limit[0], limit[1], limit[2]))


def _compare_releases(history: History, location: Location) -> Iterator[Finding]:
    earlier = [release for release, sizes in history.sizes.items() if len(sizes) >= RUNS_NEEDED]
    if not earlier:
        return
    columns = (zip(*history.sizes[release], strict=True) for release in (earlier[-1], location.release))
    for (name, _, spell), before, after in zip(MEASURES, *columns, strict=True):
        (low, was, high), (new_low, now, new_high) = quantiles(before), quantiles(after)
        # Where runs come in a few sizes, the median jumps between them by chance. So the interquartile ranges
        # must not overlap either.
        parted = (now >= _RELEASE_TIMES * was and new_low > high) or (was >= _RELEASE_TIMES * now and new_high < low)
        if parted and min(was, now) >= 1:
            summary = (
                f"A usual run of release {location.release or '(none)'} takes {round(now / was, 2):g} times the {name} "
                f"of one of {earlier[-1] or '(none)'}: {spell(now)} against {spell(was)}."
            )
            yield _warning(location, f"release_{name}", summary)


def _count_run(history: History, finished: RunSummary) -> Iterator[Finding]:
    hour, hours = int(finished.at // 3600), history.hours
    if hour not in hours and len(hours) >= _HOURS_KEPT:
        del hours[min(hours)]
    count = hours[hour] = hours.get(hour, 0) + 1
    # Looking at every tenth run is as good, and a tenth of the work.
    if count < _FEWEST_RUNS_IN_A_SURGE or count % 10 or history.surged == hour or len(hours) <= HOURS_NEEDED:
        return
    others = [runs for at, runs in hours.items() if at != hour]
    usual = median(others)
    if count > max(_TIMES_USUAL * usual, _TIMES_HIGH * max(others)):
        history.surged = hour
        summary = (
            f"The service has had {count / usual:,.0f} times its usual runs this hour: {count:,} against {usual:,.0f}."
        )
        yield _warning(finished.location, "unusual_rate", summary)


def _warning(location: Location, pattern: str, summary: str) -> Finding:
    fix = "Check that the change is meant. If it is, the baseline will follow it."
    return location.finding(NAME, pattern, severity="warning", summary=summary, fix=fix)
