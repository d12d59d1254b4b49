"""`mastwatch erase`"""

from __future__ import annotations

from typing import Annotated
from urllib.parse import quote

import typer

from mastwatch.cli._client import DEFAULT_ENDPOINT, ApiTokenOption, EndpointOption, call_api
from mastwatch.cli._shared import fail
from mastwatch.wording import counted


def command(
    user: Annotated[str | None, typer.Option(help="The user's id, exactly as your agents send it.")] = None,
    conversation: Annotated[str | None, typer.Option(help="The conversation's id.")] = None,
    service: Annotated[str | None, typer.Option(help="Only in these services, with * for any text.")] = None,
    endpoint: EndpointOption = DEFAULT_ENDPOINT,
    api_token: ApiTokenOption = None,
) -> None:
    """Erase every run of a user or of a conversation. This needs an admin's token, and cannot be undone."""
    if bool(user) == bool(conversation):
        fail("give either --user or --conversation")
    # HTTP clients would read an id of "." or ".." as a step in the path, unless its dots are escaped.
    name = quote(user or conversation or "", safe="").replace(".", "%2E")
    path = f"{'users' if user else 'conversations'}/{name}"
    erased = call_api("DELETE", endpoint, path, api_token, params={"service": service})
    typer.echo(f"Erased {counted(erased['runs'], 'run')}. The audit log records this as {erased['audit_subject']}.")
    if hint := erased.get("hint"):
        fail(hint, 1)
