"""The `mastwatch` command. Each subcommand is a module here whose `command` is a function or a Typer group."""

from __future__ import annotations

import atexit
import gc
import importlib
import pkgutil
import sys
from importlib.metadata import distributions
from typing import TYPE_CHECKING

from mastwatch.cli._listing import placeholder
from mastwatch.conventions import VERSION

if TYPE_CHECKING:
    import typer

# Modules and live runs are many and long-lived, so collecting garbage as often as Python does by default wastes CPU.
_GC_THRESHOLDS = (50_000, 20, 100)


def build_app(only: str | None = None, *, listing_only: bool = False) -> typer.Typer:
    """Return the application. To start quickly, load `only` one subcommand, or none if they are only to be listed."""
    # `mastwatch-client` does not install Typer, so it is imported here, where `main` can report that it is missing.
    import typer

    def print_version(wanted: bool) -> None:
        if wanted:
            typer.echo(f"mastwatch {VERSION}")
            raise typer.Exit

    version_option = typer.Option(False, "--version", callback=print_version, is_eager=True, help="Print the version.")

    def root(_version: bool = version_option) -> None:
        """Runtime monitoring for live multi-agent LLM systems."""

    # Typer's own tracebacks print local variables, which may hold tokens.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(root)
    modules = {m.name.replace("_", "-"): m.name for m in pkgutil.iter_modules(__path__) if m.name[0] != "_"}
    for name in [only] if only in modules else modules:
        path = f"{__name__}.{modules[name]}"
        if listing_only and (described := placeholder(path)):
            app.command(name)(described)
            continue
        module = importlib.import_module(path)
        command = module.command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(command)
    return app


def _reduce_start_up_cost() -> None:
    """Make the savings that are safe only because this process is ours, and not an application that uses the hooks."""
    gc.set_threshold(*_GC_THRESHOLDS)
    # At exit, Python would search all loaded modules for garbage, although their memory is about to be freed anyway.
    atexit.register(gc.freeze)
    # httpx imports its own command-line tool if it can, and with it Click, Pygments and Rich. This makes it skip that.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def main() -> None:
    _reduce_start_up_cost()
    name = sys.argv[1] if len(sys.argv) > 1 else None
    try:
        build_app(name, listing_only=sys.argv[1:] in ([], ["--help"], ["--version"]))(prog_name="mastwatch")
    except ModuleNotFoundError as error:
        if any(distributions(name="mastwatch")):
            raise
        remedy = (
            "Install its `proxy` extra: pip install 'mastwatch-client[proxy]'"
            if name in ("run", "proxy")
            else "Install the whole product: pip install mastwatch"
        )
        sys.exit(f"mastwatch: this command needs {error.name}, which mastwatch-client leaves out. {remedy}")
