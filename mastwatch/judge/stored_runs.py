"""Read a stored run for the judge, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.judge.case import EARLIER_TURNS, Case, Placed, cited_events
from mastwatch.judge.transcript import BYTES_PER_TOKEN
from mastwatch.store import Store, events, findings, runs, summaries

# The most findings that are read for one run. Only a run that has relapsed hundreds of times has more.
_FINDINGS_READ = 500
# This many times more text is read than can be shown, because repeats are collapsed and texts can be cut.
_READ_PER_SHOWN = 8
_CHARS_PER_EVENT = 60
_CHUNK = 200
_TURN_END_EVENTS = 40


def is_over(run: RunRecord) -> bool:
    """A paused run is not live, and not over either."""
    return run.state in ("ended", "expired")


class StoredRuns:
    def __init__(self, store: Store) -> None:
        self._store = store

    def case(self, run_id: str, tokens: int) -> tuple[RunRecord, Case] | None:
        """Read enough of the run to fill `tokens`, unless it or its events have been deleted."""
        with self._store.read() as connection:
            if (run := runs.get(connection, run_id)) is None:
                return None
            found = _findings(connection, run_id)
            read = summaries.events_at(connection, run_id, sorted(cited_events(found)))
        chars = tokens * BYTES_PER_TOKEN * _READ_PER_SHOWN
        opening = _up_to(chars // 4, events.stream(self._store, run_id))
        if not opening:
            return None
        read |= opening | _up_to(chars * 3 // 4, self._backwards(run, down_to=max(opening) + 1))
        turns = [self._both_ends(turn) for turn in self._turns_before(run, EARLIER_TURNS)]
        expired = run.state == "expired"
        return run, Case(run_id, sorted(read.items()), found, is_over(run), expired, run.failed, turns)

    def refresh(self, case: Case) -> Case | None:
        """Return the same events with the run's present state and findings, unless it has been deleted."""
        with self._store.read() as connection:
            run = runs.get(connection, case.run_id)
            return replace(case, findings=_findings(connection, run.id), over=is_over(run)) if run else None

    def earlier_turns(self, run: RunRecord, most: int) -> list[str]:
        """Return the ids of the conversation's runs before this one, oldest first."""
        return [turn.id for turn in self._turns_before(run, most)]

    def _turns_before(self, run: RunRecord, most: int) -> list[RunRecord]:
        if not run.conversation:
            return []
        with self._store.read() as connection:
            same = runs.search(
                connection, limit=most, service=run.service, conversation=run.conversation, until=run.first_arrival
            )
        return same[::-1]

    def _backwards(self, run: RunRecord, down_to: int) -> Iterator[Placed]:
        for end in range(run.events, down_to, -_CHUNK):
            start = max(end - _CHUNK, down_to)
            with self._store.read() as connection:
                chunk = events.of_run(connection, run.id, start, limit=end - start)
            yield from reversed(chunk)

    def _both_ends(self, run: RunRecord) -> list[Event]:
        with self._store.read() as connection:
            starts = (0, max(run.events - _TURN_END_EVENTS, _TURN_END_EVENTS))
            return [e for start in starts for _, e in events.of_run(connection, run.id, start, limit=_TURN_END_EVENTS)]


def _findings(connection: sa.Connection, run_id: str) -> list[Finding]:
    return [stored.finding for stored in findings.search(connection, limit=_FINDINGS_READ, run_id=run_id)]


def _up_to(chars: int, placed: Iterable[Placed]) -> dict[int, Event]:
    read = {}
    for index, event in placed:
        read[index] = event
        chars -= _CHARS_PER_EVENT + sum(len(text or "") for text in (event.text, event.args, event.result))
        if chars < 0:
            break
    return read
