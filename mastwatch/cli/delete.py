"""`mastwatch delete`"""

from __future__ import annotations

from typing import Annotated
from urllib.parse import quote

import typer

from mastwatch.cli._client import DEFAULT_ENDPOINT, ApiTokenOption, EndpointOption, call_api


def command(
    run_id: Annotated[str, typer.Argument(help="The run's id. A name is not accepted, since runs can share one.")],
    endpoint: EndpointOption = DEFAULT_ENDPOINT,
    api_token: ApiTokenOption = None,
) -> None:
    """Delete a run with its events and findings."""
    call_api("DELETE", endpoint, f"runs/{quote(run_id, safe='')}", api_token)
    typer.echo(f"Deleted run {run_id}.")
