"""`mastwatch issues`"""

from __future__ import annotations

import json
import time
from enum import StrEnum
from typing import Annotated, Any
from urllib.parse import quote

import typer

from mastwatch.cli._client import DEFAULT_ENDPOINT, ApiTokenOption, EndpointOption, call_api
from mastwatch.cli._shared import Format, fail, printable
from mastwatch.cli._stored import print_sections, time_or_exit
from mastwatch.review.section import Section
from mastwatch.taxonomy import MODES
from mastwatch.wording import counted, dollars, moment, percent

_BARS = " ▁▂▃▄▅▆▇█"


class Action(StrEnum):
    LIST = "list"
    SHOW = "show"
    RESOLVE = "resolve"
    IGNORE = "ignore"
    REOPEN = "reopen"


_STATES = {Action.RESOLVE: "resolved", Action.IGNORE: "ignored", Action.REOPEN: "open"}


def command(
    action: Annotated[Action, typer.Argument()] = Action.LIST,
    issue: Annotated[str | None, typer.Argument(help="The issue's id, for any action but list.")] = None,
    service: Annotated[str | None, typer.Option(help="List only this service's issues.")] = None,
    release: Annotated[
        str | None, typer.Option(help="List the issues seen in this release, or resolve one from this release on.")
    ] = None,
    state: Annotated[str, typer.Option(help="unresolved, open, regressed, resolved, ignored or all.")] = "unresolved",
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Last seen since: 7d, 12h or a date.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="List at most this many.")] = 20,
    output: Annotated[Format, typer.Option("--format", help="JSON is the API's response.")] = Format.TABLE,
    endpoint: EndpointOption = DEFAULT_ENDPOINT,
    api_token: ApiTokenOption = None,
) -> None:
    """List a running service's issues, the costliest first, or show, resolve, ignore or reopen one."""
    if (action is Action.LIST) != (issue is None):
        fail("list takes no id" if issue else f"give the id of the issue to {action}")
    path = f"issues/{quote(issue or '', safe='')}"
    if action is Action.LIST:
        began = None if since is None else time_or_exit("--since", since, time.time())
        filters = {"service": service, "release": release, "state": state, "since": began, "limit": limit}
        given = {name: value for name, value in filters.items() if value is not None}
        response = call_api("GET", endpoint, "issues", api_token, params=given)
    elif action is Action.SHOW:
        response = call_api("GET", endpoint, path, api_token)
    else:
        response = call_api(
            "PUT", endpoint, f"{path}/state", api_token, json={"state": _STATES[action], "release": release}
        )

    if output is Format.JSON:
        typer.echo(json.dumps(response))
    elif action is Action.LIST:
        print_sections([_listing(response)])
    elif action is Action.SHOW:
        print_sections(_details(response))
    else:
        typer.echo(printable(f"Now {_state(response)}: {response['title']}"))
        if response.get("hint"):
            typer.echo(printable(response["hint"]), err=True)


def _listing(response: dict[str, Any]) -> Section:
    rows: list[tuple[str, ...]] = [
        (
            *(issue["id"], issue["title"], issue["service"], issue["mode"] or "-", issue["state"]),
            *(f"{issue['runs']:,}", f"{issue['users']:,}" if issue["users"] else "-", _wasted(issue)),
            *(_trend(issue["trend"]), moment(issue["last_seen"])),
        )
        for issue in response["issues"]
    ]
    notes = ["There are more; raise --limit."] if response["cursor"] else [] if rows else ["No issue matches."]
    columns = ("Id", "Issue", "Service", "Mode", "State", "Runs", "Users", "Wasted", "Runs a day", "Last seen")
    return Section("Issues, the costliest first", notes, columns, rows, (5, 6, 7))


def _details(issue: dict[str, Any]) -> list[Section]:
    mode = f", {issue['mode']} {MODES[issue['mode']].name}" if issue["mode"] in MODES else ""
    users = f" of {counted(issue['users'], 'user')}" if issue["users"] else ""
    facts = [
        f"Service {issue['service']}{mode}, {_state(issue)}.",
        f"Seen in {counted(issue['runs'], 'run')}{users}, from {moment(issue['first_seen'])} "
        f"to {moment(issue['last_seen'])}. Wasted: {_wasted(issue)}.",
        f"Runs a day, up to today: {_trend(issue['trend'])}",
    ]
    if cause := issue["cause"]:
        where = f"{cause['agent']} at event {cause['event']:,} of run {cause['run_id']}"
        facts.insert(0, f"Likely cause, by the judge: {where}. {cause['explanation']} {cause['fix']}")
    if issue["fix"]:
        facts.append(f"Fix: {issue['fix']}")
    releases: list[tuple[str, ...]] = [
        (one["release"] or "(none)", f"{one['runs']:,}/{one['total_runs']:,}", percent(one["rate"]))
        for one in issue["releases"]
    ]
    examples: list[tuple[str, ...]] = [(one["run_id"], one["run"], one["summary"]) for one in issue["examples"]]
    return [
        Section(issue["title"], facts),
        *([_lead(issue["lead"])] if issue["lead"] else []),
        Section("Releases, the newest first", [], ("Release", "Runs", "Rate"), releases, (1, 2)),
        Section("Example runs", [], ("Id", "Name", "What happened"), examples),
    ]


def _lead(lead: dict[str, Any]) -> Section:
    return Section(f"What changed in {lead['after']}", [lead["summary"]], diff=lead["diff"])


def _state(issue: dict[str, Any]) -> str:
    state: str = issue["state"]
    return f"resolved in {issue['resolved_in']}" if state == "resolved" and issue["resolved_in"] else state


def _wasted(issue: dict[str, Any]) -> str:
    if issue["dollars"]:
        estimate = issue.get("dollars_estimate")
        return f"{dollars(estimate)} (estimate)" if estimate else dollars(issue["dollars"])
    return counted(issue["tokens_wasted"], "token") if issue["tokens_wasted"] else "-"


def _trend(counts: list[int]) -> str:
    most = max(*counts, 1)
    return "".join(_BARS[-(-count * (len(_BARS) - 1) // most)] if count else "·" for count in counts)
