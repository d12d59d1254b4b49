"""`mastwatch run`"""

from __future__ import annotations

import asyncio
import os
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import httpx
import typer

from mastwatch.cli._proxy_options import (
    NO_SERVICE,
    BudgetOption,
    GuardOption,
    ServiceOption,
    UpstreamOption,
    ingest_token,
    load_settings,
    raise_open_file_limit,
    start_watching,
)
from mastwatch.cli._run_summary import RunSummary
from mastwatch.cli._shared import ConfigOption, fail
from mastwatch.conventions import STOPS_PATH
from mastwatch.hooks._recording import process
from mastwatch.hooks._sending.connection import DEFAULT_ENDPOINT, Connection
from mastwatch.proxy.child import STOPPED_EXIT_CODE, Child, exit_as
from mastwatch.proxy.programs import arrange, hidden_by_run
from mastwatch.proxy.runs import Runs
from mastwatch.proxy.upstreams import Upstreams
from mastwatch.values import dig, parsed

# The light client may lack these, which must be known before the command is started.
_SERVER_PACKAGES = ("aiohttp", "brotli", "zstandard")
# Everything from the command's name on is the command's own, with or without `--` before it.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    arguments: Annotated[list[str], typer.Argument(metavar="COMMAND...", help="The command and its arguments.")],
    service: ServiceOption = None,
    name: Annotated[str | None, typer.Option(help="The runs' and agent's name.", show_default="the command's")] = None,
    guard: GuardOption = None,
    budget: BudgetOption = None,
    endpoint: Annotated[
        str | None,
        typer.Option(
            envvar="MASTWATCH_ENDPOINT",
            help="The service's URL, or `none` to report to no service.",
            show_default="this machine's, if one is running",
        ),
    ] = None,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
) -> None:
    """Run a command in any language, and watch, nudge or stop its agents through their model calls."""
    for package in _SERVER_PACKAGES:
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)
    settings = load_settings(config, guard, budget)
    endpoint = endpoint or (DEFAULT_ENDPOINT if _is_service(DEFAULT_ENDPOINT, ingest_token(settings)) else NO_SERVICE)
    # With no guard, the detectors still run here, so that their findings can be printed.
    start_watching(settings, guard, endpoint, service, unguarded=lambda _: False)
    runs = Runs(name or Path(arguments[0]).stem)
    summary = RunSummary(runs, settings.detection.prices)
    if process.active and process.active.guard:
        process.active.guard.on_finding = summary.add_finding

    with socket.create_server(("127.0.0.1", 0)) as listener:
        try:
            upstreams = Upstreams.configured(upstream or (), os.environ)
            for variable in hidden_by_run(Path(), os.environ, upstreams):
                typer.echo(f"mastwatch: {variable} in .env is not used. Export it, or give --upstream.", err=True)
            child = Child(arrange(arguments, os.environ, upstreams, listener.getsockname()[1]))
        except ValueError as error:
            fail(str(error))
        except OSError as error:
            # These are the codes that a shell gives.
            fail(f"cannot run {arguments[0]}: {error.strerror}", 127 if isinstance(error, FileNotFoundError) else 126)

        def refused(reason: str, task: str) -> None:
            summary.add_stop(reason)
            child.note_refusal(task)

        runs.on_refusal = refused
        raise_open_file_limit()
        code = asyncio.run(_serve_until_exit(child, upstreams, runs, listener))

    summary.finish(was_ended=child.was_ended)
    if process.active and process.active.sender:
        process.active.sender.finish()
    exit_as(STOPPED_EXIT_CODE if child.was_ended or (code == 0 and runs.counts["runs_stopped"]) else code)


async def _serve_until_exit(child: Child, upstreams: Upstreams, runs: Runs, listener: socket.socket) -> int:
    # The server is loaded while the command starts up. Until then, the command's connections wait in the socket.
    from mastwatch.proxy.server import Proxy

    async with Proxy(upstreams, runs).serving(listener):
        return await child.wait()


def _is_service(endpoint: str, token: str | None) -> bool:
    """Check that mastwatch is listening there. Another OpenTelemetry collector on this port must not get prompts."""
    try:
        reply = Connection(endpoint, token).post(STOPS_PATH, b'{"runs": []}', "application/json")
    except (httpx.RequestError, ValueError):
        return False
    # A service that refuses the token is still reported to, so that the refusal is logged and not taken for no service.
    refuses_token = 'realm="mastwatch"' in reply.headers.get("www-authenticate", "")
    return refuses_token or dig(parsed(reply.text), "stop") is not None
