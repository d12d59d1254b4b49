"""The two distributions: `mastwatch`, and `mastwatch-client` in client/."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mastwatch.conventions import VERSION
from tests.support.programs import ROOT
from tests.support.sink import running_sink

FULL, CLIENT = (tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "client"))


def with_their_dependencies(requirements):
    names, waiting = set(), list(requirements)
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            names.add(name)
            waiting += requires(name) or []
    return names


def run_with_only(requirements, code, *arguments):
    """Run Python with every other package hidden."""
    allowed = with_their_dependencies(requirements)
    hidden = [
        module
        for module, owners in packages_distributions().items()
        if module.isidentifier() and module != "mastwatch" and allowed.isdisjoint(map(canonicalize_name, owners))
    ]
    hide = (
        f"import sys; sys.modules.update(dict.fromkeys(set({hidden}) - set(sys.modules) - sys.stdlib_module_names))\n"
    )
    return subprocess.run([sys.executable, "-c", hide + code, *arguments], capture_output=True, text=True)


def test_the_distributions_agree():
    assert FULL["version"] == CLIENT["version"] == VERSION
    # Only the service reads log records, whose `event_name` came later.
    assert set(CLIENT["dependencies"]) - set(FULL["dependencies"]) == {"opentelemetry-proto>=1.30"}
    assert [CLIENT[key] for key in ("scripts", "entry-points")] == [FULL[key] for key in ("scripts", "entry-points")]


CLIENTS_WORK = """
import importlib.metadata, mastwatch, mastwatch.cli
mastwatch.watch(sys.argv[1], guard="nudge", stoppable=True, fingerprint_only=True, redact=["A-[0-9]+"])
assert "opentelemetry.sdk" not in sys.modules
from opentelemetry.sdk.trace import TracerProvider
try:
    with mastwatch.run("r") as run:
        call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 9}
        TracerProvider().get_tracer("other").start_span("chat", attributes=call).end()
        for _ in range(20):
            run.tool("clerk", "get_order", {"id": 1}, "403", error=True)
except mastwatch.RunStopped:
    print("stopped", mastwatch.flush(60), mastwatch.stats()["faults"])
mastwatch.cli.distributions = lambda name: []
sys.argv[1] = "serve"
mastwatch.cli.main()
"""


def test_the_clients_dependencies_suffice_for_hooks_and_guard_and_a_command_says_what_to_install():
    with running_sink() as sink:
        # The SDK is the host's, for spans of its own.
        done = run_with_only([*CLIENT["dependencies"], "opentelemetry-sdk"], CLIENTS_WORK, sink.url)
    assert done.stdout == "stopped True []\n", done.stderr
    assert "model" in {event.kind for event in sink.received()}
    (line,) = done.stderr.splitlines()
    assert line.endswith("pip install mastwatch")


RUNS_A_COMMAND = """
import mastwatch.cli
mastwatch.cli.distributions = lambda name: []
sys.argv[1:] = ["run", "--endpoint", "none", "--guard", "nudge", "--", "echo", "ran"]
mastwatch.cli.main()
"""


def test_run_works_with_the_clients_proxy_extra_and_names_it_when_it_is_missing():
    extra = CLIENT["optional-dependencies"]["proxy"]
    assert set(extra) <= set(FULL["dependencies"])
    done = run_with_only([*CLIENT["dependencies"], *extra], RUNS_A_COMMAND)
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    done = run_with_only([*CLIENT["dependencies"], "typer"], RUNS_A_COMMAND)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("pip install 'mastwatch-client[proxy]'\n")
