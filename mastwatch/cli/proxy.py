"""`mastwatch proxy`"""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import socket
import ssl
from pathlib import Path
from typing import Annotated

import typer

from mastwatch.cli._client import DEFAULT_ENDPOINT, EndpointOption
from mastwatch.cli._proxy_options import (
    BudgetOption,
    GuardOption,
    ServiceOption,
    UpstreamOption,
    load_settings,
    raise_open_file_limit,
    start_watching,
)
from mastwatch.cli._shared import ConfigOption, fail, printable
from mastwatch.hooks._safety.faults import logger
from mastwatch.hosts import is_loopback
from mastwatch.proxy.runs import Runs
from mastwatch.proxy.upstreams import Upstreams

TOKEN_VARIABLE = "MASTWATCH_PROXY_TOKEN"
_SHORTEST_TOKEN = 16
_DRAIN_SECONDS = 25.0
"""How long streams may go on after SIGTERM. Kubernetes kills a container after 30 s."""


def command(
    host: Annotated[
        str, typer.Option(help=f"The address to listen on. Beyond loopback, set {TOKEN_VARIABLE}.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 4400,
    service: ServiceOption = None,
    guard: GuardOption = None,
    budget: BudgetOption = None,
    endpoint: EndpointOption = DEFAULT_ENDPOINT,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its PEM key, unless the same file holds it.")] = None,
) -> None:
    """Forward many agents' model calls to their providers, and watch, nudge or stop the agents."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if token is None and not is_loopback(host):
        fail(f"to listen beyond loopback, set {TOKEN_VARIABLE}")
    if token and len(token) < _SHORTEST_TOKEN:
        fail(f"{TOKEN_VARIABLE} must have at least {_SHORTEST_TOKEN} characters")
    try:
        # The base URL variables are not read: in the operator's shell they may well name this proxy.
        upstreams = Upstreams.configured(upstream or (), {})
    except ValueError as error:
        fail(str(error))
    tls = _tls(tls_cert, tls_key)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logging.INFO)
    start_watching(load_settings(config, guard, budget), guard, endpoint, service)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        fail(f"cannot listen on {host} port {port}: {error.strerror}")
    address = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    for each in upstreams.values():
        logger.info("%s%s%s forwards to %s", address, "/TOKEN" * bool(token), each.local_path, each.origin)
    runs = Runs("assistant")
    runs.on_refusal = lambda reason, _task: logger.info("refused a request: %s", " ".join(printable(reason).split()))
    raise_open_file_limit()
    asyncio.run(_serve(upstreams, runs, token, listener, tls))


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        return fail("--tls-key needs --tls-cert") if key else None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        fail(f"cannot load --tls-cert and --tls-key: {error.strerror}")
    return context


async def _serve(
    upstreams: Upstreams, runs: Runs, token: str | None, listener: socket.socket, tls: ssl.SSLContext | None
) -> None:
    from mastwatch.proxy.server import Proxy

    loop, told_to_end = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(told_to_end.set))
    async with Proxy(upstreams, runs, token).serving(listener, tls=tls, drain_seconds=_DRAIN_SECONDS):
        await told_to_end.wait()
