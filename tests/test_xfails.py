"""Every expected failure names its exception, so that a crash cannot pass for the known fault."""

import ast

import pytest

from tests.support.programs import ROOT


def xfails_without_an_exception(source):
    """Return the line of each `xfail` that has no `raises`, or whose `raises` would accept any exception."""
    nodes = list(ast.walk(ast.parse(source)))
    specific = {
        call.func
        for call in nodes
        if isinstance(call, ast.Call)
        for keyword in call.keywords
        if keyword.arg == "raises" and ast.unparse(keyword.value) not in ("None", "Exception", "BaseException")
    }
    uses = [node for node in nodes if getattr(node, "attr", None) == "xfail" or getattr(node, "id", None) == "xfail"]
    return [node.lineno for node in uses if node not in specific]


def test_every_xfail_names_its_exception():
    sources = {path.relative_to(ROOT): path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("*.py")}
    unnamed = [
        f"{path}:{line}"
        for path, source in sources.items()
        if "xfail" in source
        for line in xfails_without_an_exception(source)
    ]
    assert unnamed == [], "give these `raises=`, as in pytest.mark.xfail(raises=AssertionError, reason=...)"


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("@pytest.mark.xfail\ndef test(): ...", [1]),
        ("request.applymarker(pytest.mark.xfail(reason='late'))", [1]),
        ("pytest.xfail('late')", [1]),
        ("xfail(raises=Exception)", [1]),
        ("pytest.mark.xfail(raises=AssertionError, reason='late')", []),
    ],
)
def test_each_way_to_write_an_xfail_is_checked(source, lines):
    assert xfails_without_an_exception(source) == lines
