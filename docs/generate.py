"""Write the reference pages on settings, commands and metrics from the code: `python -m docs.generate`."""

from __future__ import annotations

import ast
import enum
import importlib
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin
from unittest.mock import MagicMock

import typer
from prometheus_client import Metric
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from mastwatch.cli import build_app
from mastwatch.config import Settings
from mastwatch.metrics.registry import Metrics

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Written by `python -m docs.generate`. Edit the source, not this file. -->"

SETTINGS = """# Settings

A setting comes from a flag, else a variable, else the TOML file that `--config` names, else its default. A bad or
unknown one stops start-up. A variable is the key in capitals, with `__` after a table's name, as in
`MASTWATCH_RETENTION__DAYS`. Lists are written as JSON.

The service applies a changed `[detection]` table within seconds. Other changes need a restart."""

METRICS = """# Metrics

`GET /metrics` serves these, and the standard `process_*` ones. [Dashboards](../guides/dashboards.md) says how to
aggregate them, and the [runbook](../runbook.md) explains the label values that can fire an alert."""


def files() -> dict[Path, str]:
    """Return what each generated page should hold."""
    pages = {
        "settings": [SETTINGS, *_settings(Settings, "Top level")],
        "commands": ["# Commands", *_commands()],
        "metrics": [METRICS, *_metrics()],
    }
    return {ROOT / f"docs/reference/{name}.md": "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in pages.items()}


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *lines])


def _code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _nested_types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _nested_types(argument)


def _choices(annotation: Any) -> str:
    for kind in _nested_types(annotation):
        if get_origin(kind) is Literal:
            return f" One of {_code(get_args(kind))}."
        if isinstance(kind, enum.EnumType):
            return f" One of {_code(member.value for member in kind)}."
    return ""


def _docstrings(section: type[BaseModel]) -> dict[str, str]:
    """Python keeps no attribute's docstring, so they are read from the source."""
    ours = [base for base in reversed(section.__mro__) if base.__module__.startswith("mastwatch.")]
    return {
        field.target.id: after.value.value
        for base in ours
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, ()):
        return ""
    return f"`{json.dumps(to_jsonable_python(field.default))}`"


def _settings(section: type[BaseModel], title: str, path: str = "", outer: Iterable[str] = ()) -> Iterator[str]:
    """Describe a table and those inside it. `outer` holds the keys of the table around it."""
    meanings, rows, repeated, inner = _docstrings(section), [], [], []
    for key, field in section.model_fields.items():
        tables = [t for t in _nested_types(field.annotation) if inspect.isclass(t) and issubclass(t, BaseModel)]
        if tables:
            form = {tuple: "[[{}]]", list: "[[{}]]", dict: "[{}.NAME]"}.get(get_origin(field.annotation), "[{}]")
            inner += _settings(tables[0], f"`{form.format(path + key)}`", f"{path}{key}.", section.model_fields)
        elif key in meanings:
            rows.append([f"`{key}`", _default(field), meanings[key] + _choices(field.annotation)])
        elif key in outer:
            repeated.append(key)
        else:
            raise ValueError(f"the setting {path}{key} needs a docstring")
    yield f"## {title}"
    if section.__doc__:
        yield inspect.cleandoc(section.__doc__)
    yield _table(["Key", "Default", "Meaning"], rows)
    if repeated:
        yield f"It also takes {_code(repeated)}."
    yield from inner


def every_command(group: Any = None, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each command with its whole name, such as `token create`."""
    for name, command in (group or typer.main.get_command(build_app())).commands.items():
        if hasattr(command, "commands"):
            yield from every_command(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _commands() -> Iterator[str]:
    described: set[tuple[str, str]] = set()
    for name, command in every_command():
        rows, repeated = [], []
        for parameter in command.params:
            row = _parameter(parameter)
            if row in described:
                repeated.append(row[0])
            elif not parameter.hidden:
                described.add(row)
                rows.append(list(row))
        yield f"## `mastwatch {name}`"
        yield inspect.cleandoc(command.help)
        if rows:
            yield _table(["Takes", "Meaning"], rows)
        if repeated:
            yield f"As above: {', '.join(repeated)}."


def _parameter(parameter: Any) -> tuple[str, str]:
    meaning = (parameter.help or "") + _choices(parameter.type_descriptor.annotation)
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    if default and not callable(default):
        meaning += f" Default `{getattr(default, 'value', default)}`."
    if parameter.envvar:
        meaning += f" Variable `{parameter.envvar}`."
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`", meaning
    return _code([*parameter.opts, *parameter.secondary_opts]), meaning


def _metrics() -> Iterator[str]:
    """Describe the service's metrics, then those of each class `...Metrics` that adds to them."""
    metrics = Metrics()
    described: set[str] = set()
    yield "## The service"
    yield _new_metrics(metrics, described)
    for source in sorted(ROOT.glob("mastwatch/**/*.py")):
        for subject in re.findall(r"^class ([A-Z]\w*)Metrics\b", source.read_text(encoding="utf-8"), re.MULTILINE):
            module = importlib.import_module(".".join(source.relative_to(ROOT).with_suffix("").parts))
            kind = getattr(module, f"{subject}Metrics")
            if "metrics" not in inspect.signature(kind).parameters:
                continue
            # Nothing is counted here, so a stand-in will do for any other argument.
            kind(**{name: MagicMock() for name in inspect.signature(kind).parameters} | {"metrics": metrics})
            yield f"## {subject}"
            yield _new_metrics(metrics, described)


def _new_metrics(metrics: Metrics, described: set[str]) -> str:
    rows = []
    for family in metrics.registry.collect():
        name = family.name + "_total" * (family.type == "counter")
        if name.startswith("mastwatch_") and name not in described:
            described.add(name)
            # The client has no public way to ask for the labels of a metric that has no series yet.
            owner = family if hasattr(family, "_labelnames") else metrics.registry._names_to_collectors[name]
            labels = ", ".join(_label(family, label) for label in getattr(owner, "_labelnames", ()))
            rows.append([f"`{name}`", family.type, labels, family.documentation])
    return _table(["Metric", "Type", "Labels", "Meaning"], sorted(rows))


def _label(family: Metric, label: str) -> str:
    """Name a label, with the values that a counter starts with."""
    values = dict.fromkeys(sample.labels[label] for sample in family.samples if family.type == "counter")
    return f"`{label}` ({', '.join(values)})" if values else f"`{label}`"


if __name__ == "__main__":
    for page, content in files().items():
        page.write_text(content, encoding="utf-8")
