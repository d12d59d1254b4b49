"""A series is the runs that keep coming for one subject, or that start each other. This decides whether one loops."""

from __future__ import annotations

from bisect import insort
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from statistics import fmean, median
from typing import Literal

import msgspec

from mastwatch.engine.fleet import timing
from mastwatch.engine.fleet.records import Location, Quote, RunContent, RunSummary, is_quoted, packed_in_order
from mastwatch.progress.numbers import Trend
from mastwatch.progress.sketch import unpacked

Pattern = Literal["relaunch", "run_chain"]

_RUNS_KEPT = 24
_WORDS_KEPT, _HANDLED_KEPT, _OUTPUTS_KEPT = 1_500, 256, 12
# In a task with more codes than this, an output of a word or two would be found by chance.
_FEW_CODES = 64
# This many of the latest runs may bring something new, and the rest still be a loop.
_STRAY_RUNS = 2
# Runs that come more slowly than this are routine work. A series that is over more quickly is a burst of tests.
_LONGEST_GAP_SECONDS, _SHORTEST_LOOP_SECONDS = 1_200, 10
# Runs that come more quickly than this and overlap, by more than clocks differ, are a batch or independent callers.
_OVERLAP_SECONDS, _SKEW_SECONDS = 30, 1
_FEWEST_TRIGGERED = 2
# A relaunch is reported only if independent callers would space their runs like this with at most this probability. The
# index is the number of other signs that a machine starts the runs.
_MAX_CHANCE = (0.001, 0.003, 0.015, 1.0)
# This applies instead if there is no such sign, and each run opens a conversation of its own.
_MAX_CHANCE_OF_NEW_CALLERS = 1e-10
# Each further run is another chance of a coincidence. Past this many runs the probability must shrink, down to a floor.
_FIRST_RUNS, _SMALLEST_CHANCE = 10, 1e-6
# A rewording brings a few new words. Each pair is a number of new words in a run, and their share of what the run says.
_REWORDING = {"relaunch": ((6, 0.5), (15, 0.25)), "run_chain": ((10, 0.6), (20, 0.35))}
_RUNS_COMPARED_FOR_REWORDING = 5
# However new its words are, a chain in which nothing else changes is reported after this many runs.
_LONGEST_TALK = 200
# A number has a trend if its moving average of direction has reached this, which takes three changes the same way.
_TREND = 0.5
# A whole number that rises by no more than this in each run is counting the runs.
_COUNTER_STEP = 3
# An id also rises, but by less than this share of its size.
_ID_DRIFT = 0.2
_NEW_PERIOD_RUNS = 5


class SeriesRun(msgspec.Struct, array_like=True, gc=False):
    """One run of a series."""

    started: float
    ended: float
    location: Location
    agent: str
    conversation: str
    failed: bool
    tokens: int
    dollars: float | None
    quotes_earlier: bool
    """Its task quotes the output of one of the runs just before it."""
    triggered: bool
    """That output was the earlier run's own, and not an echo of its task. So the earlier run set this one off."""
    fruitless: bool
    said: int
    """How many different words it wrote."""
    said_new: int
    """How many of those were new to the series."""
    fills_template: bool
    """It wrote the same as the run before but for a few new words, as when a template is filled in for a new item."""
    numbers: dict[int, float]

    @property
    def actor(self) -> tuple[str, str]:
        return self.location.service, self.agent


