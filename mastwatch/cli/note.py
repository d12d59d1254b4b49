"""`mastwatch note`"""

from __future__ import annotations

from typing import Annotated

import typer

from mastwatch.cli._client import DEFAULT_ENDPOINT, ApiTokenOption, EndpointOption, call_api, find_run


def command(
    run: Annotated[str, typer.Argument(help="The run's id, or its name if only one live run has it.")],
    text: Annotated[str, typer.Argument(help="What to tell the model.")],
    endpoint: EndpointOption = DEFAULT_ENDPOINT,
    api_token: ApiTokenOption = None,
) -> None:
    """Send a note to a live run's model, which reads it with its next tool result or input."""
    run_id = find_run(endpoint, api_token, run)
    call_api("POST", endpoint, f"runs/{run_id}/notes", api_token, json={"text": text})
    typer.echo(f"The note is waiting for run {run_id}. The run's web page shows when the model receives it.")
