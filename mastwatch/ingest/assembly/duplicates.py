"""Recognise one call that two instrumentors both report."""

from __future__ import annotations

import msgspec

from mastwatch.events import Event
from mastwatch.ingest.observation import Observation

_CLOCK_SLACK = 0.002
"""The tolerance in comparing span times, since JavaScript rounds start times to whole milliseconds."""
_BORROWED = (
    *("agent", "run", "stop_reason", "input_tokens", "output_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "reasoning_tokens", "response_model"),
)


class Report(msgspec.Struct, array_like=True, gc=False):
    """The facts about a call that are needed to recognise another report of it."""

    span: str
    parent: str
    start: float
    end: float
    emitter: str
    call: str
    """The provider's id for the call, if known."""
    outline: str
    """A tool's name, or a model call's token counts."""
    has_content: bool = False


def model_event(observed: Observation) -> Event | None:
    for event in observed.events:
        if event.kind == "model":
            return event
    return None


def model_report(observed: Observation) -> Report:
    call = model_event(observed)
    tokens = f"{call.input_tokens}/{call.output_tokens}" if call and call.input_tokens else ""
    return Report(
        observed.span,
        observed.parent,
        observed.start,
        observed.end,
        observed.emitter,
        observed.response,
        tokens,
        observed.has_content,
    )


def marks(observed: Observation) -> list[str]:
    """Return the ids that the provider gave this reply, which every report of it shares."""
    found = [observed.response] if observed.response else []
    for event in observed.events:
        if event.kind == "call_start":
            return [*found, event.call_id] if event.call_id else found
    return found


def nested(one: Report, other: Report) -> bool:
    """Whether one span lies inside the other. Ids are not enough, as some servers give every reply the same id."""
    inner, outer = (one, other) if one.end - one.start <= other.end - other.start else (other, one)
    if one.span == other.span or inner.start < outer.start - _CLOCK_SLACK or inner.end > outer.end + _CLOCK_SLACK:
        return False
    return one.emitter != other.emitter or one.parent == other.span or other.parent == one.span


def same_model_call(one: Report, other: Report) -> bool:
    """Compare two model spans of one trace."""
    if not nested(one, other):
        return False
    if one.call and one.call == other.call:
        return True
    if one.outline and other.outline:
        return one.outline == other.outline
    return one.parent == other.span or other.parent == one.span


def same_tool_call(one: Report, other: Report) -> bool:
    return (
        one.outline == other.outline
        and (one.call == other.call or not (one.call and other.call))
        and nested(one, other)
    )


def borrow(target: Observation, source: Observation) -> None:
    """Fill in what a model observation lacks from another report of the same call."""
    call, theirs = model_event(target), model_event(source)
    if call is None:
        return
    own, other = target.events[0], source.events[0] if source.events else call
    whose = own.conversation or other.conversation, own.user or other.user, own.tags or other.tags
    if theirs is not None:
        for field in _BORROWED:
            setattr(call, field, getattr(call, field) or getattr(theirs, field))
    if source.has_content and not target.has_content:
        if theirs is not None:
            call.input_size, call.output_size = theirs.input_size, theirs.output_size
        target.events = [call if event is theirs else msgspec.structs.replace(event) for event in source.events]
        target.has_content = True
        target.instructions, target.opening = source.instructions, source.opening
        target.earlier_reply, target.reply = source.earlier_reply, source.reply
        target.first_call = source.first_call
    for event in target.events:
        event.agent, event.run, event.service, event.release = call.agent, call.run, call.service, call.release
    head = target.events[0]
    head.conversation, head.user, head.tags = whose
