"""Keep content that came in log records until its model span arrives."""

from __future__ import annotations

import msgspec

from mastwatch.bounded import Table
from mastwatch.events import Event, stable_id
from mastwatch.ingest.assembly.duplicates import borrow
from mastwatch.ingest.observation import Observation

WAIT_SECONDS = 12.0
"""Twice the SDK's default export delay, with a margin. After this, a record of a whole call counts without a span."""
_MAX_SPANS = 20_000
_MAX_RECORDS = 300
"""The most records kept for one span. They repeat the history, and only its end is read."""
_INPUT_WAIT_SECONDS = 600.0
"""This is long because input records are sent when a call starts, and its span only when it ends."""


class LogsState(msgspec.Struct, array_like=True):
    records: list[tuple[str, tuple[float, list[Observation]]]]
    released: list[tuple[str, tuple[float, Observation]]]


class Logs:
    def __init__(self) -> None:
        self._records: Table[str, list[Observation]] = Table(_MAX_SPANS, _INPUT_WAIT_SECONDS)
        self._released: Table[str, Observation] = Table(_MAX_SPANS, 5 * WAIT_SECONDS)

    def add(self, record: Observation, now: float) -> bool:
        """Keep a record. Return False if it came too late, because its span was already released without content."""
        gone = self._released.get(record.span)
        if gone is not None:
            return gone.has_content or not record.has_content
        records = self._records.get(record.span) or []
        if record.part == "earlier_reply":
            # Earlier records are old history and are dropped, except for the digest that identifies the conversation.
            record.opening = next((kept.opening for kept in records if kept.opening), "")
            records = [kept for kept in records if kept.end > record.end or kept.part == "reply"]
        if record not in records:
            records = [*records[-_MAX_RECORDS:], record]
        self._records.put(record.span, records, now)
        return True

    def attach(self, observed: Observation) -> bool:
        """Give a model span its records' content. Return whether the last of them has come."""
        records = self._records.get(observed.span) or []
        last = next((record for record in records if record.part in ("whole", "reply")), None)
        if last is not None:
            borrow(observed, last if last.part == "whole" else _joined(records, last))
        return last is not None

    def release(self, observed: Observation, now: float) -> None:
        """Record that a model span has been released, so that its log records are not counted as another call."""
        self._records.pop(observed.span)
        self._released.put(observed.span, Observation(route="", has_content=observed.has_content), now)

    def unclaimed(self, span: str) -> list[Observation]:
        """Remove the whole-call records whose span never came, and return them as model calls."""
        calls = [record for record in self._records.pop(span) or () if record.part == "whole"]
        for call in calls:
            call.kind, call.span = "model", stable_id(span, repr(call.end))
        return calls

    def waiting(self) -> list[str]:
        return [span for span, _ in self._records.items()]

    def expire(self, now: float) -> None:
        self._records.expire(now)
        self._released.expire(now)

    def dump(self) -> LogsState:
        return LogsState(self._records.dump(), self._released.dump())

    def load(self, state: LogsState) -> None:
        self._records.load(state.records)
        self._released.load(state.released)


def _joined(records: list[Observation], reply: Observation) -> Observation:
    whole = msgspec.structs.replace(reply, events=[])
    for record in sorted(records, key=lambda record: record.end):
        whole.opening = whole.opening or record.opening
        if record.part == "earlier_reply":
            whole.events, whole.earlier_reply = [], record.earlier_reply
        elif record.part == "input":
            whole.events += record.events
    size = sum(len(event.text or "") + len(event.tool or "") + len(event.args or "") for event in reply.events)
    whole.has_content |= bool(whole.events)
    whole.events += [Event(kind="model", output_size=size if reply.has_content else None), *reply.events]
    return whole
