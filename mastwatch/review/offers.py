"""The narrowest override that would have kept a wrong alert quiet, and what else it would have hidden.

Nothing here knows how the detectors work. Each candidate is tried by replaying stored events.
"""

from __future__ import annotations

import glob
import json
import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import msgspec

from mastwatch.config.detection import DetectionConfig, Override
from mastwatch.detectors.overrides import rules_for
from mastwatch.engine import Engine
from mastwatch.engine.incidents.incident import Incident
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.store import Store, events, findings, runs
from mastwatch.store.findings import Feedback, StoredFinding
from mastwatch.store.overrides import as_typed, describe, with_overrides

# Replays share the process with live analysis, and someone is waiting for the answer.
SEARCH_SECONDS = 10
PREVIEW_SECONDS = 3
MAX_EVENTS = 20_000
MAX_PAGES = 1_000
MAX_NAMES = 3
# Each limit with the step in which it is raised, from the one that touches the fewest runs.
_PATIENCE = {"max_wait_seconds": 60, "repeats": 1}
_CEILINGS = {"max_steps": 100, "max_tokens": 100_000, "max_run_seconds": 60}
_NO_LIMIT = 2**24
# The next healthy run is as likely to be longer as shorter, so an offer also keeps a run this much longer quiet.
HEADROOM = 0.5

Scope = dict[str, str]

_one_at_a_time = threading.Lock()


class NoOfferError(Exception):
    """The message says why, for the person who asked."""


@dataclass(frozen=True, slots=True)
class Hidden:
    finding: str
    run_id: str
    run: str
    summary: str
    feedback: Feedback | None
    mode: str | None
    since: float | None


@dataclass(frozen=True, slots=True)
class Offer:
    override: dict[str, Any]
    summary: str
    toml: str
    hidden: list[Hidden]
    """The service's other stored pages that it would have kept quiet."""
    checked: int
    """How many of those other pages were replayed, and below, how many were not."""
    unchecked: int


def offer_for(store: Store, detection: DetectionConfig, page: Finding) -> Offer:
    if page.severity != "page":
        raise NoOfferError("This finding is not an alert.")
    if not _one_at_a_time.acquire(timeout=SEARCH_SECONDS + PREVIEW_SECONDS):
        raise NoOfferError("Other runs are being replayed. Try again in a minute.")
    try:
        return _offer(store, detection, page)
    finally:
        _one_at_a_time.release()


def _offer(store: Store, detection: DetectionConfig, page: Finding) -> Offer:
    loop = _Loop(store, detection, page, time.monotonic() + SEARCH_SECONDS)
    if loop.page_with() is None:
        raise NoOfferError("The rules, as they are set now, raise no alert for this.")
    if page.detector != "ceiling":
        loop.add_longer_version()
    override = next((found for scope in _scopes(page) if (found := _narrowest(loop, scope))), None)
    if override is None:
        raise NoOfferError("No override of the rules keeps this quiet.")
    hidden, checked, unchecked = _preview(store, detection, page, override)
    given = override.model_dump(exclude_defaults=True)
    # JSON spells these strings, numbers and lists as TOML does.
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in given.items()]
    if any(as_typed(name) != name for name in (override.service, override.agent, override.tool)):
        lines.insert(0, "# Names here are patterns, so a name's own *, ? or [ stands in brackets.")
    summary = f"{describe(override)} That leaves room for a run that goes on about {HEADROOM:.0%} longer."
    summary += " The run is still going, so it may need more." * loop.going_on
    return Offer(given, summary, "\n".join(["[[detection.overrides]]", *lines]), hidden, checked, unchecked)


class _Loop:
    """The events of a run up to the end of one page's loop, to be replayed under other settings."""

    def __init__(self, store: Store, detection: DetectionConfig, page: Finding, deadline: float) -> None:
        self.detection, self.page, self._deadline = detection, page, deadline
        with store.read() as connection:
            run = runs.get(connection, page.run_id)
            pages = findings.search(connection, limit=MAX_PAGES, run_id=page.run_id, severity="page")
        if run is None:
            raise NoOfferError("The run is no longer stored.")
        incident = run.incident_of(page)
        if page.detector in ("judge", "budget") or page.runs or (incident and incident.reported):
            raise NoOfferError("Overrides tune the rules for one run's steps, and this alert has another source.")
        starts = [_start(row.finding) for row in pages if row.finding.event > page.event]
        end = max(page.event + 1, min(starts, default=run.events))
        if end > MAX_EVENTS:
            raise NoOfferError("The run is too long to replay here. Try a setting with `mastwatch replay`.")
        self.going_on = run.live and not starts and not (incident and incident.recovered)
        with store.read() as connection:
            stored = [event for index, event in events.of_run(connection, run.id, limit=end) if index < end]
        if len(stored) < end:
            raise NoOfferError("Retention has deleted some of the run's events.")
        self._versions = [stored]
        self._last_event = min(incident.last_event, end - 1)

    def add_longer_version(self) -> None:
        """From now on, also replay the loop as it would be if it had gone on.

        Raising a limit by half does not make room for half as many steps, since the limit is not all that counts.
        """
        self._versions.insert(0, _lengthened(self._versions[0][: self._last_event + 1], _start(self.page)))

    def page_with(self, *overrides: Override) -> Finding | None:
        """Return the page that the loop would raise."""
        detection = with_overrides(self.detection, *overrides)
        return next(filter(None, (self._replay(version, Engine(detection)) for version in self._versions)), None)

    def _replay(self, version: Sequence[Event], engine: Engine) -> Finding | None:
        for event in version:
            if time.monotonic() > self._deadline:
                raise NoOfferError("Replaying the run took too long. Try a setting with `mastwatch replay`.")
            for finding in engine.feed(event):
                if finding.severity == "page" and finding.muted != "shadow" and finding.event >= _start(self.page):
                    return finding
        return None


