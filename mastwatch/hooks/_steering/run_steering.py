"""Apply the decisions of the guard and of operators to one run: stop it, or give its model advice."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mastwatch.events import Event
from mastwatch.hooks._safety.faults import ForcedStop, RunStopped, catch_faults
from mastwatch.hooks._steering import advice_text

if TYPE_CHECKING:
    from mastwatch.findings import Finding
    from mastwatch.hooks._steering.guard import Guard
    from mastwatch.hooks._steering.polling import SettingsListener, StopListener

_MAX_ADVICE_KEPT = 8


class Steering:
    def __init__(
        self,
        name: str,
        service: str,
        ids: tuple[str, ...],
        parent: Steering | None,
        guard: Guard | None,
        stops: StopListener | None,
        settings: SettingsListener | None,
    ) -> None:
        """`ids` holds the id of this run, and then those of the runs that it is nested in."""
        self._name, self._ids, self._parent = name, ids, parent
        self._stops, self._settings = stops, settings
        self._key = object()
        self._guard = None
        self._paused = False
        self._given: tuple[str, ...] = ()
        self._stops_swallowed = 0
        self.is_stoppable = self._stops is not None
        self.raised: RunStopped | None = None
        with catch_faults:
            self._guard = guard.for_run(ids[0]) if guard else None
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
            # Earlier advice shows up again in results and messages. It is removed, because the detectors would count
            # its text as progress.
            for advice in self._given:
                event.text = event.text and advice_text.remove(event.text, advice)
                event.result = event.result and advice_text.remove(event.result, advice)
        with catch_faults:
            if self._paused:
                self.listen()
            if self._guard and not self._guard.stop:
                self._guard.inspect(event)

    def check(self) -> None:
        """Raise `RunStopped` if the guard or an operator has stopped this run, or a run that it is nested in."""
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
            with catch_faults:
                self._stops.start()

    def enforce(self, max_swallowed: int) -> None:
        try:
            self.check()
        except RunStopped as stop:
            self._stops_swallowed += 1
            if self._stops_swallowed > max_swallowed:
                raise ForcedStop(stop.reason) from stop
            raise

    def take_advice(self, agent: str | None) -> list[Event]:
        """Return a `nudge` event for each piece of advice that is waiting."""
        nudges = []
        if self._guard and (text := self._guard.take_nudge(agent)):
            nudges.append(Event(kind="nudge", role="system", text=text))
        for note in self._stops.take_notes(self._ids[0]) if self._stops else ():
            nudges.append(Event(kind="nudge", role="user", text=advice_text.from_operator(note.text), call_id=note.id))
        if nudges:
            self._given = (*self._given, *(nudge.text or "" for nudge in nudges))[-_MAX_ADVICE_KEPT:]
        return nudges

    def stop_listening(self, *, keep_polling: bool, paused: bool = False) -> None:
        """Stop asking the service about this run. With `keep_polling`, keep asking for another minute.

        A paused run may never continue in this process. If it does, its next event starts the polling again.
        """
        self._paused = paused
        if self._stops:
            self._stops.forget(self._key, keep_polling)
        if self._settings:
            self._settings.remove_run(self._key)

    def listen(self) -> None:
        self._paused = False
        if self._stops:
            self._stops.listen(self._key, self._ids)
        if self._settings:
            self._settings.add_run(self._key, self._ids[0])
