"""Options and helpers that several commands use."""

from __future__ import annotations

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from mastwatch.config import ConfigError, Settings, load_settings

ConfigOption = Annotated[Path | None, typer.Option("--config", help="A TOML config file.")]
DataDirOption = Annotated[Path | None, typer.Option("--data-dir", help="The folder that holds the store.")]
SecondOpinionOption = Annotated[
    bool,
    typer.Option(
        "--second-opinion", help="Also ask a model whether long or suspicious runs are stuck. This costs money."
    ),
]

# Control characters can control a terminal, and direction overrides reorder the text that it shows.
_NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


def printable(text: str) -> str:
    """Make an agent's text safe to write to a terminal."""
    return _NOT_TEXT.sub("\ufffd", text)


def fail(message: str, code: int = 2) -> NoReturn:
    typer.echo(f"mastwatch: {printable(message)}", err=True)
    raise typer.Exit(code)


def settings_or_exit(config: Path | None, **flags: Any) -> Settings:
    try:
        return load_settings(config, **flags)
    except ConfigError as error:
        fail(str(error))
