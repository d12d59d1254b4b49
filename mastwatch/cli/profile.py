"""`mastwatch profile`"""

from __future__ import annotations

import asyncio
import json
import time
from typing import TYPE_CHECKING, Annotated

import typer

from mastwatch.cli._client import ApiTokenOption, OptionalEndpointOption, call_api, chosen_endpoint
from mastwatch.cli._shared import ConfigOption, DataDirOption, Format, fail, settings_or_exit
from mastwatch.cli._stored import ReleaseOption, SinceOption, UntilOption, period_or_exit, print_sections, store_or_exit
from mastwatch.review.section import Section
from mastwatch.wording import counted

if TYPE_CHECKING:
    from mastwatch.config.judge import JudgeConfig
    from mastwatch.review.profile import Profile
    from mastwatch.store import Store


def command(
    service: Annotated[str | None, typer.Option("--service", help="Needed if the store holds several.")] = None,
    release: ReleaseOption = None,
    since: SinceOption = "30d",
    until: UntilOption = None,
    judge: Annotated[
        bool, typer.Option("--judge", help="Ask the model judge about levels that are not observed. This costs money.")
    ] = False,
    output: Annotated[Format, typer.Option("--format", help="A table, or one JSON object.")] = Format.TABLE,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
    endpoint: OptionalEndpointOption = None,
    api_token: ApiTokenOption = None,
) -> None:
    """Rate twelve aspects of a service's design for autonomy and alignment, from its stored runs."""
    start, end = period_or_exit(since, until, time.time())
    settings = settings_or_exit(config, data_dir=data_dir)
    if remote := chosen_endpoint(endpoint, data_dir, settings):
        if judge:
            fail("--judge stores what it finds, so it needs the store: give --data-dir or --config")
        query = {"since": start, "until": end, "service": service, "release": release}
        found = call_api("GET", remote, "profile", api_token, params=query)
        _print(output, found["profile"], [Section(**section) for section in found["sections"]])
        return

    from mastwatch.review.profile.choosing import NoProfileError, chosen_profile
    from mastwatch.review.profile.presentation import as_json, as_sections
    from mastwatch.store.summaries import Scope

    scope, problem = Scope(start, end, service, release), None
    with store_or_exit(settings) as store:
        try:
            profile = chosen_profile(store, scope, settings)
            if judge:
                problem = asyncio.run(_ask_the_judge(store, profile, settings.judge))
                profile = chosen_profile(store, scope, settings)
        except NoProfileError as error:
            fail(str(error))
    _print(output, as_json(profile), as_sections(profile))
    if problem:
        fail(f"the judge did not finish: {problem}", 1)


def _print(output: Format, fields: dict[str, object], sections: list[Section]) -> None:
    if output is Format.JSON:
        typer.echo(json.dumps(fields))
    else:
        print_sections(sections)


async def _ask_the_judge(store: Store, profile: Profile, config: JudgeConfig) -> str | None:
    """Return what stopped the judge, if anything did."""
    from mastwatch.cli._judging import NO_BUDGET, backend_or_exit
    from mastwatch.judge.budget import DailyBudget
    from mastwatch.judge.caller import Caller
    from mastwatch.judge.costs import MICROS_PER_DOLLAR
    from mastwatch.review.profile.judged import fill_gaps

    backend = backend_or_exit(config)
    try:
        caller = Caller(config, backend, DailyBudget(store, config.daily_dollars))
        results = await fill_gaps(store, profile.run_ids, profile.gaps, caller, config)
    finally:
        await backend.close()
    checks = [result for result in results if not isinstance(result, str)]
    dollars = sum(check.micros for check in checks) / MICROS_PER_DOLLAR
    typer.echo(f"mastwatch: asked {config.model} about {counted(len(checks), 'run')} for ${dollars:.4f}", err=True)
    if len(checks) < len(results):
        return NO_BUDGET
    return next((str(check.error) for check in checks if check.error), None)
