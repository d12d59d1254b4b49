"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.programs import ROOT

PACKAGE = ROOT / "mastwatch"
VOCABULARY = {
    "bounded",
    "compatibility",
    "config",
    "conventions",
    "events",
    "findings",
    "handoffs",
    "hints",
    "hosts",
    "taxonomy",
    "values",
    "wording",
}
# Each imports only what comes before it.
LAYERS = [
    *("privacy", "progress", "detectors", "engine", "providers", "ingest", "store", "metrics", "background"),
    *("alerts", "judge", "review", "server", "hooks", "proxy", "cli"),
]
MAY_IMPORT = {name: set() for name in VOCABULARY} | {name: set(LAYERS[: at + 1]) for at, name in enumerate(LAYERS)}
# Hooks run in other people's processes, so they get only the parts that do no I/O of their own.
MAY_IMPORT["hooks"] = MAY_IMPORT["ingest"] | {"hooks"}
MAY_IMPORT["proxy"] = MAY_IMPORT["hooks"] | {"proxy"}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name.split(".")[1] for name in names if name.startswith("mastwatch."))


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_every_part_has_a_place():
    assert {part_of(path) for path in PACKAGE.rglob("*.py")} == MAY_IMPORT.keys() | {"__init__", "__main__"}


@pytest.mark.parametrize("part", sorted(MAY_IMPORT))
def test_each_part_imports_only_what_comes_before_it(part):
    sources = [path for path in PACKAGE.rglob("*.py") if part_of(path) == part]
    wrong = {(path.name, name) for path in sources for name in imported_parts(path) if name in MAY_IMPORT}
    assert {(file, name) for file, name in wrong if name not in VOCABULARY | MAY_IMPORT[part]} == set()


def test_no_folder_holds_more_than_a_fifth_of_the_source():
    lines = Counter()
    for path in PACKAGE.rglob("*.py"):
        lines[part_of(path)] += path.read_bytes().count(b"\n")
    assert [part for part, count in lines.items() if count > lines.total() / 5] == []


def test_importing_the_package_loads_nothing_heavy():
    listing = "import sys, mastwatch; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())
    assert loaded & {"anthropic", "fastapi", "grpc", "langchain_core", "numpy", "sqlalchemy"} == set()
