import uuid

import pytest

from mastwatch.hooks._frameworks.registry import FRAMEWORKS
from tests.support.frameworks import assert_one_run_paged_once, require_framework, run_example
from tests.support.programs import ROOT

EXAMPLES = {path.name for path in (ROOT / "examples").glob("*.py")}
# Each of these is run by `HookContract`, in its framework's folder and environment.
RUN_ELSEWHERE = {f"watch_{folder.name}.py" for folder in (ROOT / "tests" / "hooks").rglob("*") if folder.is_dir()}
# These are run by test_recipes.py.
RECIPES = {"queue_worker.py", "streaming_handler.py"}


def test_every_hook_has_an_example():
    assert {f"watch_{framework.name}.py" for framework in FRAMEWORKS} <= EXAMPLES


@pytest.mark.parametrize("example", sorted(EXAMPLES - RUN_ELSEWHERE - RECIPES))
def test_the_example_runs(example, service, tmp_path):
    if "langgraph" in example:
        require_framework("langgraph")
    name = uuid.uuid4().hex
    done = run_example(example, service.url, tmp_path, traced=example.startswith("watch_"), MASTWATCH_SERVICE=name)
    if example.startswith("watch_"):
        assert "the guard stopped run ticket-42" in done.stdout
        assert_one_run_paged_once(service, name)
