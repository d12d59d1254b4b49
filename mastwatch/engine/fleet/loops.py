"""Loops across runs: a task that keeps being launched again, and runs that keep starting each other."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import msgspec

from mastwatch import wording
from mastwatch.bounded import Table
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.overrides import rules_for
from mastwatch.detectors.sentences import with_reason
from mastwatch.engine.fleet import timing
from mastwatch.engine.fleet.notes import CODE_BYTES, Digest, Note, Place, Quote, Trace, unpack
from mastwatch.engine.fleet.streak import Pattern, Sighting, Streak
from mastwatch.engine.opinions.messages import Opinion, Request
from mastwatch.engine.opinions.schedule import SERIES_PACE, Schedule
from mastwatch.findings import SECOND_OPINION, Finding

NAME = "across_runs"

# Most subjects are seen once. Those are kept apart, so that a flood of them cannot push out one that recurs.
MAX_NEW_SUBJECTS, MAX_RECURRING_SUBJECTS = 10_000, 2_000
FORGET_SECONDS = 3 * 3600
# A streak is found by so many of the codes of each output, among so many others that share the code.
_ANCHORS, _STREAKS_PER_ANCHOR, _ANCHORS_KEPT = 2, 4, 2_000
_RECOVERY_RUNS = 3
_CLOCK_TOLERANCE_SECONDS = 60
# The page fires for so many of the loop's own gaps after its latest run, which outlasts a back-off that doubles.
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


class Loop(msgspec.Struct, array_like=True):
    """The totals of a streak that has paged."""

    pattern: Pattern
    place: Place
    since: float
    count: int = 0
    tokens: int = 0
    dollars: float | None = None
    quiet_at: float = 0.0
    explanation: str | None = None
    """Set while the page rests on a second opinion alone. Every further run then counts as wasted."""

    def add(self, run: Sighting) -> None:
        self.count += 1
        self.tokens += run.tokens
        if run.dollars is not None:
            self.dollars = (self.dollars or 0.0) + run.dollars


class Watched(Streak, array_like=True):
    paged: Loop | None = None
    opinions: Schedule | None = None


Saved = list[tuple[list[str], Watched]]


class LoopsAcrossRuns:
    def __init__(self, quiet_seconds: float, saved: Saved | None = None) -> None:
        self.dropped = 0
        """Recurring subjects that were let go at the limit."""
        self._quiet_seconds = quiet_seconds
        self._new: Table[str, Watched] = Table(MAX_NEW_SUBJECTS)
        self._recurring: Table[str, Watched] = Table(MAX_RECURRING_SUBJECTS)
        self._by_output: Table[int, list[Watched]] = Table(_ANCHORS_KEPT)
        for subjects, streak in saved or ():
            for subject in subjects:
                self._file(subject, streak, streak.runs[-1].started)
            self._index(streak, streak.outputs)

    def save(self) -> Saved:
        """Leave out the subjects that were seen once, which costs a loop one more run before its page."""
        saved: dict[int, tuple[list[str], Watched]] = {}
        for subject, streak in self._recurring.items():
            saved.setdefault(id(streak), ([], streak))[0].append(subject)
        return list(saved.values())

    def add(self, digest: Digest, trace: Trace, rules: DetectionConfig) -> Finding | None:
        """Return the page of the loop that the run is part of, which is the same finding each time."""
        if trace.ended > digest.at + _CLOCK_TOLERANCE_SECONDS:
            # The run's clock is ahead. It would stay the latest of its series for good, and hide those that follow,
            # so it is compared only with runs whose clocks are ahead by as many hours.
            trace.subject += f"+{round((trace.ended - digest.at) / 3600)}h"
        streak, quote = self._streak_of(digest, trace)
        if streak.runs and trace.started < streak.runs[-1].started - FORGET_SECONDS:
            # The run's clock is far behind, or it was delivered too late to tell anything about this series.
            return None
        if streak.paged and trace.started > streak.paged.quiet_at:
            streak.paged, streak.runs, streak.count, streak.opinions = None, [], 0, None
        run = streak.add(digest, trace, quote)
        self._file(trace.subject, streak, trace.started)
        self._index(streak, trace.outputs)

        if streak.paged is None:
            if (pattern := streak.loop(trace, rules.repeats + 2)) is None:
                return None
            wasted = [run for run in streak.runs[-2 * rules.repeats :] if run.fruitless]
            streak.paged = Loop(pattern, digest.place, wasted[0].started)
            for earlier in wasted:
                streak.paged.add(earlier)
        elif streak.paged.explanation is not None or run.fruitless:
            streak.paged.add(run)
        else:
            if not any(run.fruitless for run in streak.runs[-_RECOVERY_RUNS:]):
                streak.paged = None
            return None
        return self._page(streak, streak.paged)

    def request_opinion(self, note: Note, config: DetectionConfig) -> Request | None:
        """Return a request if the run that was just added makes its series due for a second opinion."""
        if not isinstance(note, Digest) or note.trace is None:
            return None
        streak = self._recurring.get(note.trace.subject)
        if streak is None or _is_paged_by_rules(streak) or not _come_in_turn(streak.runs):
            return None
        schedule = streak.opinions = streak.opinions or Schedule()
        schedule.steps = streak.count
        if (reason := schedule.due(SERIES_PACE, alerting=streak.paged is not None)) is None:
            return None
        shown = streak.runs[-_RUNS_SHOWN_TO_MODEL:]
        # A chain may pass through several services, and each of them can keep its text from the model.
        services = {run.place.service for run in shown}
        if any({NAME, SECOND_OPINION} & {*rules_for(config, service, "", None).disabled} for service in services):
            return None
        priced = [run.dollars for run in shown if run.dollars is not None]
        return Request(
            run_id=note.place.run_id,
            event=note.place.event,
            step=streak.count,
            reason=reason,
            tokens=sum(run.tokens for run in shown),
            dollars=sum(priced) if priced else None,
            subject=note.trace.subject,
            runs=tuple(run.place.run_id for run in shown),
        )

    def take_opinion(self, opinion: Opinion) -> Finding | None:
        """Return the series' page if the opinion confirms that it is stuck."""
        request = opinion.request
        streak = self._recurring.get(request.subject)
        if streak is None or (schedule := streak.opinions) is None or _is_paged_by_rules(streak):
            return None
        # A step beyond the latest request belongs to an earlier series with the same subject.
        if schedule.is_stale(opinion) or request.step > schedule.asked_at:
            return None
        confirmed = schedule.take(opinion)
        if opinion.verdict == "working":
            # The page is no longer renewed, so its alert resolves.
            streak.paged = None
        if not confirmed:
            return None
        if streak.paged is None:
            ids = [run.place.run_id for run in streak.runs]
            first = request.runs[opinion.first_run]
            wasted = streak.runs[ids.index(first) if first in ids else 0 :]
            chained = 2 * sum(run.woken for run in wasted) >= len(wasted)
            streak.paged = Loop("run_chain" if chained else "relaunch", wasted[-1].place, wasted[0].started)
            for run in wasted:
                streak.paged.add(run)
        streak.paged.explanation = opinion.explanation
        return self._page(streak, streak.paged)

    def _streak_of(self, digest: Digest, trace: Trace) -> tuple[Watched, Quote | None]:
        heard = unpack(trace.heard)
        own = self._recurring.get(trace.subject) or self._new.get(trace.subject)
        if own and trace.started - own.runs[-1].started > FORGET_SECONDS:
            own = None
        own_quote = own.quoted_in(trace, heard) if own else None
        if own and own_quote and not own_quote.echo:
            return own, own_quote

        def joins(streak: Watched, quote: Quote) -> bool:
            if own:
                return quote.telling and not quote.echo
            # An echo may be only the wording that all tasks and answers of a service share.
            latest = streak.runs[-1]
            elsewhere = latest.place.service != digest.place.service
            answers = elsewhere or (latest.agent != trace.agent and not trace.addressed)
            return not quote.echo or (answers and 0 <= trace.started - latest.ended < timing.LONG_REST_SECONDS)

        others = {id(streak): streak for code in sorted(heard) for streak in self._by_output.get(code) or ()}
        quoted = [
            (streak, quote)
            for streak in others.values()
            if streak is not own and (quote := streak.quoted_in(trace, heard)) and joins(streak, quote)
        ]
        if quoted:
            return max(quoted, key=lambda pair: (not pair[1].echo, len(pair[1].codes), pair[0].runs[-1].started))
        return own or Watched(), own_quote

    def _file(self, subject: str, streak: Watched, now: float) -> None:
        if len(streak.runs) == 1 and subject not in self._recurring:
            self._new.put(subject, streak)
        else:
            self._new.pop(subject)
            if evicted := self._recurring.put(subject, streak):
                self.dropped += now - evicted[1].runs[-1].started < self._quiet_seconds

    def _index(self, streak: Watched, outputs: list[Quote]) -> None:
        for code in sorted({code for output in outputs for code in unpack(output.codes[: CODE_BYTES * _ANCHORS])}):
            others = [other for other in self._by_output.get(code) or () if other is not streak]
            self._by_output.put(code, [*others[1 - _STREAKS_PER_ANCHOR :], streak])

    def _page(self, streak: Streak, loop: Loop) -> Finding:
        if loop.explanation is None:
            runs = [run for run in streak.runs if run.fruitless][-_RUNS_LISTED:]
        else:
            runs = streak.runs[-min(loop.count, _RUNS_LISTED) :]
        latest = streak.runs[-1]
        gaps = timing.gaps_of([(run.started, run.ended) for run in runs])
        lasts = max(self._quiet_seconds, _QUIET_GAPS * max(gaps))
        loop.quiet_at = latest.ended + lasts
        # Each run pays for one gap, the latest for the one that is still to come.
        seconds = max(1.0, latest.started - loop.since + sum(gaps) / len(gaps))
        names = ", ".join(wording.cut(run.place.run, 40) for run in runs[-_RUNS_NAMED:])
        summary = _SENTENCES[loop.pattern].format(count=f"{loop.count:,}")
        summary += f" in {wording.duration(latest.ended - loop.since)}"
        summary += f", wasting {loop.tokens:,} tokens." if loop.tokens else "."
        page = loop.place.finding(
            NAME,
            loop.pattern,
            severity="page",
            mode=_MODES[loop.pattern],
            summary=with_reason(f"{summary} The latest are {names}.", loop.explanation),
            reasoning=loop.explanation,
            fix=_FIXES[loop.pattern],
            agents=list(dict.fromkeys(run.agent for run in runs if run.agent)),
            runs=[run.place.run_id for run in runs],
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


def _is_paged_by_rules(streak: Watched) -> bool:
    return streak.paged is not None and streak.paged.explanation is None


def _come_in_turn(runs: Sequence[Sighting]) -> bool:
    """Whether most runs began after the one before had ended. Runs that overlap are a batch, and not a series."""
    return 2 * sum(earlier.ended <= later.started for earlier, later in pairwise(runs)) >= len(runs)
