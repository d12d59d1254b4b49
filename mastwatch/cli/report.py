"""`mastwatch report`"""

from __future__ import annotations

import time
from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import typer

from mastwatch.cli._shared import ConfigOption, DataDirOption, fail, printable, settings_or_exit
from mastwatch.cli._stored import (
    ReleaseOption,
    ServiceOption,
    SinceOption,
    UntilOption,
    period_or_exit,
    print_sections,
    store_or_exit,
    time_or_exit,
)


class Format(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"


def command(
    since: SinceOption = "7d",
    until: UntilOption = None,
    service: ServiceOption = None,
    release: ReleaseOption = None,
    baseline_release: Annotated[
        str | None, typer.Option("--baseline-release", help="Compare --release with this one, with a diff of prompts.")
    ] = None,
    baseline_since: Annotated[
        str | None,
        typer.Option("--baseline-since", metavar="TIME", help="Compare with a period as long, that began then."),
    ] = None,
    tag: Annotated[str | None, typer.Option(help="For an A/B test: compare this tag's runs with another's.")] = None,
    baseline_tag: Annotated[str | None, typer.Option("--baseline-tag", help="The tag to compare --tag with.")] = None,
    output: Annotated[Format, typer.Option("--format")] = Format.TABLE,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Review stored runs: failure modes against the period before, wasted tokens, precision and fixes."""
    from mastwatch.review.markdown import to_markdown
    from mastwatch.review.report import review, review_tags
    from mastwatch.store.summaries import Scope

    if baseline_release is not None and release in (None, baseline_release):
        fail("--baseline-release needs a different --release to compare with")
    if (tag is None) != (baseline_tag is None) or (tag is not None and tag == baseline_tag):
        fail("give --tag and --baseline-tag together, with two different tags")
    if tag is not None and (release or baseline_since):
        fail("--tag compares all runs of one period, so leave out --release and --baseline-since")
    now = time.time()
    start, end = period_or_exit(since, until, now)
    baseline = scope = Scope(start, end, service, release)
    if baseline_release is not None:
        baseline = replace(baseline, release=baseline_release)
    if baseline_since is not None:
        began = time_or_exit("--baseline-since", baseline_since, now)
        # Rounding must not make two periods that touch overlap.
        if baseline_release is None and abs(began - start) < end - start - 1:
            fail("the period from --baseline-since overlaps the one reviewed, so they would share runs")
        baseline = replace(baseline, since=began, until=began + end - start)
    elif baseline_release is None:
        baseline = replace(baseline, since=max(0.0, start - (end - start)), until=start)

    settings = settings_or_exit(config, data_dir=data_dir)
    with store_or_exit(settings) as store:
        if tag is not None and baseline_tag is not None:
            sections = review_tags(store, scope, tag, baseline_tag, settings.detection)
        else:
            sections = review(store, scope, baseline, settings.detection)
    if output is Format.MARKDOWN:
        typer.echo(printable(to_markdown(sections)), nl=False)
    else:
        print_sections(sections)
