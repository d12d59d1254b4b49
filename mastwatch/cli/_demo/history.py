"""Two weeks of scripted runs for the demo's store, so that its issues have trends. The real engine analyses them."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any, cast

import mastwatch
from mastwatch.cli._demo import prompts
from mastwatch.cli._demo.team import FAULTY, FIXED, HEALTHY, LOOPING, MODEL, SERVICE, Scene, Ticket
from mastwatch.config import Settings
from mastwatch.engine import Engine
from mastwatch.events import Event, Kind, as_text, canonical_args
from mastwatch.review.issues import tracking
from mastwatch.store import Store, events, findings, issues, runs
from mastwatch.store.issues import DAY

DAYS = 14
HEALTHY_A_DAY = 8
STEP_SECONDS = 3.0
ROUNDS = (12, 30)

# Each release's first day, and how many runs a day go wrong in each way.
_RELEASES = {
    "2.3": (0, {"label": 1.2, "dispute": 1.5, "swap": 0.7, "refund": 0.3}),
    "2.4": (5, {"swap": 0.8, "refund": 0.4}),
    "2.5": (10, {"swap": 0.6, "archive": 3.6, "dispute": 0.8, "refund": 0.4}),
}
_RESOLVED_IN = {"2.4": ("label", "dispute")}


class _Recording:
    """Stands in for a hook's run, on a clock of its own."""

    def __init__(self, began: float, release: str, **about: Any) -> None:
        self.release = release
        self.time, self.events, self._about = began, list[Event](), about

    def add(self, kind: Kind, **fields: Any) -> None:
        self.events.append(
            Event(kind=kind, service=SERVICE, release=self.release, time=self.time, **self._about, **fields)
        )

    def message(self, agent: str, text: str, to: str | None = None, role: str = "assistant") -> None:
        self.add("message", agent=agent, text=text, to=to, role=role)

    def handoff(self, agent: str, to: str, reason: str) -> None:
        self.add("handoff", agent=agent, to=to, text=reason)

    def tool(self, agent: str, tool: str, args: object, result: object, error: bool) -> None:
        self.add("tool", agent=agent, tool=tool, args=canonical_args(args), result=as_text(result), error=error)


class _PastTicket(Ticket):
    run: Any

    def pause(self, seconds: float) -> None:
        self.run.time += seconds

    def rounds(self) -> Iterator[int]:
        return iter(range(self.chance.randrange(*ROUNDS)))

    def report_instructions(self, agent: str) -> None:
        if not any(event.agent == agent and event.kind == "instructions" for event in self.run.events):
            text = prompts.prompt(agent, self.run.release, self.order, self.run.time)
            self.run.add("instructions", agent=agent, role="system", text=text, args=as_text(prompts.tools(agent)))

    def report_model_call(self, agent: str, input_tokens: int, output_tokens: int, stop_reason: str) -> None:
        self.pause(STEP_SECONDS)
        self.run.add("model", agent=agent, model=MODEL, input_tokens=input_tokens, output_tokens=output_tokens)


def write_history(store: Store, settings: Settings, now: float) -> None:
    chance, scenes = random.Random(0), {scene.name: scene for scene in (*FAULTY, *FIXED, *LOOPING)}
    engine = Engine(settings.detection, track_changes=True)
    example_of: dict[str, str] = {}
    starts = {first_day: release for release, (first_day, _) in _RELEASES.items()}
    release = starts[0]
    for day in range(DAYS):
        dawn = now - (DAYS - day) * DAY
        release = starts.get(day, release)
        if day in starts:
            _resolve(store, [example_of[name] for name in _RESOLVED_IN.get(release, ())], release, dawn)
        faults = [
            scenes[name] for name, rate in _RELEASES[release][1].items() for _ in range(int(rate + chance.random()))
        ]
        played = [*faults, *chance.choices(HEALTHY, k=HEALTHY_A_DAY)]
        chance.shuffle(played)
        for place, scene in enumerate(played):
            began = dawn + DAY * (place + 0.5) / len(played)
            example_of[scene.name] = _play(store, engine, scene, release, began, chance)
        tracking.group_some(store, dawn + DAY, lambda *_: None)


def _play(store: Store, engine: Engine, scene: Scene, release: str, began: float, chance: random.Random) -> str:
    """Store one run, and return its id."""
    run = _Recording(
        began, run=f"{scene.name}-{chance.randrange(1000, 10_000)}", release=release, **Ticket.caller(chance)
    )
    scene.play(_PastTicket(cast("mastwatch.Run", run), chance))
    run.add("run_end")
    for event in run.events:
        engine.feed(event)
    changes = engine.take_changes()
    with store.write() as connection:
        runs.save(connection, changes.records.values(), "")
        events.save(connection, changes.events)
        findings.save(connection, changes.findings, run.time)
    return next(iter(changes.records))


def _resolve(store: Store, run_ids: list[str], release: str, when: float) -> None:
    with store.write() as connection:
        for occurrence in issues.occurrences_in(connection, run_ids):
            tracking.decide(connection, occurrence.issue_id, "resolved", release, when)
