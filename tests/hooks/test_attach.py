import importlib.util
import subprocess
import sys

import pytest

import mastwatch
from mastwatch.hooks._frameworks import attaching
from mastwatch.hooks._frameworks.registry import Framework
from tests.support.programs import missing

WATCH = "mastwatch.watch(sys.argv[1])"
IMPORT = "import langgraph.graph"
CALL = """
from langchain_core.language_models import FakeListChatModel
FakeListChatModel(responses=["Hello."]).invoke("Hi.")
assert mastwatch.flush(30) and not mastwatch.stats()["faults"], mastwatch.stats()
"""


@pytest.mark.parametrize(
    ("lines", "messages"),
    [
        ([IMPORT, WATCH, WATCH], 1),
        ([WATCH, "assert 'langchain_core' not in sys.modules", IMPORT], 1),
        ([WATCH, "import mastwatch.hooks.langgraph"], 1),
        (["mastwatch.watch(sys.argv[1], frameworks=['langgraph'])"], 1),
        (["mastwatch.watch(sys.argv[1], frameworks=[])"], 0),
    ],
    ids=["imported first", "imported later", "imported by its hook", "named", "none wanted"],
)
def test_a_framework_is_attached_once_in_any_order_of_imports(sink, lines, messages):
    if not importlib.util.find_spec("langgraph"):
        missing("langgraph is not installed")
    subprocess.run([sys.executable, "-c", "\n".join(["import sys, mastwatch", *lines, CALL]), sink.url], check=True)
    assert len(sink.events("message")) == messages


@pytest.mark.parametrize(("distribution", "warnings"), [("pytest", 1), ("not-installed", 0)])
def test_an_old_or_missing_framework_is_an_error_only_when_asked_for(monkeypatch, caplog, distribution, warnings):
    monkeypatch.setattr(attaching, "FRAMEWORKS", [Framework("future", "pytest", distribution, "999.1")])
    mastwatch.watch(send=False)
    assert len(caplog.records) == warnings
    with pytest.raises(ImportError, match=rf"pip install '{distribution}>=999\.1'"):
        mastwatch.watch(send=False, frameworks=["future"])
