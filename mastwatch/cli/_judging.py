"""Run the judge on recorded runs, for `scan --judge` and `eval --judge`."""

from __future__ import annotations

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import typer
from rich.console import Console
from rich.progress import Progress

from mastwatch.cli._shared import fail, printable
from mastwatch.config import ConfigError, Settings
from mastwatch.config.judge import JudgeConfig
from mastwatch.events import Event, run_id
from mastwatch.findings import Finding
from mastwatch.judge.answer import JudgeVerdict
from mastwatch.judge.backends import open_backend
from mastwatch.judge.backends.base import Backend
from mastwatch.judge.batch import Batch
from mastwatch.judge.case import EARLIER_TURNS, Case
from mastwatch.judge.cause import Cause
from mastwatch.judge.check import Check, Skip
from mastwatch.judge.checker import Checker
from mastwatch.judge.conclusions import DRIFT_TURNS, drift_findings, new_findings
from mastwatch.judge.costs import MICROS_PER_DOLLAR, price_warnings
from mastwatch.judge.estimate import Estimate, estimate
from mastwatch.wording import counted

_NAMES_SHOWN = 5
_NOT_TRIED = "not_tried"
NO_BUDGET = "what is left of judge.daily_dollars today does not cover a call's worst case"
_WHY_NOT = {
    "budget": NO_BUDGET,
    "no_text": "the run holds no text to judge",
    _NOT_TRIED: "the provider or the store kept failing",
}


class FileJudge:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._config = settings.judge
        self.runs: dict[str, list[Event]] = defaultdict(list)
        """Every event that was added, by run id."""
        self._only: Collection[str] | None = None
        self._failed: Collection[str] = ()
        self.causes: dict[str, Cause] = {}
        self.verdicts: dict[str, list[JudgeVerdict]] = {}
        """By run id, for the runs that were judged."""
        self.unjudged: dict[str, str] = {}
        """Why each run was not judged, by run id."""
        self.dollars = 0.0

    @property
    def complete(self) -> bool:
        return not self.unjudged

    def add(self, event: Event) -> None:
        self.runs[run_id(event.service, event.run, event.execution)].append(event)

    def keep_only(self, run_ids: Collection[str], failed: Collection[str] = ()) -> None:
        """Judge no other runs, and present those in `failed` as known to have failed."""
        self._only, self._failed = run_ids, failed

    def print_estimate(self, findings: Sequence[Finding], as_json: bool = False) -> None:
        print_estimate("Judging", estimate(self._cases(findings), self._config), self._config, as_json=as_json)

    def run(self, findings: Sequence[Finding]) -> list[Finding]:
        """Judge every run, say on standard error how that went, and return the new findings in the runs' order."""
        cases = list(self._cases(findings))
        given: dict[str, list[JudgeVerdict]] = {}
        explanations = dict(_WHY_NOT)
        self.unjudged = {case.run_id: _NOT_TRIED for case in cases}
        console = Console(stderr=True)
        bar = Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
        task = bar.add_task("Judging", total=len(cases))

        def done(case: Case, result: Check | Skip) -> None:
            bar.advance(task)
            if isinstance(result, str):
                self.unjudged[case.run_id] = result
                return
            self.dollars += result.micros / MICROS_PER_DOLLAR
            given[case.run_id] = result.verdicts
            if result.error:
                self.unjudged[case.run_id] = result.outcome
                explanations[result.outcome] = str(result.error)
                return
            del self.unjudged[case.run_id]
            self.verdicts[case.run_id] = result.verdicts
            if result.cause:
                self.causes[case.run_id] = result.cause

        with bar:
            asyncio.run(self._judge(cases, done))
        self._summarise(explanations)
        raised: list[Finding] = []
        earlier = self._earlier_turns(DRIFT_TURNS)
        for case in cases:
            verdicts = given.get(case.run_id, [])
            before = [verdict for turn in earlier[case.run_id] for verdict in self.verdicts.get(turn, ())]
            raised += (*new_findings(case, verdicts, self._config), *drift_findings(case, verdicts, before))
        return raised

    async def _judge(self, cases: Sequence[Case], done: Callable[[Case, Check | Skip], None]) -> None:
        # These are imported here so that `--estimate`, which needs no store, starts quickly.
        from mastwatch.judge.budget import DailyBudget
        from mastwatch.judge.examples import examples_for
        from mastwatch.store import Store, StoreError

        backend = backend_or_exit(self._config)
        try:
            with closing(Store.open(self._settings)) as store:
                checker = Checker(self._config, backend, DailyBudget(store, self._config.daily_dollars))
                with_examples = (
                    replace(case, examples=examples_for(store, case.service, case.run_id)) for case in cases
                )
                await Batch(self._config).check_all(with_examples, checker.check, done)
        except StoreError as error:
            # Runs judged so far are paid for and still reported; the rest count as not tried.
            say(f"the judge keeps its daily budget in the store, and cannot go on without it: {error}")
        finally:
            await backend.close()

    def _cases(self, findings: Sequence[Finding]) -> Iterator[Case]:
        by_run = defaultdict(list)
        for finding in findings:
            by_run[finding.run_id].append(finding)
        earlier = self._earlier_turns(EARLIER_TURNS)
        for key, events in self.runs.items():
            if self._only is None or key in self._only:
                failed = key in self._failed or any(
                    e.kind == "run_end" and e.error and not e.stopped_by for e in events
                )
                turns = [self.runs[turn] for turn in earlier[key]]
                yield Case(key, list(enumerate(events)), by_run[key], over=True, failed=failed, earlier_turns=turns)

    def _earlier_turns(self, most: int) -> dict[str, list[str]]:
        """Return, for each run, the runs of its conversation that came before it."""
        conversations: dict[tuple[str, str], list[str]] = defaultdict(list)
        earlier: dict[str, list[str]] = defaultdict(list)
        for key, events in sorted(self.runs.items(), key=lambda item: item[1][0].time or 0):
            if conversation := next((event.conversation for event in events if event.conversation), ""):
                turns = conversations[events[0].service, conversation]
                earlier[key] = turns[-most:]
                turns.append(key)
        return earlier

    def _summarise(self, explanations: dict[str, str]) -> None:
        runs = _runs(len(self.verdicts) + len(self.unjudged))
        say(f"judged {len(self.verdicts)} of {runs} with {self._config.model} for ${self.dollars:.4f}")
        for key, named in self.causes.items():
            where = f"{named.agent} at event {named.event}"
            say(f"cause of {self.runs[key][0].run!r}: {where}: {named.explanation} Fix: {named.fix}")
        unsure = [verdict for verdicts in self.verdicts.values() for verdict in verdicts if verdict.answer == "unknown"]
        if unsure:
            reasons = Counter(verdict.dropped or "undecided" for verdict in unsure)
            say("verdicts left unknown: " + ", ".join(f"{count} {reason}" for reason, count in reasons.most_common()))
        names = defaultdict(list)
        for key, cause in self.unjudged.items():
            names[cause].append(repr(self.runs[key][0].run))
        for cause, left in names.items():
            listed = ", ".join(left[:_NAMES_SHOWN]) + (", ..." if len(left) > _NAMES_SHOWN else "")
            say(f"{_runs(len(left))} not judged, {cause}: {explanations[cause]}: {listed}")


