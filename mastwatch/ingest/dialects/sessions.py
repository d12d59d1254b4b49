"""Build the observations of a coding agent, which reports each step of a session separately and with no history.

Such a program may report one step twice, as a log record and as a span. `assembly/channels.py` merges the two.
"""

from __future__ import annotations

from typing import NamedTuple

from mastwatch.events import Event, stable_id
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import BadRecord, Log, Span
from mastwatch.values import amount, label, parsed

_WITHHELD = ("<REDACTED>", "[REDACTED]")


class Session(NamedTuple):
    id: str
    subagent: str = ""
    user: str = ""


def steps(record: Log | Span, session: Session, events: list[Event]) -> Observation:
    """Describe a record that holds a tool call, or else a model call or a message or both."""
    if not session.id:
        raise BadRecord("a coding agent's record has no session id")
    if isinstance(record, Span):
        name, start, end = record.id, record.start, record.end
    else:
        # A log record has no id, so one is made that is the same when its batch is sent again.
        marks = (label(record.attributes.get(mark)) for mark in ("event.sequence", "call_id", "function_args"))
        name = stable_id(record.name, repr(record.time), *marks)
        start, end = record.time - (amount(parsed(record.attributes.get("duration_ms"))) or 0) / 1000, record.time
    for event in events:
        event.run = f"{session.id}/{session.subagent}" if session.subagent else session.id
        event.service, event.release = record.source.service, record.source.release
        if event.kind in ("tool", "model"):
            event.id, event.time, event.duration = name, end or None, event.duration or end - start or None
    events[0].conversation, events[0].user = session.id, session.user
    run = stable_id(record.source.service, session.id, session.subagent)
    return Observation(
        route=run,
        session=run,
        kind="tool" if events[0].kind == "tool" else "model",
        events=events,
        trace=record.trace,
        span=name,
        parent=run,
        start=start,
        end=end,
        has_content=True,
        channel="spans" if isinstance(record, Span) else "logs",
    )


def message(log: Log, session: Session, attribute: str, *, from_user: bool) -> Observation:
    """Describe a prompt or a reply. One whose text is withheld still shows that somebody spoke."""
    text = label(log.attributes.get(attribute))
    event = Event(kind="message", text=text if text and text not in _WITHHELD else None)
    if from_user:
        event.role = event.agent = "user"
    return steps(log, session, [event])


def end(record: Log | Span, session: Session, event: Event) -> Observation:
    """Describe the end of a session's run. A later step begins another run of the same conversation."""
    observed = steps(record, session, [event])
    observed.kind, observed.parent, observed.final = "scope", "", True
    return observed


def is_false(value: object) -> bool:
    """These programs write a flag as text in some records and as a boolean in others."""
    return value is False or value == "false"
