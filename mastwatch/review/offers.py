"""Find the narrowest override that would have prevented a wrong alert, and the other alerts that it would hide.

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
MAX_ALERTS = 1_000
MAX_NAMES = 3
# The limits that an override may raise, each with its increment. The limit that affects the fewest runs comes first.
_LOOP_LIMITS = {"max_wait_seconds": 60, "repeats": 1}
_CEILINGS = {"max_steps": 100, "max_tokens": 100_000, "max_run_seconds": 60}
_NO_LIMIT = 2**24
# The next healthy run is as likely to be longer as shorter, so an override must also allow a run this much longer.
HEADROOM = 0.5

Scope = dict[str, str]

_one_at_a_time = threading.Lock()


class NoOfferError(Exception):
    """No override can be offered. The message tells the user why."""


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
    """The service's other stored alerts that the override would have prevented."""
    checked: int
    """`checked` counts the other alerts that were replayed, and `unchecked` those that were not."""
    unchecked: int


def offer_for(store: Store, detection: DetectionConfig, alert: Finding) -> Offer:
    if alert.severity != "page":
        raise NoOfferError("This finding is not an alert.")
    if not _one_at_a_time.acquire(timeout=SEARCH_SECONDS + PREVIEW_SECONDS):
        raise NoOfferError("Other runs are being replayed. Try again in a minute.")
    try:
        return _offer(store, detection, alert)
    finally:
        _one_at_a_time.release()


def _offer(store: Store, detection: DetectionConfig, alert: Finding) -> Offer:
    loop = _LoopReplay(store, detection, alert, time.monotonic() + SEARCH_SECONDS)
    if loop.alert_with() is None:
        raise NoOfferError("The rules, as they are set now, raise no alert for this.")
    if alert.detector != "ceiling":
        loop.add_longer_version()
    override = next((found for scope in _scopes(alert) if (found := _narrowest(loop, scope))), None)
    if override is None:
        raise NoOfferError("No override of the rules keeps this quiet.")
    hidden, checked, unchecked = _preview(store, detection, alert, override)
    given = override.model_dump(exclude_defaults=True)
    # JSON spells these strings, numbers and lists as TOML does.
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in given.items()]
    if any(as_typed(name) != name for name in (override.service, override.agent, override.tool)):
        lines.insert(0, "# Names here are patterns, so a name's own *, ? or [ stands in brackets.")
    summary = f"{describe(override)} That leaves room for a run that goes on about {HEADROOM:.0%} longer."
    summary += " The run is still going, so it may need more." * loop.going_on
    return Offer(given, summary, "\n".join(["[[detection.overrides]]", *lines]), hidden, checked, unchecked)


class _LoopReplay:
    """The events of a run up to the end of one alert's loop, to be replayed under other settings."""

    def __init__(self, store: Store, detection: DetectionConfig, alert: Finding, deadline: float) -> None:
        self.detection, self.alert, self._deadline = detection, alert, deadline
        with store.read() as connection:
            run = runs.get(connection, alert.run_id)
            alerts = findings.search(connection, limit=MAX_ALERTS, run_id=alert.run_id, severity="page")
        if run is None:
            raise NoOfferError("The run is no longer stored.")
        incident = run.incident_of(alert)
        if alert.detector in ("judge", "budget") or alert.runs or (incident and incident.reported):
            raise NoOfferError("Overrides tune the rules for one run's steps, and this alert has another source.")
        starts = [_start(row.finding) for row in alerts if row.finding.event > alert.event]
        end = max(alert.event + 1, min(starts, default=run.events))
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
        self._versions.insert(0, _lengthened(self._versions[0][: self._last_event + 1], _start(self.alert)))

    def alert_with(self, *overrides: Override) -> Finding | None:
        """Return the finding of severity `page` that the loop would raise with these overrides, if any."""
        detection = with_overrides(self.detection, *overrides)
        return next(filter(None, (self._replay(version, Engine(detection)) for version in self._versions)), None)

    def _replay(self, version: Sequence[Event], engine: Engine) -> Finding | None:
        for event in version:
            if time.monotonic() > self._deadline:
                raise NoOfferError("Replaying the run took too long. Try a setting with `mastwatch replay`.")
            for finding in engine.feed(event):
                if finding.severity == "page" and finding.muted != "shadow" and finding.event >= _start(self.alert):
                    return finding
        return None


