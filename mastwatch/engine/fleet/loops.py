"""Loops across runs: a task that keeps being launched again, and runs that keep starting each other."""

from __future__ import annotations

from collections.abc import Sequence, Set
from itertools import chain, pairwise

import msgspec

from mastwatch import wording
from mastwatch.bounded import Table
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.overrides import rules_for
from mastwatch.detectors.sentences import with_reason
from mastwatch.engine.fleet import timing
from mastwatch.engine.fleet.records import CODE_BYTES, FleetRecord, Location, Quote, RunContent, RunSummary
from mastwatch.engine.fleet.series import Pattern, Series, SeriesRun
from mastwatch.engine.opinions.messages import Opinion, Request
from mastwatch.engine.opinions.schedule import SERIES_PACE, Schedule
from mastwatch.findings import SECOND_OPINION, Finding
from mastwatch.progress.sketch import unpacked

NAME = "across_runs"

# Most subjects are seen once. Those are kept apart, so that a flood of them cannot push out one that recurs.
MAX_NEW_SUBJECTS, MAX_RECURRING_SUBJECTS = 10_000, 2_000
FORGET_SECONDS = 3 * 3600
# A series is indexed under this many codes of each output, and each code leads to at most this many series.
_ANCHORS, _SERIES_PER_ANCHOR, _ANCHORS_KEPT = 2, 4, 2_000
_RECOVERY_RUNS = 3
_CLOCK_TOLERANCE_SECONDS = 60
# The alert lasts for this many of the loop's intervals after its latest run, which outlasts a back-off that doubles.
_QUIET_GAPS = 3
_RUNS_LISTED, _RUNS_NAMED = 10, 3
_RUNS_SHOWN_TO_MODEL = 12

_SENTENCES = {
    "relaunch": "{count} runs were launched for the same subject and achieved nothing new",
    "run_chain": "{count} runs were each started by the output of the run before and achieved nothing new",
}
_MODES = {"relaunch": "1.3", "run_chain": "1.5"}
_FIXES = {
    "relaunch": "Pause whatever launches these runs. Make it record that the task is done, and cap its attempts.",
    "run_chain": "Pause the trigger. Make it ignore what the agents wrote themselves, or cap the runs on one thread.",
}


class PagedLoop(msgspec.Struct, array_like=True):
    """The totals of a series that has paged."""

    pattern: Pattern
    location: Location
    since: float
    count: int = 0
    tokens: int = 0
    dollars: float | None = None
    quiet_at: float = 0.0
    explanation: str | None = None
    """Set while the page rests on a second opinion alone. Every further run then counts as wasted."""

    def add(self, run: SeriesRun) -> None:
        self.count += 1
        self.tokens += run.tokens
        if run.dollars is not None:
            self.dollars = (self.dollars or 0.0) + run.dollars


class WatchedSeries(Series, array_like=True):
    paged: PagedLoop | None = None
    opinions: Schedule | None = None


Saved = list[tuple[list[str], WatchedSeries]]


