"""`mastwatch serve`"""

from __future__ import annotations

import logging
from functools import partial
from typing import Annotated

import typer

from mastwatch.cli._shared import ConfigOption, DataDirOption, SecondOpinionOption, fail
from mastwatch.config import ConfigError, load_settings


def command(
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="OTLP/HTTP, the API and web pages.", show_default="4318")] = None,
    grpc_port: Annotated[int | None, typer.Option(help="OTLP/gRPC, or 0 for none.", show_default="4317")] = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
    webhook: Annotated[str | None, typer.Option(help="Send alerts to this URL, as Alertmanager would.")] = None,
    alertmanager: Annotated[str | None, typer.Option(help="Send alerts to the Alertmanager at this URL.")] = None,
    slack_webhook: Annotated[str | None, typer.Option(help="Send alerts to this Slack incoming webhook.")] = None,
    second_opinion: SecondOpinionOption = False,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback without tokens.")
    ] = False,
) -> None:
    """Receive spans, watch the runs, and send an alert when one loops."""
    from mastwatch.server.service import serve
    from mastwatch.store import StoreError

    # Other libraries stay at WARNING: httpx logs each URL at INFO, and a webhook's URL is a secret.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("mastwatch").setLevel(logging.INFO)
    load = partial(
        load_settings,
        config,
        host=host,
        port=port,
        grpc_port=grpc_port,
        data_dir=data_dir,
        webhook=webhook,
        alertmanager=alertmanager,
        slack_webhook=slack_webhook,
        second_opinion=second_opinion or None,
        allow_unauthenticated=allow_unauthenticated or None,
    )
    try:
        serve(load(), load)
    except (ConfigError, StoreError) as error:
        fail(str(error))