def print_estimate(doing: str, total: Estimate, config: JudgeConfig, *, as_json: bool) -> None:
    _warn_of_prices(config)
    likely, most = total.likely_micros / MICROS_PER_DOLLAR, total.most_micros / MICROS_PER_DOLLAR
    if as_json:
        counts = ("runs", "runs_without_text", "calls", "input_tokens", "output_tokens")
        fields = {"model": config.model, "dollars": likely, "most_dollars": most}
        typer.echo(json.dumps(fields | {name: getattr(total, name) for name in counts}))
        return
    typer.echo(
        f"{doing} {_runs(total.runs)} with {config.model} would take {counted(total.calls, 'call')}, with "
        f"about {total.input_tokens:,} tokens in and {total.output_tokens:,} out.\n"
        f"That is about ${likely:.4f}, and at most ${most:.4f} before "
        f"retries. The daily budget is ${config.daily_dollars:g}. No model was called."
    )
    if total.runs_without_text:
        typer.echo(f"{_runs(total.runs_without_text)} with no text would be skipped.")


def backend_or_exit(config: JudgeConfig) -> Backend:
    _warn_of_prices(config)
    try:
        return open_backend(config)
    except ConfigError as error:
        fail(str(error))


def _warn_of_prices(config: JudgeConfig) -> None:
    for warning in price_warnings(config):
        say(warning)


def _runs(count: int) -> str:
    return counted(count, "run")


def say(message: str) -> None:
    typer.echo(f"mastwatch: {printable(message)}", err=True)
