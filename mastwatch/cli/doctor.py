"""`mastwatch doctor`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from mastwatch.cli._client import DEFAULT_ENDPOINT, ApiTokenOption, EndpointOption
from mastwatch.cli._doctor import Check
from mastwatch.cli._shared import printable

_COLOURS = {"ok": "green", "note": "cyan", "warning": "yellow", "problem": "red"}


def command(
    path: Annotated[Path, typer.Argument(exists=True, help="The agents' code, which is read and not run.")] = Path(),
    endpoint: EndpointOption = DEFAULT_ENDPOINT,
    api_token: ApiTokenOption = None,
) -> None:
    """Diagnose why runs do not appear. Run it where the agents run, with their variables. Exits 1 on a problem."""
    from mastwatch.cli._doctor import code, environment, service

    about_service, status = service.examine(endpoint, api_token)
    _print("Service", about_service)
    imported = code.ImportedNames(path)
    about_code = list(code.examine(imported, runs_arrive=bool(status and status.runs)))
    _print("Code", about_code or [Check("note", f"No use of mastwatch or of a known framework under {path}.")])
    about_variables = list(environment.examine(imported))
    _print("Variables", about_variables or [Check("ok", "None is known to hide runs or their content.")])
    if any(check.level == "problem" for check in about_service + about_code + about_variables):
        raise typer.Exit(1)


def _print(heading: str, checks: list[Check]) -> None:
    typer.secho(heading, bold=True)
    for check in checks:
        typer.echo(f"  {typer.style(f'{check.level:8}', fg=_COLOURS[check.level])} {printable(check.what)}")
        if check.fix:
            typer.echo(f"  {'':8} {printable(check.fix)}")
