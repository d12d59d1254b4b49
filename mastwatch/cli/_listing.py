"""Describe a subcommand without importing it. Together the subcommands load a database layer, NumPy and much more."""

from __future__ import annotations

import ast
from collections.abc import Callable
from importlib.abc import InspectLoader
from importlib.util import find_spec


def placeholder(module_name: str) -> Callable[[], None] | None:
    """Return a function that does nothing, with the help of the module's `command`. `None` if that needs an import."""
    spec = find_spec(module_name)
    source = spec.loader.get_source(module_name) if spec and isinstance(spec.loader, InspectLoader) else None
    text = next(filter(None, map(_help_of, ast.parse(source or "").body)), None)
    if text is None:
        return None

    def command() -> None: ...

    command.__doc__ = text
    return command


def _help_of(statement: ast.stmt) -> str | None:
    match statement:
        case ast.FunctionDef(name="command"):
            return ast.get_docstring(statement)
        case ast.Assign(targets=[ast.Name(id="command")], value=ast.Call(keywords=keywords)):
            given = next((keyword.value for keyword in keywords if keyword.arg == "help"), None)
            return str(given.value) if isinstance(given, ast.Constant) else None
    return None