def _lengthened(run: Sequence[Event], loop_start: int) -> list[Event]:
    """Return these events, which end in a loop, with the loop's last rounds repeated once more."""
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


def _start(alert: Finding) -> int:
    """Return the first event of the alert's loop. A ceiling has no loop, so for that return the alert's own event."""
    return alert.event if alert.first_event is None or alert.detector == "ceiling" else alert.first_event


def _scopes(alert: Finding) -> Iterator[Scope]:
    """Yield what an override could apply to, narrowest first."""
    if alert.detector != "ceiling":
        agents, tools = alert.agents[:MAX_NAMES], Incident.opened_by(alert).tools[:MAX_NAMES]
        yield from ({"service": alert.service, "agent": agent, "tool": tool} for tool, agent in product(tools, agents))
        yield from ({"service": alert.service, "tool": tool} for tool in tools)
        yield from ({"service": alert.service, "agent": agent} for agent in agents)
    yield {"service": alert.service}


def _narrowest(loop: _LoopReplay, scope: Scope) -> Override | None:
    """Raise one limit if that is enough, and only otherwise switch detectors off."""
    rules = rules_for(loop.detection, scope["service"], scope.get("agent", ""), scope.get("tool"))
    for name, step in (_CEILINGS if loop.alert.detector == "ceiling" else _LOOP_LIMITS).items():
        if raised := _raised(loop, scope, name, step, int(getattr(rules, name) // step)):
            return raised
    disabled = (*rules.disabled, loop.alert.detector)
    # With one detector disabled, another may raise the alert instead, so disable each in turn.
    while again := loop.alert_with(_override(scope, disabled=disabled)):
        if again.detector in disabled:
            return None
        disabled += (again.detector,)
    return _override(scope, disabled=disabled)


def _raised(loop: _LoopReplay, scope: Scope, name: str, step: int, too_low: int) -> Override | None:
    """Search for the lowest multiple of `step` at which this limit prevents the alert.

    `too_low` times `step` does not.
    """

    def quiet(steps: int) -> bool:
        return loop.alert_with(_override(scope, **{name: steps * step})) is None

    if not quiet(too_low + _NO_LIMIT):
        return None
    enough = too_low + 1
    while not quiet(enough):
        too_low, enough = enough, 2 * enough
    while enough - too_low > 1:
        middle = (too_low + enough) // 2
        too_low, enough = (too_low, middle) if quiet(middle) else (middle, enough)
    if name in _CEILINGS:
        enough = math.ceil((1 + HEADROOM) * enough)
    return _override(scope, **{name: enough * step})


def _override(scope: Scope, **settings: object) -> Override:
    # An agent's name may hold `*` or `[`, which an override would read as a pattern.
    return Override.model_validate({key: glob.escape(name) for key, name in scope.items()} | settings)


def _preview(
    store: Store, detection: DetectionConfig, alert: Finding, override: Override
) -> tuple[list[Hidden], int, int]:
    with store.read() as connection:
        stored = findings.search(connection, limit=MAX_ALERTS, service=alert.service, severity="page")
    others = [row for row in stored if row.finding.id != alert.id]

    def matters_least(row: StoredFinding) -> tuple[bool, bool]:
        return row.finding.tool != alert.tool, row.feedback != "right"

    deadline = time.monotonic() + PREVIEW_SECONDS
    hidden, checked = [], 0
    for row in sorted(others, key=matters_least):
        other = row.finding
        if time.monotonic() > deadline:
            break
        try:
            loop = _LoopReplay(store, detection, other, deadline)
            if loop.alert_with(override) is None and loop.alert_with() is not None:
                hidden.append(
                    Hidden(other.id, other.run_id, other.run, other.summary, row.feedback, other.mode, other.since)
                )
        except NoOfferError:
            continue
        checked += 1
    return hidden, checked, len(others) - checked
