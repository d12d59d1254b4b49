"""`mastwatch replay`"""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from mastwatch.cli._client import ApiError, ApiTokenOption, OptionalEndpointOption, chosen_endpoint, connect
from mastwatch.cli._shared import ConfigOption, DataDirOption, Format, SecondOpinionOption, fail, settings_or_exit
from mastwatch.cli._stored import (
    ReleaseOption,
    ServiceOption,
    SinceOption,
    UntilOption,
    period_or_exit,
    print_sections,
    store_or_exit,
)

if TYPE_CHECKING:
    from mastwatch.review.replay import Replayed

_CHANGES_SHOWN = 50


def command(
    config: ConfigOption = None,
    since: SinceOption = "7d",
    until: UntilOption = None,
    service: ServiceOption = None,
    release: ReleaseOption = None,
    output: Annotated[
        Format, typer.Option("--format", help="JSON is a line for each run that paged or would page.")
    ] = Format.TABLE,
    second_opinion: SecondOpinionOption = False,
    data_dir: DataDirOption = None,
    endpoint: OptionalEndpointOption = None,
    api_token: ApiTokenOption = None,
) -> None:
    """Replay stored runs under a changed config, and show how the alerts would differ. Changes nothing."""
    from mastwatch.cli import _recordings
    from mastwatch.cli._replay import check_detectors_or_exit
    from mastwatch.review.replay import replay, replay_runs
    from mastwatch.store.overrides import AppliedOverrides, with_overrides
    from mastwatch.store.summaries import Scope, run_count

    scope = Scope(*period_or_exit(since, until, time.time()), service, release)
    settings = settings_or_exit(config, data_dir=data_dir)
    check_detectors_or_exit(settings)
    if remote := chosen_endpoint(endpoint, data_dir, settings):
        if second_opinion:
            fail("--second-opinion reads excerpts from the store: give --data-dir, or a --config that names the store")
        client = connect(remote, api_token)
        try:
            detection = with_overrides(settings.detection, *_recordings.applied_overrides(client))
            _print(replay(_recordings.recordings(client, scope), detection), output, total=None)
        except ApiError as error:
            fail(str(error), 1)
        return
    with store_or_exit(settings) as store, ExitStack() as stack:
        consult = None
        if second_opinion:
            from mastwatch.cli._second_opinion import consultation
            from mastwatch.judge.opinion.stored import read_excerpts

            consult = stack.enter_context(consultation(settings, partial(read_excerpts, store)))
        detection = AppliedOverrides(store).over(settings.detection)
        with store.read() as connection:
            total = run_count(connection, scope)
        _print(replay_runs(store, scope, detection, consult), output, total)


def _print(replayed: Iterable[Replayed], output: Format, total: int | None) -> None:
    from rich.console import Console
    from rich.progress import track

    if output is Format.JSON:
        _print_json(replayed)
        return
    console = Console(stderr=True)
    if console.is_terminal:
        replayed = track(replayed, "Replaying", total, console=console, transient=True)
    _print_changes(replayed)


def _print_json(replayed: Iterable[Replayed]) -> None:
    incomplete = 0
    for result in replayed:
        incomplete += not result.complete
        if result.complete and (result.before or result.after):
            line = {
                "run_id": result.run.id,
                "before": result.before,
                "after": result.after,
                "feedback": result.feedback,
            }
            typer.echo(json.dumps(msgspec.to_builtins(line)))
    if incomplete:
        typer.echo(f"mastwatch: {_left_out(incomplete)}", err=True)


def _left_out(incomplete: int) -> str:
    return f"Left out, because retention has removed some of their events: {incomplete:,}."


def _print_changes(replayed: Iterable[Replayed]) -> None:
    from mastwatch.review.replay import outcome
    from mastwatch.review.section import Section
    from mastwatch.wording import counted

    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    lost: Counter[str | None] = Counter()
    rows: list[tuple[str, ...]] = []
    changed = incomplete = 0
    for result in replayed:
        if not result.complete:
            incomplete += 1
            continue
        was, would = outcome(result.before), outcome(result.after)
        before[was] += 1
        after[would] += 1
        if was == "page" and would != "page":
            lost[result.feedback] += 1
        old, new = (f"{outcome(page)} at {page.event:,}" if page else "quiet" for page in (result.before, result.after))
        if old != new and (page := result.after or result.before):
            changed += 1
            marked = f", marked {result.feedback}" if result.feedback else ""
            row = (f"{result.run.name} ({result.run.id})", old + marked, new, page.summary)
            # An alert that is gained or lost is listed before one that only moves to another event.
            rows.insert(0 if was != would else len(rows), row)
            del rows[_CHANGES_SHOWN:]

    totals = [f"Replayed {counted(before.total(), 'run')}: {before['page']:,} paged, and {after['page']:,} would page."]
    if before["shadow"] or after["shadow"]:
        totals.append(f"In shadow: {before['shadow']:,} did, and {after['shadow']:,} would.")
    if lost:
        marks = f"{lost['right']:,} marked right, {lost['wrong']:,} marked wrong"
        totals.append(f"{lost.total():,} would no longer page ({marks}).")
    if incomplete:
        totals.append(_left_out(incomplete))
    notes = ["A number is the event at which the run first pages." if rows else "No run would page differently."]
    if changed > len(rows):
        notes.append(f"{len(rows)} of {changed:,} are shown; --format json gives all.")
    columns = ("Run", "Stored", "Replayed", "Finding")
    print_sections([Section("Runs that would page differently", notes, columns, rows), Section("Totals", totals)])