class Series(msgspec.Struct, array_like=True):
    runs: list[SeriesRun] = []
    count: int = 0
    """The number of its runs, including those that are no longer kept."""
    regular_runs: int = 0
    """At how many of them the series was found to be on a schedule."""
    words: bytes = b""
    """The packed codes of the words that its runs have seen."""
    said: bytes = b""
    """Those of the words that the latest run wrote."""
    handled: list[int] = []
    first_numbers: dict[int, float] = {}
    outputs: list[Quote] = []
    """What the latest runs wrote, latest first. `receipts` has the ids that they were given for writing it."""
    receipts: list[int] = []

    def quoted_in(self, content: RunContent, heard: set[int]) -> Quote | None:
        """Return the output of a recent run that the new run's task quotes, if any."""
        latest = self.runs[-1]
        if content.started <= latest.started or content.started > latest.ended + _LONGEST_GAP_SECONDS:
            return None
        short = len(heard) <= _FEW_CODES
        quoted = [
            output
            for output in self.outputs
            if (output.telling or (short and not output.echo)) and is_quoted(unpacked(output.codes), heard)
        ]
        return max(quoted, key=lambda output: (not output.echo, len(output.codes)), default=None)

    def add(self, finished: RunSummary, content: RunContent, quote: Quote | None) -> SeriesRun:
        seen = unpacked(self.words)
        task, said, learned = unpacked(content.task), unpacked(content.said), unpacked(content.learned)
        triggered = quote is not None and not quote.echo
        # The ids of a chain's own messages are not new items, whichever run passes them on.
        items = set(content.handled).difference(self.handled, self.receipts + content.passing if triggered else ())
        # A dispatcher may word its order for one ticket anew. From anyone else, new words are a new request.
        reworded = content.named and not content.addressed and not triggered
        news = (
            bool(items)
            or len(learned - seen) > 1 + len(learned) // 50
            or (not reworded and len(task - seen) > len(task) // 50)
        )
        fresh = said - task - seen
        run = SeriesRun(
            started=content.started,
            ended=content.ended,
            location=finished.location,
            agent=content.agent,
            conversation=content.conversation,
            failed=content.failed,
            tokens=finished.tokens,
            dollars=finished.dollars,
            quotes_earlier=quote is not None,
            triggered=triggered,
            fruitless=bool(self.runs) and not news,
            said=len(said),
            said_new=len(fresh),
            fills_template=0 < len(fresh) <= len(said) / 2 and fresh == said - task - unpacked(self.said),
            numbers=content.numbers,
        )
        insort(self.runs, run, key=lambda run: run.started)
        del self.runs[:-_RUNS_KEPT]
        self.count, self.said = self.count + 1, content.said
        self.words = packed_in_order(task.union(said, learned, seen if len(seen) < _WORDS_KEPT else ()))
        self.handled = [*self.handled, *items][-_HANDLED_KEPT:]
        self.first_numbers = {slot: self.first_numbers.get(slot, value) for slot, value in content.numbers.items()}
        self.outputs = (content.outputs + self.outputs)[:_OUTPUTS_KEPT]
        self.receipts = (content.receipts + self.receipts)[:_OUTPUTS_KEPT]
        return run

    def loop(self, content: RunContent, needed: int) -> Pattern | None:
        """Return the kind of loop that the latest runs make, once `needed` of them have brought nothing."""
        needed = min(needed, _RUNS_KEPT - _STRAY_RUNS - 1)
        latest = self.runs[-needed - _STRAY_RUNS :]
        if sum(run.fruitless for run in latest) < needed or not latest[-1].fruitless:
            return None
        if latest[-1].started - self.runs[0].started < _SHORTEST_LOOP_SECONDS:
            return None
        pattern: Pattern | None = None
        if self._is_a_chain(needed):
            pattern = "run_chain" if self._comes_back_to_its_agents() else None
        elif self._relaunched(content, needed):
            pattern = "relaunch"
        return None if pattern is None or self._says_more(pattern) or self._advances(latest) else pattern

    def _is_a_chain(self, needed: int) -> bool:
        """Whether each recent run was started by an earlier one. In a pipeline, the first stage never is."""
        chained = list(dropwhile(lambda run: not run.quotes_earlier, _since_news(self.runs)))
        latest = self.runs[-max(needed, len(chained)) :]
        # With few stock phrases, a run's output often echoes its task by chance, so only some runs must be triggered.
        triggered = sum(run.triggered for run in latest) >= _FEWEST_TRIGGERED
        take_turns = all(one.actor != other.actor and one.ended <= other.started for one, other in pairwise(latest))
        return all(run.quotes_earlier for run in latest) and (triggered or take_turns)

    def _comes_back_to_its_agents(self) -> bool:
        """A long pipeline of different agents is no loop, and nor is a scheduled run that is handed its last report."""
        actors = {run.actor for run in self.runs}
        if len(actors) > 1:
            return len(actors) <= len(self.runs) / 2
        spans = _spans(self.runs)
        return median(timing.idle_times(spans)) < timing.LONG_IDLE_SECONDS or not timing.is_regular(spans)

    def _relaunched(self, content: RunContent, needed: int) -> bool:
        # A run that another one triggered has that run's timing, so it says nothing about a relaunch.
        runs = [run for run in self.runs if not run.triggered]
        if len(runs) <= needed:
            return False
        spans = _spans(runs)
        gap, idle = median(timing.intervals_of(spans)), timing.idle_times(spans)
        overlapping = min(idle[-needed:]) < -_SKEW_SECONDS
        if gap > _LONGEST_GAP_SECONDS or (overlapping and gap < _OVERLAP_SECONDS):
            return False
        # Runs that each start at once from the last one's words can be as regular as a schedule, but are not one.
        echoes = all(run.quotes_earlier for run in runs[-needed:])
        failing = all(run.failed for run in runs[-needed:])
        if not (echoes and median(idle) < timing.LONG_IDLE_SECONDS / 2) and self._is_on_a_schedule(spans, failing):
            return False
        # The timing may give a relaunch away over all the runs that are kept, or only since the last useful one.
        recent = _spans(_since_news(runs))
        chance = min(map(timing.chance_if_independent, [spans, recent] if len(recent) > needed else [spans]))
        return chance <= self._chance_allowed(content, failing)

    def _chance_allowed(self, content: RunContent, failing: bool) -> float:
        signs = content.named + (not content.addressed) + (failing or (content.named and content.stamped))
        if not signs and len({run.conversation for run in self.runs}) > len(self.runs) / 2:
            return _MAX_CHANCE_OF_NEW_CALLERS
        allowed = _MAX_CHANCE[signs]
        return allowed if allowed == 1 else max(_SMALLEST_CHANCE, allowed * min(1, _FIRST_RUNS / self.count) ** 3)

    def _is_on_a_schedule(self, spans: Sequence[timing.Span], failing: bool) -> bool:
        if timing.is_regular(spans, failing=failing, trusted=self.regular_runs >= _RUNS_KEPT):
            self.regular_runs += 1
            return True
        # If a schedule's period was changed, only its latest runs are regular.
        return len(spans) > 2 * _NEW_PERIOD_RUNS and timing.is_regular(spans[-_NEW_PERIOD_RUNS:], failing=failing)

    def _says_more(self, pattern: Pattern) -> bool:
        """Whether the latest runs write something new, and not only the same in other words."""
        if pattern == "run_chain" and self.count > _LONGEST_TALK:
            return False
        latest = self.runs[-_RUNS_COMPARED_FOR_REWORDING:]
        if sum(not run.fills_template for run in latest) <= 1:
            return True
        new, said = fmean(run.said_new for run in latest), fmean(run.said for run in latest)
        return not any(new <= words and new <= share * said for words, share in _REWORDING[pattern])

    def _advances(self, latest: Sequence[SeriesRun]) -> bool:
        """Whether some number keeps moving one way, in every run or, as in haggling, in every other one."""
        for stride in (1, 2) if latest[-1].quotes_earlier else (1,):
            runs = self.runs[::-stride][: len(latest)][::-1]
            for slot, value in runs[-1].numbers.items():
                readings = [(run.started, run.numbers[slot]) for run in runs if slot in run.numbers]
                first = min(self.first_numbers.get(slot, value), readings[0][1])
                if len(readings) > max(3, len(runs) / 2) and _is_progress(readings, first, stride):
                    return True
        return False


def _is_progress(readings: Sequence[tuple[float, float]], first: float, stride: int) -> bool:
    """Whether a number's readings, each with its time, move one way and are not a counter, an id or a clock."""
    trend, changes, waits, is_clock = Trend(readings[0][1]), [], [], True
    for (earlier, _), (later, value) in pairwise(readings):
        if value != trend.value:
            trend.move_to(value, later - earlier)
            changes.append(trend.change)
            waits.append(later - earlier)
            is_clock &= trend.is_clock
    if 2 * len(changes) < len(readings) - 1 or abs(trend.direction) < _TREND or min(changes) < 0 < max(changes):
        return False
    if trend.direction < 0:
        return True
    is_counter = all(change.is_integer() and change <= _COUNTER_STEP * stride for change in changes)
    # Runs that back off may report their delay, which grows just as the waits between them do.
    is_delay = waits[-1] >= 3 * waits[0] and changes[-1] >= 3 * changes[0]
    return not (is_counter or is_delay or is_clock) and trend.value - first >= _ID_DRIFT * trend.value


def _since_news(runs: Sequence[SeriesRun]) -> Sequence[SeriesRun]:
    """Return the latest run that achieved something, and those after it."""
    return runs[max((at for at, run in enumerate(runs) if not run.fruitless), default=0) :]


def _spans(runs: Sequence[SeriesRun]) -> list[timing.Span]:
    return [(run.started, run.ended) for run in runs]
