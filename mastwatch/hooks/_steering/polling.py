"""Poll the service from background threads, for stop requests, notes, overrides, silences and confirmed loops."""

from __future__ import annotations

import math
import threading
import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import httpx
import msgspec

from mastwatch.bounded import Table
from mastwatch.conventions import STOPS_PATH
from mastwatch.hooks._safety.faults import catch_faults, log_once
from mastwatch.hooks._safety.table import CappedTable
from mastwatch.hooks._sending.connection import Connection

if TYPE_CHECKING:
    from mastwatch.hooks._steering.guard import Guard

POLL_SECONDS = 1.0
SETTINGS_POLL_SECONDS = 10.0
IDS_PER_REQUEST = 500
# The most that the service takes in one request.
MAX_SERVICES = 100
# A process that resumes a run may finish its part between two polls. It keeps polling for this long afterwards, so that
# it can stop the run's next part.
POLL_AFTER_END_SECONDS = 60.0


class Note(msgspec.Struct):
    id: str
    text: str


class _PollResponse(msgspec.Struct):
    stop: dict[str, str | None]
    notes: dict[str, list[Note]] = {}
    overrides: list[dict[str, Any]] = []
    silences: list[dict[str, Any]] = []
    second_opinion: bool = False
    loops: dict[str, dict[str, Any]] = {}


class _Poller(ABC):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.reset()

    def reset(self) -> None:
        """Allow the thread to be started again, since a forked child does not inherit it."""
        self._starter = threading.Lock()
        self._closed = threading.Event()

    def start(self) -> None:
        if self._starter.acquire(blocking=False):
            threading.Thread(target=self._work, name="mastwatch-stops", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    @abstractmethod
    def _work(self) -> None: ...

    def _post(self, **fields: list[str]) -> _PollResponse | None:
        try:
            reply = self._connection.post(STOPS_PATH, msgspec.json.encode(fields), "application/json")
            return msgspec.json.decode(reply.content, type=_PollResponse)
        except (httpx.RequestError, ValueError):
            return None


class StopListener(_Poller):
    """Asks once a second whether an operator has stopped a run of this process, or sent it a note."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # For each run: its own id and those of the runs around it, and until when to ask about them.
        self._wanted: CappedTable[object, tuple[tuple[str, ...], float]] = CappedTable()
        self.reasons: dict[str, str] = {}
        self._notes: dict[str, list[Note]] = {}
        # The ids of notes that a model was given, until the service has been told.
        self._delivered: CappedTable[str, None] = CappedTable()

    def listen(self, key: object, ids: tuple[str, ...]) -> None:
        self._wanted[key] = (ids, math.inf)
        self.start()

    def forget(self, key: object, keep_polling: bool) -> None:
        if (entry := self._wanted.pop(key)) and keep_polling:
            self._wanted[entry[0]] = (entry[0], time.monotonic() + POLL_AFTER_END_SECONDS)

    def take_notes(self, run_id: str) -> list[Note]:
        notes = [note for note in self._notes.pop(run_id, ()) if note.id not in self._delivered]
        for note in notes:
            self._delivered[note.id] = None
        return notes

    def _work(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            with catch_faults:
                self._poll()

    def _poll(self) -> None:
        wanted: set[str] = set()
        for key, (ids, until) in self._wanted.items():
            if until < time.monotonic():
                self._wanted.pop(key)
            else:
                wanted.update(ids)
        self.reasons = {run: reason for run, reason in self.reasons.items() if run in wanted}
        unknown = list(wanted - self.reasons.keys())
        delivered = [note for note, _ in self._delivered.items()][:IDS_PER_REQUEST]
        notes: dict[str, list[Note]] = {}
        for first in range(0, len(unknown) or len(delivered), IDS_PER_REQUEST):
            response = self._post(runs=unknown[first : first + IDS_PER_REQUEST], delivered=[] if first else delivered)
            if response is None:
                log_once(
                    "stops", "mastwatch cannot ask %s for stop requests, so runs continue", self._connection.address
                )
                return
            self.reasons = self.reasons | {run: reason or "" for run, reason in response.stop.items()}
            notes |= response.notes
        self._notes = notes
        for note in delivered:
            self._delivered.pop(note)


class SettingsListener(_Poller):
    """Passes the service's overrides, silences and confirmed loops to the guard.

    While the service is unreachable, the guard keeps the overrides and silences that it last received.
    """

    def __init__(self, connection: Connection, guard: Guard) -> None:
        super().__init__(connection)
        self._guard = guard
        self._services: Table[str, None] = Table(MAX_SERVICES)
        self._settings_due = 0.0
        self._runs: CappedTable[object, str] = CappedTable()

    def add_run(self, key: object, run_id: str) -> None:
        self._runs[key] = run_id

    def remove_run(self, key: object) -> None:
        self._runs.pop(key)

    def listen(self, service: str) -> None:
        """Ask about the services that most recently began a run. A shared proxy reports for many."""
        is_new = service not in self._services
        self._services.put(service, None)
        if is_new:
            self._settings_due = 0.0
        self.start()

    def _work(self) -> None:
        second_opinion, self._settings_due = False, 0.0
        while not self._closed.is_set():
            with catch_faults:
                if time.monotonic() >= self._settings_due:
                    self._settings_due = time.monotonic() + SETTINGS_POLL_SECONDS
                    if response := self._post(runs=[], services=[service for service, _ in self._services.items()]):
                        self._guard.follow_service(response.overrides, response.silences)
                        second_opinion = response.second_opinion
                self._guard.follow_loops(self._fetch_loops() if second_opinion else {})
            self._closed.wait(POLL_SECONDS)

    def _fetch_loops(self) -> dict[str, dict[str, Any]]:
        """Return the confirmed loops by run id. An unreachable service confirms none, so stale data stops no run."""
        run_ids = list(set(self._runs.values()))
        loops: dict[str, dict[str, Any]] = {}
        for first in range(0, len(run_ids), IDS_PER_REQUEST):
            if (response := self._post(runs=[], guarded=run_ids[first : first + IDS_PER_REQUEST])) is None:
                break
            loops |= response.loops
        return loops
