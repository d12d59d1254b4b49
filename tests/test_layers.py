"""The import rules of docs/architecture.md."""

import ast
import graphlib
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
# The private packages of the hooks, each of which imports only those before it.
HOOK_LAYERS = ["_safety", "_sending", "_steering", "_recording", "_frameworks", "_api"]


def imported_names(path):
    """Yield the dotted name of everything that a file imports, also inside functions and under `TYPE_CHECKING`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            assert not getattr(node, "level", 0), f"{path} has a relative import, which these tests cannot follow"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def imported_parts(path):
    return (name.split(".")[1] for name in imported_names(path) if name.startswith("mastwatch."))


def import_cycle(package):
    """Return the modules of one import cycle in the package, or an empty list."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    # An imported name is either a module, or something that is defined in one.
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imported_names(path)}
        for module, path in paths.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_every_part_has_a_place():
    assert {part_of(path) for path in PACKAGE.rglob("*.py")} == MAY_IMPORT.keys() | {"__init__", "__main__"}


@pytest.mark.parametrize("part", sorted(MAY_IMPORT))
def test_each_part_imports_only_what_comes_before_it(part):
    sources = [path for path in PACKAGE.rglob("*.py") if part_of(path) == part]
    wrong = {(path.name, name) for path in sources for name in imported_parts(path) if name in MAY_IMPORT}
    assert {(file, name) for file, name in wrong if name not in VOCABULARY | MAY_IMPORT[part]} == set()


def test_no_module_is_part_of_an_import_cycle():
    assert import_cycle(PACKAGE) == []


@pytest.mark.parametrize(
    "source", ["import shop.a", "def f():\n    from shop import a", "if TYPE_CHECKING:\n    from shop.a import A"]
)
def test_a_cycle_is_found_wherever_its_import_stands(tmp_path, source):
    package = tmp_path / "shop"
    package.mkdir()
    (package / "a.py").write_text("from shop.b import B")
    (package / "b.py").write_text(source)
    assert set(import_cycle(package)) == {"shop.a", "shop.b"}


def test_the_private_code_of_the_hooks_is_in_packages_that_import_only_earlier_ones():
    hooks = PACKAGE / "hooks"
    assert {path.name for path in hooks.glob("_*.py")} == {"__init__.py", "_pytest.py"}
    assert {path.parent.name for path in hooks.glob("*/__init__.py")} == set(HOOK_LAYERS)
    for at, layer in enumerate(HOOK_LAYERS):
        names = {name for path in (hooks / layer).glob("*.py") for name in imported_names(path)}
        used = {name.split(".")[2] for name in names if name.startswith("mastwatch.hooks.")}
        assert used <= set(HOOK_LAYERS[: at + 1]), layer


def test_watching_without_a_guard_does_not_load_the_settings_or_the_engine():
    listing = "import sys, mastwatch; mastwatch.watch(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())
    assert loaded & {"pydantic", "mastwatch.config", "mastwatch.engine"} == set()


def test_no_folder_holds_more_than_a_fifth_of_the_source():
    lines = Counter()
    for path in PACKAGE.rglob("*.py"):
        lines[part_of(path)] += path.read_bytes().count(b"\n")
    assert [part for part, count in lines.items() if count > lines.total() / 5] == []


def test_importing_the_package_loads_nothing_heavy():
    listing = "import sys, mastwatch; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())
    assert loaded & {"anthropic", "fastapi", "grpc", "langchain_core", "numpy", "sqlalchemy"} == set()
