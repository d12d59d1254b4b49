"""Call a running service's API from a command."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import httpx
import msgspec
import typer

from mastwatch.cli._shared import fail
from mastwatch.config import Settings
from mastwatch.hooks._sending.connection import DEFAULT_ENDPOINT as DEFAULT_ENDPOINT
from mastwatch.hooks._sending.connection import Connection

# A report on a large store, or an erasure of many runs, takes far longer than a hook would wait.
RESPONSE_SECONDS = 300

EndpointOption = Annotated[str, typer.Option("--endpoint", envvar="MASTWATCH_ENDPOINT", help="The service's URL.")]
ApiTokenOption = Annotated[
    str | None, typer.Option("--api-token", envvar="MASTWATCH_API_TOKEN", help="The token for reading and acting.")
]

OptionalEndpointOption = Annotated[
    str | None,
    typer.Option(
        "--endpoint",
        help="Ask the service at this URL, in place of opening the store. MASTWATCH_ENDPOINT does the same, "
        "unless a flag, a variable or the config file names a store.",
    ),
]


class ApiError(Exception):
    """A failed API call. The message is for the user, and leaves out the URL, which may hold a password."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def chosen_endpoint(endpoint: str | None, data_dir: Path | None, settings: Settings) -> str | None:
    """Return the service that a command should ask, or `None` if it should open the store itself."""
    if endpoint and data_dir:
        fail("give --endpoint or --data-dir, not both")
    names_a_store = settings.model_fields_set & {"data_dir", "database_url"}
    return endpoint or (None if names_a_store else os.environ.get("MASTWATCH_ENDPOINT") or None)


def connect(endpoint: str, token: str | None) -> Connection:
    try:
        # The hooks' connection class is used, so that the same variables set the HTTP proxy and certificates for both.
        return Connection(endpoint, token)
    except ValueError as error:
        fail(str(error))


def ask(connection: Connection, method: str, path: str, params: Any = None, json: object = None) -> Any:
    """Return the JSON response from `/api/v1/{path}`, or raise `ApiError`. A parameter that is `None` is left out."""
    given = {name: value for name, value in (params or {}).items() if value is not None}
    target = f"/api/v1/{path}?{urlencode(given)}"
    body = None if json is None else msgspec.json.encode(json)
    try:
        reply = connection.request(method, target, body, {"content-type": "application/json"}, RESPONSE_SECONDS)
    except httpx.RequestError as error:
        raise ApiError(f"cannot reach the service ({type(error).__name__}); `mastwatch doctor` says why") from None
    if reply.status_code == 204:
        return None
    try:
        answer = msgspec.json.decode(reply.content, type=dict)
    except msgspec.DecodeError:
        raise ApiError(f"the endpoint answered {reply.status_code}, and not as mastwatch does") from None
    if reply.status_code >= 300:
        advice = "; set MASTWATCH_API_TOKEN" * (reply.status_code == 401)
        raise ApiError(
            f"the service answered {reply.status_code}: {answer.get('detail', answer)}{advice}", reply.status_code
        )
    return answer


def call_api(
    method: str, endpoint: str, path: str, token: str | None, *, params: Any = None, json: object = None
) -> Any:
    """Return the JSON response from `/api/v1/{path}`, or exit with the service's reason."""
    try:
        return ask(connect(endpoint, token), method, path, params, json)
    except ApiError as error:
        fail(str(error), 1)


def find_run(endpoint: str, token: str | None, id_or_name: str) -> str:
    """Return the id of the one unfinished run with this name, else of the latest, else the argument as an id."""
    named = call_api("GET", endpoint, "runs", token, params={"name": id_or_name, "limit": 1000})["runs"]
    unfinished = [run for run in named if run["state"] != "ended"]
    running = [run for run in unfinished if run["state"] == "running"] or unfinished
    if len(running) > 1:
        choices = "".join(f"\n  {run['id']}  {run['service']}{'  looping' * run['looping']}" for run in running)
        fail(f"{len(running)} live runs have this name; give one's id:{choices}", 1)
    return str((running or named)[0]["id"]) if named else quote(id_or_name, safe="")
