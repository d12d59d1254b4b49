"""The pytest plug-in. pytest loads it for every test run, so it imports nothing more until a test asks for it."""

from __future__ import annotations

import tomllib
from collections.abc import Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pytest

import mastwatch
from mastwatch.events import DEFAULT_SERVICE
from mastwatch.hooks._api.watch import switched_on
from mastwatch.hooks._recording import process
from mastwatch.hooks._safety.faults import stop_in
from mastwatch.privacy.redact import Redactor

if TYPE_CHECKING:
    from mastwatch.findings import Finding

_DECLARED_RULES = ("allowed_tools", "required_step", "ceiling", "budget")
"""The detectors for rules that the user has configured. Even their warnings fail a test."""


class Monitor:
    """The value of the `mastwatch` fixture. The fixture shadows the module's name, so this forwards to the module."""

    def __init__(self, detection: Mapping[str, Any]) -> None:
        self.findings: list[Finding] = []
        """The findings of every run in the test so far, oldest first."""
        self._detection = detection
        self._allowed: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(mastwatch, name)

    def allow(self, *names: str) -> None:
        """Do not fail the test for these detectors, patterns or MAST modes. The guard still stops a run that loops."""
        self._allowed.update(names)

    def _failures(self) -> list[Finding]:
        return [
            finding
            for finding in self.findings
            if (finding.severity == "page" or (finding.severity == "warning" and finding.detector in _DECLARED_RULES))
            and self._allowed.isdisjoint((finding.detector, finding.pattern, finding.mode))
        ]

    def _client_for(self, theirs: process.Client | None) -> process.Client:
        """Keep what the code under test gave `watch()`, but send nothing and always guard."""
        from mastwatch.hooks._steering.guard import Guard

        theirs = theirs or process.Client(DEFAULT_SERVICE, "", Redactor())
        guard = Guard(
            {**theirs.detection, **self._detection, "shadow": False},
            theirs.redactor,
            callback=theirs.guard.callback if theirs.guard else None,
            nudge=theirs.guard.nudge if theirs.guard else None,
        )
        guard.on_finding = self.findings.append
        return process.Client(theirs.service, theirs.release, theirs.redactor, theirs.detection, guard=guard)


_MONITOR = pytest.StashKey[Monitor]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("mastwatch_config", "A mastwatch config file, whose [detection] table the `mastwatch` fixture uses.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "mastwatch(**detection): [detection] settings for the `mastwatch` fixture")


@pytest.fixture(name="mastwatch")
def mastwatch_fixture(request: pytest.FixtureRequest) -> Iterator[Monitor]:
    """Fail the test if its agents loop, break a declared policy or pass a budget."""
    from mastwatch.hooks._frameworks.attaching import attach

    detection = _configured_detection(request.config)
    for marker in reversed(list(request.node.iter_markers("mastwatch"))):
        detection.update(marker.kwargs)
    monitor = request.node.stash[_MONITOR] = Monitor(detection)
    before = process.active
    try:
        ours = monitor._client_for(before)
    except ValueError as error:
        raise pytest.fail.Exception(f"mastwatch: {error}", pytrace=False) from None
    if before is None or switched_on("MASTWATCH_DISABLED"):
        attach(None)
    process.active, process.substitute = ours, monitor._client_for
    try:
        yield monitor
    finally:
        process.active, process.substitute = before, None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fail in the test's own phase, since a failure in a fixture's teardown is reported as an error."""
    monitor = item.stash.get(_MONITOR, None)
    if monitor is None:
        return (yield)
    try:
        yield
    except Exception as error:
        if not monitor._failures():
            raise
        if not stop_in(error):
            # The test has a failure of its own, which the findings may explain.
            error.add_note(_report(monitor._failures()))
            raise
    if failures := monitor._failures():
        raise pytest.fail.Exception(_report(failures), pytrace=False) from None


def _configured_detection(config: pytest.Config) -> dict[str, Any]:
    if not (name := config.getini("mastwatch_config")):
        return {}
    path = (config.inipath.parent if config.inipath else config.rootpath) / name
    try:
        return dict(tomllib.loads(path.read_text(encoding="utf-8-sig")).get("detection", {}))
    except (OSError, TypeError, ValueError) as error:
        raise pytest.fail.Exception(f"mastwatch_config: cannot read {path}: {error}", pytrace=False) from None


def _report(failures: list[Finding]) -> str:
    lines = []
    for finding in failures:
        mode = f", MAST {finding.mode}" if finding.mode else ""
        lines.append(f"mastwatch: run {finding.run} ({finding.detector}{mode}): {finding.summary}")
        lines += [f"  event {each.event}  {each.agent}  {each.excerpt}" for each in finding.evidence]
        if finding.fix:
            lines.append(f"  Fix: {finding.fix}")
    # Control characters in an agent's text must not reach the terminal.
    return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in lines)
