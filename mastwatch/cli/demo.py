"""`mastwatch demo`"""

from __future__ import annotations

import os
import signal
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from mastwatch.cli._client import ApiTokenOption
from mastwatch.cli._shared import fail
from mastwatch.config import ConfigError

if TYPE_CHECKING:
    from mastwatch.cli._demo.pages import Webhook


def command(
    exit_on_page: Annotated[bool, typer.Option("--exit", help="Quit once the alerts have fired.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, envvar="MASTWATCH_PORT", help="If it is taken, a free one is used.")
    ] = 4318,
    # MASTWATCH_ENDPOINT is deliberately not read, so that trying the demo cannot page whoever is on call.
    endpoint: Annotated[
        str | None, typer.Option(help="Start no service, and send the runs to this one. It will send real alerts.")
    ] = None,
    api_token: ApiTokenOption = None,
) -> None:
    """Watch a scripted team of agents until one of its runs loops and raises an alert. Needs no key or network."""
    from mastwatch.cli._demo.show import DemoError, Show
    from mastwatch.cli._probe import Probe, ProbeError

    closing = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: closing.set())

    def show(url: str, webhook: Webhook | None = None) -> None:
        probe = Probe(url, None, None if webhook else api_token)
        Show(url, probe, webhook, closing).play(exit_on_page=exit_on_page)

    try:
        if endpoint is not None:
            if not endpoint.strip():
                fail("--endpoint must be an http:// or https:// URL")
            os.environ.pop("MASTWATCH_DISABLED", None)
            show(endpoint)
        else:
            from mastwatch.cli._demo.local import choose_port, serve_during

            chosen = choose_port(port)
            if port not in (0, chosen):
                typer.echo(f"Port {port} is not free, so the demo uses {chosen}.")
            serve_during(show, chosen, closing)
    except (ConfigError, DemoError, ProbeError) as error:
        fail(str(error), 1)
