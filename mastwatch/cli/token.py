"""`mastwatch token`"""

from __future__ import annotations

import getpass
import json
import os
import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer
from pydantic import ValidationError

from mastwatch.cli._client import ApiTokenOption, OptionalEndpointOption, call_api, chosen_endpoint
from mastwatch.cli._shared import ConfigOption, DataDirOption, Format, fail, settings_or_exit
from mastwatch.cli._stored import print_sections, store_or_exit
from mastwatch.config.scope import EVERYTHING
from mastwatch.review.section import Section
from mastwatch.wording import moment

if TYPE_CHECKING:
    from mastwatch.store.audit import Actor

command = typer.Typer(no_args_is_help=True, help="Create, list and revoke tokens, each with a role and a scope.")

NameArgument = Annotated[str, typer.Argument(help="The token's name, which the audit log shows.")]


class RoleName(StrEnum):
    INGEST = "ingest"
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


@command.command()
def create(
    name: NameArgument,
    role: Annotated[RoleName, typer.Option(help="What the token may do.")],
    service: Annotated[
        list[str] | None,
        typer.Option(help="A service that it covers, with * for any text. Repeatable. By default, all of yours."),
    ] = None,
    days: Annotated[float | None, typer.Option(help="Let it expire after this many days.")] = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
    endpoint: OptionalEndpointOption = None,
    api_token: ApiTokenOption = None,
) -> None:
    """Create a token and print it. It is stored hashed, so it cannot be shown again."""
    fields = {"name": name, "role": role.value, "services": service or None, "days": days}
    settings = settings_or_exit(config, data_dir=data_dir)
    if remote := chosen_endpoint(endpoint, data_dir, settings):
        typer.echo(call_api("POST", remote, "tokens", api_token, json=fields)["token"])
        return

    from mastwatch.store import tokens

    try:
        request = tokens.TokenRequest.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        fail(f"bad {problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}")
    # The first tokens are made before the service has ever run, so this may create the store.
    with store_or_exit(settings, create=True) as store, store.write() as connection:
        try:
            _, secret = tokens.create(connection, request, EVERYTHING, _local_actor(), time.time())
        except tokens.TokenError as error:
            fail(str(error), 1)
    typer.echo(secret)


@command.command("list")
def list_tokens(
    output: Annotated[Format, typer.Option("--format", help="A table, or one JSON object.")] = Format.TABLE,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
    endpoint: OptionalEndpointOption = None,
    api_token: ApiTokenOption = None,
) -> None:
    """List the tokens with their roles and scopes."""
    settings = settings_or_exit(config, data_dir=data_dir)
    if remote := chosen_endpoint(endpoint, data_dir, settings):
        listed = call_api("GET", remote, "tokens", api_token)["tokens"]
    else:
        from mastwatch.store import tokens

        with store_or_exit(settings) as store, store.read() as connection:
            listed = [token.public_fields() for token in tokens.every(connection)]
    if output is Format.JSON:
        typer.echo(json.dumps({"tokens": listed}))
        return
    columns = ("Name", "Role", "Services", "Created", "By", "State")
    rows: list[tuple[str, ...]] = [
        (one["name"], one["role"], ", ".join(one["services"]), moment(one["created"]), one["created_by"], _state(one))
        for one in listed
    ]
    print_sections([Section("Tokens", [] if rows else ["None. `mastwatch token create` makes one."], columns, rows)])


@command.command()
def revoke(
    name: NameArgument,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
    endpoint: OptionalEndpointOption = None,
    api_token: ApiTokenOption = None,
) -> None:
    """Revoke a token. A running service refuses it within about a second."""
    settings = settings_or_exit(config, data_dir=data_dir)
    if remote := chosen_endpoint(endpoint, data_dir, settings):
        call_api("DELETE", remote, f"tokens/{quote(name, safe='')}", api_token)
    else:
        from mastwatch.store import tokens

        with store_or_exit(settings) as store, store.write() as connection:
            if not tokens.revoke(connection, name, _local_actor(), time.time()):
                fail("no token that is in use has this name", 1)
    typer.echo(f"Revoked {name}.")


def _state(token: dict[str, Any]) -> str:
    if token["revoked"]:
        return f"revoked {moment(token['revoked'])}"
    if token["expires"]:
        return f"{'expired' if token['expires'] <= time.time() else 'expires'} {moment(token['expires'])}"
    return "active"


def _local_actor() -> Actor:
    from mastwatch.store.audit import Actor

    try:
        return Actor(getpass.getuser(), "command")
    except (KeyError, OSError):
        # A container's user often has a number and no name.
        return Actor(f"uid {os.getuid()}", "command")
