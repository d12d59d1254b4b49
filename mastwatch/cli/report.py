"""`mastwatch report`"""

from __future__ import annotations

import json
import time
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from mastwatch.cli._client import ApiTokenOption, OptionalEndpointOption, call_api, chosen_endpoint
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
    JSON = "json"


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
    endpoint: OptionalEndpointOption = None,
    api_token: ApiTokenOption = None,
) -> None:
    """Review stored runs: failure modes against the period before, wasted tokens, precision and fixes."""
    from mastwatch.review.markdown import to_markdown
    from mastwatch.review.request import BadRequestError, ReportRequest
    from mastwatch.review.section import Section, as_json

    now = time.time()
    start, end = period_or_exit(since, until, now)
    baseline_start = None if baseline_since is None else time_or_exit("--baseline-since", baseline_since, now)
    try:
        request = ReportRequest(start, end, service, release, baseline_release, baseline_start, tag, baseline_tag)
    except BadRequestError as error:
        fail(str(error))

    settings = settings_or_exit(config, data_dir=data_dir)
    if remote := chosen_endpoint(endpoint, data_dir, settings):
        report = call_api("GET", remote, "report", api_token, params=asdict(request))
    else:
        with store_or_exit(settings) as store:
            report = as_json(request.sections(store, settings.detection))
    sections = [Section(**fields) for fields in report["sections"]]
    if output is Format.JSON:
        typer.echo(json.dumps(report, sort_keys=True))
    elif output is Format.MARKDOWN:
        typer.echo(printable(to_markdown(sections)), nl=False)
    else:
        print_sections(sections)