def _lengthened(run: Sequence[Event], loop_start: int) -> list[Event]:
    """Take events that end in a loop, and add the loop's last rounds once more."""
    actions = [(event.kind, event.agent, event.tool, event.to) for event in run]
    before_copy = len(run) - 1 - math.ceil(HEADROOM * (len(run) - loop_start))
    # The copy begins after a step like the last one, so that it carries on from the same point of the round.
    alike = (place for place in range(before_copy, loop_start - 1, -1) if actions[place] == actions[-1])
    before_copy = max(0, next(alike, before_copy))
    delay = (run[-1].time or 0.0) - (run[before_copy].time or 0.0)
    again = (
        msgspec.structs.replace(event, id="", time=event.time and event.time + delay)
        for event in run[before_copy + 1 :]
    )
    return [*run, *again]


def _start(page: Finding) -> int:
    """The first event of the page's loop. A ceiling is about the whole run, so its page stands for itself."""
    return page.event if page.first_event is None or page.detector == "ceiling" else page.first_event


def _scopes(page: Finding) -> Iterator[Scope]:
    """Yield what an override could apply to, narrowest first."""
    if page.detector != "ceiling":
        agents, tools = page.agents[:MAX_NAMES], Incident.opened_by(page).tools[:MAX_NAMES]
        yield from ({"service": page.service, "agent": agent, "tool": tool} for tool, agent in product(tools, agents))
        yield from ({"service": page.service, "tool": tool} for tool in tools)
        yield from ({"service": page.service, "agent": agent} for agent in agents)
    yield {"service": page.service}


def _narrowest(loop: _Loop, scope: Scope) -> Override | None:
    """Raise one limit if that is enough, and only otherwise switch detectors off."""
    rules = rules_for(loop.detection, scope["service"], scope.get("agent", ""), scope.get("tool"))
    for name, step in (_CEILINGS if loop.page.detector == "ceiling" else _PATIENCE).items():
        if raised := _raised(loop, scope, name, step, int(getattr(rules, name) // step)):
            return raised
    disabled = (*rules.disabled, loop.page.detector)
    # Another detector may page in its place.
    while again := loop.page_with(_override(scope, disabled=disabled)):
        if again.detector in disabled:
            return None
        disabled += (again.detector,)
    return _override(scope, disabled=disabled)


def _raised(loop: _Loop, scope: Scope, name: str, step: int, loud: int) -> Override | None:
    """Find the fewest steps of this limit that keep the loop quiet. `loud` steps do not."""

    def quiet(steps: int) -> bool:
        return loop.page_with(_override(scope, **{name: steps * step})) is None

    if not quiet(loud + _NO_LIMIT):
        return None
    enough = loud + 1
    while not quiet(enough):
        loud, enough = enough, 2 * enough
    while enough - loud > 1:
        middle = (loud + enough) // 2
        loud, enough = (loud, middle) if quiet(middle) else (middle, enough)
    if name in _CEILINGS:
        enough = math.ceil((1 + HEADROOM) * enough)
    return _override(scope, **{name: enough * step})


def _override(scope: Scope, **settings: object) -> Override:
    # An agent's name may hold `*` or `[`, which an override would read as a pattern.
    return Override.model_validate({key: glob.escape(name) for key, name in scope.items()} | settings)


def _preview(
    store: Store, detection: DetectionConfig, page: Finding, override: Override
) -> tuple[list[Hidden], int, int]:
    with store.read() as connection:
        stored = findings.search(connection, limit=MAX_PAGES, service=page.service, severity="page")
    others = [row for row in stored if row.finding.id != page.id]

    def matters_least(row: StoredFinding) -> tuple[bool, bool]:
        return row.finding.tool != page.tool, row.feedback != "right"

    deadline = time.monotonic() + PREVIEW_SECONDS
    hidden, checked = [], 0
    for row in sorted(others, key=matters_least):
        other = row.finding
        if time.monotonic() > deadline:
            break
        try:
            loop = _Loop(store, detection, other, deadline)
            if loop.page_with(override) is None and loop.page_with() is not None:
                hidden.append(
                    Hidden(other.id, other.run_id, other.run, other.summary, row.feedback, other.mode, other.since)
                )
        except NoOfferError:
            continue
        checked += 1
    return hidden, checked, len(others) - checked
