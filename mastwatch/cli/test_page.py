"""`mastwatch test-page`"""

from __future__ import annotations

import time
from typing import Annotated

import typer

from mastwatch.cli._client import DEFAULT_ENDPOINT, ApiTokenOption, EndpointOption, call_api

POLL_SECONDS = 0.2


def command(
    service: Annotated[str | None, typer.Option(help="Use this service's route, not the top-level targets.")] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for the deliveries.")] = 20,
    endpoint: EndpointOption = DEFAULT_ENDPOINT,
    api_token: ApiTokenOption = None,
) -> None:
    """Have the service send a test alert by the route that real alerts take."""
    trial = call_api("POST", endpoint, "test-page", api_token, json={"service": service} if service else None)
    deadline = time.monotonic() + wait
    while True:
        listed = call_api("GET", endpoint, "deliveries", api_token, params={"run_id": trial["run_id"]})
        alerts = [delivery for delivery in listed["deliveries"] if delivery["status"] == "firing"]
        if time.monotonic() >= deadline or all(alert["outcome"] != "pending" for alert in alerts):
            break
        time.sleep(POLL_SECONDS)
    for alert in reversed(alerts):
        typer.echo(f"{alert['target']}: {alert['outcome']}" + (f" ({alert['error']})" if alert["error"] else ""))
    if any(alert["outcome"] != "delivered" for alert in alerts):
        raise typer.Exit(1)
