"""What the guard and operators want of one run: a stop, or a word with its model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mastwatch.events import Event
from mastwatch.hooks import _advice, _client
from mastwatch.hooks._shield import ForcedStop, RunStopped, shield

if TYPE_CHECKING:
    from mastwatch.findings import Finding

_MAX_ADVICE_KEPT = 8


class Steering:
    def __init__(self, name: str, service: str, ids: tuple[str, ...], parent: Steering | None) -> None:
        client = _client.active
        self._name, self._ids, self._parent = name, ids, parent
        self._stops = client.stops if client else None
        self._settings = client.settings if client else None
        self._key = object()
        self._guard = None
        self._paused = False
        self._given: tuple[str, ...] = ()
        self._stops_swallowed = 0
        self.is_stoppable = self._stops is not None
        self.raised: RunStopped | None = None
        with shield:
            self._guard = client.guard.for_run(ids[0]) if client and client.guard else None
            self.listen()
            if self._settings:
                self._settings.listen(service)

    @property
    def findings(self) -> list[Finding]:
        return list(self._guard.findings) if self._guard else []

    @property
    def guard_stop(self) -> Finding | None:
        return self._guard.stop if self._guard else None

    def inherit_stop(self, finding: Finding | None) -> None:
        """Stop this run for what the guard found in the run that called it."""
        if finding and self._guard:
            self._guard.stop = finding

    def observe(self, event: Event) -> None:
        if self._given and event.kind != "nudge":
            # Advice comes back in results and histories, where it would count as progress.
            for advice in self._given:
                event.text = event.text and _advice.remove(event.text, advice)
                event.result = event.result and _advice.remove(event.result, advice)
        with shield:
            if self._paused:
                self.listen()
            if self._guard and not self._guard.stop:
                self._guard.inspect(event)

    def check(self) -> None:
        steering: Steering | None = self
        while steering:
            if finding := steering.guard_stop:
                self.raised = RunStopped(f"the guard stopped run {steering._name}: {finding.summary}", finding)
                raise self.raised
            steering = steering._parent
        if self._stops:
            reasons = self._stops.reasons
            for identifier in self._ids:
                if identifier in reasons:
                    reason = f"an operator stopped run {self._name}: {reasons[identifier]}"
                    self.raised = RunStopped(reason.removesuffix(": "))
                    raise self.raised
            with shield:
                self._stops.start()

    def enforce(self, patience: int) -> None:
        try:
            self.check()
        except RunStopped as stop:
            self._stops_swallowed += 1
            if self._stops_swallowed > patience:
                raise ForcedStop(stop.reason) from stop
            raise

    def take_advice(self, agent: str | None) -> list[Event]:
        """Return a `nudge` event for each piece of advice that is waiting."""
        nudges = []
        if self._guard and (text := self._guard.take_nudge(agent)):
            nudges.append(Event(kind="nudge", role="system", text=text))
        for note in self._stops.take_notes(self._ids[0]) if self._stops else ():
            nudges.append(Event(kind="nudge", role="user", text=_advice.from_operator(note.text), call_id=note.id))
        if nudges:
            self._given = (*self._given, *(nudge.text or "" for nudge in nudges))[-_MAX_ADVICE_KEPT:]
        return nudges

    def stop_listening(self, *, linger: bool, paused: bool = False) -> None:
        """A paused run, which may never go on in this process, listens again at its next event."""
        self._paused = paused
        if self._stops:
            self._stops.forget(self._key, linger)
        if self._settings:
            self._settings.remove_run(self._key)

    def listen(self) -> None:
        self._paused = False
        if self._stops:
            self._stops.listen(self._key, self._ids)
        if self._settings:
            self._settings.add_run(self._key, self._ids[0])
