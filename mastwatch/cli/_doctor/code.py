"""Which frameworks the user's code imports, and whether it hooks them. The code is read and never run."""

from __future__ import annotations

import ast
import itertools
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from mastwatch.cli._doctor import Check
from mastwatch.hooks._frameworks.attaching import installed_version, problem
from mastwatch.hooks._frameworks.registry import FRAMEWORKS, Framework

# These limits keep the search to a few seconds, even in a home folder.
MAX_FILES = 5_000
MAX_FOLDERS = 20_000
MAX_FILE_BYTES = 1_000_000

_SKIPPED = ("node_modules", "site-packages", "__pycache__")
_WATCH = "mastwatch.watch"
_ADD_WATCH = "import mastwatch; mastwatch.watch()"
# Imports that also show a framework to be in use.
_ALSO = {"langgraph": ("langgraph", "langchain"), "autogen": ("autogen_core", "autogen_ext")}
_EXPORT_ONLY = {"semantic_kernel": "Semantic Kernel"}


def _packages(framework: Framework) -> tuple[str, ...]:
    return (framework.package, *_ALSO.get(framework.name, ()))


_ROOTS = {"mastwatch", *_EXPORT_ONLY, *(name for framework in FRAMEWORKS for name in _packages(framework))}
_WORTH_PARSING = re.compile("|".join(root.rpartition(".")[2] for root in _ROOTS).encode())


class ImportedNames:
    """The dotted names that the code imports, or takes from `mastwatch`, each with the first file that does."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._names: dict[str, Path] = {}
        files = list(itertools.islice(_python_files(root), MAX_FILES + 1))
        self.complete = len(files) <= MAX_FILES and None not in files
        for path in filter(None, files):
            for name in _names_in(path):
                self._names.setdefault(name, path)

    def find(self, *prefixes: str) -> Path | None:
        dotted = tuple(f"{prefix}." for prefix in prefixes)
        return next((path for name, path in self._names.items() if f"{name}.".startswith(dotted)), None)


def examine(imported: ImportedNames, *, runs_arrive: bool) -> Iterator[Check]:
    watching, idle = imported.find(_WATCH), []
    if watching:
        yield Check("ok", f"{watching} calls mastwatch.watch().")
    elif path := imported.find("mastwatch.hooks", "mastwatch.run", "mastwatch.tool", "mastwatch.resume"):
        what = f"{path} uses the hooks, but nothing calls mastwatch.watch()."
        yield Check("warning" if runs_arrive else "problem", what, f"At start-up: {_ADD_WATCH}")
    for framework in FRAMEWORKS:
        version, path = installed_version(framework), imported.find(*_packages(framework))
        hook = imported.find(f"mastwatch.hooks.{framework.name}")
        if version and (path or hook):
            hooked = bool(hook if framework.manual else watching)
            yield _in_use(framework, f"{framework.distribution} {version}", path, hooked, bool(watching), runs_arrive)
        # Model SDKs are often installed as dependencies of other packages, so an unused one is not reported. `agents`
        # is also a common name for a user's own package, so importing it proves nothing.
        elif version and framework.name not in ("anthropic", "openai"):
            idle.append(framework.distribution)
        elif path and framework.name != "openai_agents":
            what = f"{path} imports {framework.package}, but {framework.distribution} is not installed here."
            yield Check("warning", what, "Run the doctor in the agents' own environment.")
    for package, name in _EXPORT_ONLY.items():
        if path := imported.find(package):
            fix = "Put mastwatch.run() around it, or export its spans to the service: docs/guides/opentelemetry.md."
            yield Check("note", f"{path} imports {name}, which has no hook.", fix)
    if idle:
        what = f"Installed, but not imported under {imported.root}: {', '.join(idle)}."
        yield Check("note", what, "To check their hooks, name the code's folder: mastwatch doctor PATH")
    if not imported.complete:
        yield Check(
            "note", f"{imported.root} is too large to read whole.", "Name a smaller folder: mastwatch doctor PATH"
        )


def _in_use(
    framework: Framework, name: str, path: Path | None, hooked: bool, watching: bool, runs_arrive: bool
) -> Check:
    if why := problem(framework):
        return Check("warning" if runs_arrive else "problem", f"{name} is too old to hook.", f"Upgrade it: {why}.")
    if hooked:
        return Check("ok", f"{name} is hooked.")
    lines = "; ".join(filter(None, ("" if watching else _ADD_WATCH, framework.manual)))
    # This is only a warning if the code calls `watch()`, since it may use the SDK inside a hooked framework, or report
    # the calls itself.
    fix = f"Unless it exports OpenTelemetry to the service, add: {lines}"
    return Check(
        "warning" if runs_arrive or watching else "problem", f"{name} is found in {path}, but not hooked.", fix
    )


def _python_files(root: Path) -> Iterator[Path | None]:
    """Yield the Python files under `root`, followed by `None` if the limit on folders was reached."""
    if root.is_file():
        yield root
    for number, (folder, folders, files) in enumerate(os.walk(root)):
        if number == MAX_FOLDERS:
            yield None
            return
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [] if is_environment else sorted(f for f in folders if f[0] != "." and f not in _SKIPPED)
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".py"))


def _names_in(path: Path) -> Iterator[str]:
    try:
        source = path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES else b""
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source))) if _WORTH_PARSING.search(source) else []
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return
    aliases = {"mastwatch"}
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            aliases.update(alias.asname for alias in node.names if alias.name == "mastwatch" and alias.asname)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in aliases:
            yield f"mastwatch.{node.attr}"