class LoopsAcrossRuns:
    def __init__(self, quiet_seconds: float, saved: Saved | None = None) -> None:
        self.dropped = 0
        """Recurring subjects that were let go at the limit."""
        self._quiet_seconds = quiet_seconds
        self._new: Table[str, WatchedSeries] = Table(MAX_NEW_SUBJECTS)
        self._recurring: Table[str, WatchedSeries] = Table(MAX_RECURRING_SUBJECTS)
        self._by_output: Table[int, list[WatchedSeries]] = Table(_ANCHORS_KEPT)
        for subjects, series in saved or ():
            for subject in subjects:
                self._file(subject, series, series.runs[-1].started)
            self._index(series, series.outputs)

    def save(self) -> Saved:
        """Leave out the subjects that were seen once, which costs a loop one more run before its page."""
        saved: dict[int, tuple[list[str], WatchedSeries]] = {}
        for subject, series in self._recurring.items():
            saved.setdefault(id(series), ([], series))[0].append(subject)
        return list(saved.values())

    def forget_text(self, run_ids: Set[str]) -> None:
        """Drop the names of these runs, and any second opinion's reason that may quote them."""
        for series in chain(self._new.values(), self._recurring.values(), *self._by_output.values()):
            for run in series.runs:
                run.location = run.location.unnamed_if_in(run_ids)
            if loop := series.paged:
                loop.location = loop.location.unnamed_if_in(run_ids)
                if loop.explanation and any(run.location.run_id in run_ids for run in series.runs):
                    loop.explanation = ""

    def add(self, finished: RunSummary, content: RunContent, rules: DetectionConfig) -> Finding | None:
        """Return the page of the loop that the run is part of, which is the same finding each time."""
        if content.ended > finished.at + _CLOCK_TOLERANCE_SECONDS:
            # The run's clock is ahead. It would stay the latest of its series for good, and hide those that follow,
            # so it is compared only with runs whose clocks are ahead by as many hours.
            content.subject += f"+{round((content.ended - finished.at) / 3600)}h"
        series, quote = self._series_of(finished, content)
        if series.runs and content.started < series.runs[-1].started - FORGET_SECONDS:
            # The run's clock is far behind, or it was delivered too late to tell anything about this series.
            return None
        if series.paged and content.started > series.paged.quiet_at:
            series.paged, series.runs, series.count, series.opinions = None, [], 0, None
        run = series.add(finished, content, quote)
        self._file(content.subject, series, content.started)
        self._index(series, content.outputs)

        if series.paged is None:
            # If this service has switched the detector off, a chain pages at its next run in another service.
            if NAME in rules.disabled or (pattern := series.loop(content, rules.repeats + 2)) is None:
                return None
            wasted = [run for run in series.runs[-2 * rules.repeats :] if run.fruitless]
            series.paged = PagedLoop(pattern, finished.location, wasted[0].started)
            for earlier in wasted:
                series.paged.add(earlier)
        elif series.paged.explanation is not None or run.fruitless:
            series.paged.add(run)
        else:
            if not any(run.fruitless for run in series.runs[-_RECOVERY_RUNS:]):
                series.paged = None
            return None
        return self._page(series, series.paged)

    def request_opinion(self, record: FleetRecord, config: DetectionConfig) -> Request | None:
        """Return a request if the run that was just added makes its series due for a second opinion."""
        if not isinstance(record, RunSummary) or record.content is None:
            return None
        series = self._recurring.get(record.content.subject)
        if series is None or _is_paged_by_rules(series) or not _come_in_turn(series.runs):
            return None
        schedule = series.opinions = series.opinions or Schedule()
        schedule.steps = series.count
        if (reason := schedule.due(SERIES_PACE, alerting=series.paged is not None)) is None:
            return None
        shown = series.runs[-_RUNS_SHOWN_TO_MODEL:]
        # A chain may pass through several services, and each of them can keep its text from the model.
        services = {run.location.service for run in shown}
        if any({NAME, SECOND_OPINION} & {*rules_for(config, service, "", None).disabled} for service in services):
            return None
        priced = [run.dollars for run in shown if run.dollars is not None]
        return Request(
            run_id=record.location.run_id,
            event=record.location.event,
            step=series.count,
            reason=reason,
            tokens=sum(run.tokens for run in shown),
            dollars=sum(priced) if priced else None,
            subject=record.content.subject,
            runs=tuple(run.location.run_id for run in shown),
        )

    def take_opinion(self, opinion: Opinion) -> Finding | None:
        """Return the series' page if the opinion confirms that it is stuck."""
        request = opinion.request
        series = self._recurring.get(request.subject)
        if series is None or (schedule := series.opinions) is None or _is_paged_by_rules(series):
            return None
        # A step beyond the latest request belongs to an earlier series with the same subject.
        if schedule.is_stale(opinion) or request.step > schedule.asked_at:
            return None
        confirmed = schedule.take(opinion)
        if opinion.verdict == "working":
            # The page is no longer renewed, so its alert resolves.
            series.paged = None
        if not confirmed:
            return None
        if series.paged is None:
            ids = [run.location.run_id for run in series.runs]
            first = request.runs[opinion.first_run]
            wasted = series.runs[ids.index(first) if first in ids else 0 :]
            chained = 2 * sum(run.triggered for run in wasted) >= len(wasted)
            series.paged = PagedLoop("run_chain" if chained else "relaunch", wasted[-1].location, wasted[0].started)
            for run in wasted:
                series.paged.add(run)
        series.paged.explanation = opinion.explanation
        return self._page(series, series.paged)

    def _series_of(self, finished: RunSummary, content: RunContent) -> tuple[WatchedSeries, Quote | None]:
        heard = unpacked(content.heard)
        own = self._recurring.get(content.subject) or self._new.get(content.subject)
        if own and content.started - own.runs[-1].started > FORGET_SECONDS:
            own = None
        own_quote = own.quoted_in(content, heard) if own else None
        if own and own_quote and not own_quote.echo:
            return own, own_quote

        def joins(series: WatchedSeries, quote: Quote) -> bool:
            if own:
                return quote.telling and not quote.echo
            # An echo may be only wording that all of a service's tasks and outputs share, so it needs more evidence.
            latest = series.runs[-1]
            elsewhere = latest.location.service != finished.location.service
            answers = elsewhere or (latest.agent != content.agent and not content.addressed)
            return not quote.echo or (answers and 0 <= content.started - latest.ended < timing.LONG_IDLE_SECONDS)

        others = {id(series): series for code in sorted(heard) for series in self._by_output.get(code) or ()}
        quoted = [
            (series, quote)
            for series in others.values()
            if series is not own and (quote := series.quoted_in(content, heard)) and joins(series, quote)
        ]
        if quoted:
            return max(quoted, key=lambda pair: (not pair[1].echo, len(pair[1].codes), pair[0].runs[-1].started))
        return own or WatchedSeries(), own_quote

    def _file(self, subject: str, series: WatchedSeries, now: float) -> None:
        if len(series.runs) == 1 and subject not in self._recurring:
            self._new.put(subject, series)
        else:
            self._new.pop(subject)
            if evicted := self._recurring.put(subject, series):
                self.dropped += now - evicted[1].runs[-1].started < self._quiet_seconds

    def _index(self, series: WatchedSeries, outputs: list[Quote]) -> None:
        for code in sorted({code for output in outputs for code in unpacked(output.codes[: CODE_BYTES * _ANCHORS])}):
            others = [other for other in self._by_output.get(code) or () if other is not series]
            self._by_output.put(code, [*others[1 - _SERIES_PER_ANCHOR :], series])

    def _page(self, series: Series, loop: PagedLoop) -> Finding:
        if loop.explanation is None:
            runs = [run for run in series.runs if run.fruitless][-_RUNS_LISTED:]
        else:
            runs = series.runs[-min(loop.count, _RUNS_LISTED) :]
        latest = series.runs[-1]
        gaps = timing.intervals_of([(run.started, run.ended) for run in runs])
        lasts = max(self._quiet_seconds, _QUIET_GAPS * max(gaps))
        loop.quiet_at = latest.ended + lasts
        # A rate needs one interval for each run, so an average one is added for the latest run.
        seconds = max(1.0, latest.started - loop.since + sum(gaps) / len(gaps))
        names = ", ".join(wording.cut(run.location.run, 40) for run in runs[-_RUNS_NAMED:])
        summary = _SENTENCES[loop.pattern].format(count=f"{loop.count:,}")
        summary += f" in {wording.duration(latest.ended - loop.since)}"
        summary += f", wasting {loop.tokens:,} tokens." if loop.tokens else "."
        page = loop.location.finding(
            NAME,
            loop.pattern,
            severity="page",
            mode=_MODES[loop.pattern],
            summary=with_reason(f"{summary} The latest are {names}.", loop.explanation),
            reasoning=loop.explanation,
            fix=_FIXES[loop.pattern],
            agents=list(dict.fromkeys(run.agent for run in runs if run.agent)),
            runs=[run.location.run_id for run in runs],
            count=loop.count,
            since=loop.since,
            tokens_wasted=loop.tokens,
            tokens_per_minute=round(loop.tokens * 60 / seconds, 1) or None,
            dollars_wasted=loop.dollars,
            dollars_per_hour=None if loop.dollars is None else loop.dollars * 3600 / seconds,
            lasts=lasts,
        )
        page.time = latest.ended
        return page


def _is_paged_by_rules(series: WatchedSeries) -> bool:
    return series.paged is not None and series.paged.explanation is None


def _come_in_turn(runs: Sequence[SeriesRun]) -> bool:
    """Whether most runs began after the one before had ended. Runs that overlap are a batch, and not a series."""
    return 2 * sum(earlier.ended <= later.started for earlier, later in pairwise(runs)) >= len(runs)
