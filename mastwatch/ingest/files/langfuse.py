"""Langfuse's observations: a trace's download, a table's export, the API's responses, or its blob storage export.

A row's type does not settle what it is. Many SDKs store a tool call as a plain `SPAN`, and some wrap a `GENERATION` in
another. So rows, which may come in any order, are classified once all of them have been read.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

from mastwatch.ingest.assembly import duplicates
from mastwatch.ingest.dialects import build, langchain
from mastwatch.ingest.dialects.build import Exchange, Identity
from mastwatch.ingest.files import traced
from mastwatch.ingest.files.reading import Reading, Record, Unfinished
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Span
from mastwatch.providers import usage
from mastwatch.providers.messages import standard_role
from mastwatch.values import dig, first, label, objects, parsed, tags

NAME = "Langfuse"

_CAPITAL = re.compile("[A-Z]")
_OF_THE_TRACE = ("session_id", "user_id", "tags", "release")
_ROLES = ("assistant", "user", "system", "tool")


@dataclass
class _Row:
    observed: Observation
    """What the row is by its type."""
    alternative: Observation | None = None
    """What else it may be: for a span a tool call, and for a generation a span around other generations."""
    returns_tool_message: bool = False


class _Traces(Unfinished):
    def __init__(self) -> None:
        self.rows: defaultdict[str, dict[str, _Row]] = defaultdict(dict)

    def finish(self, reading: Reading) -> None:
        for rows in self.rows.values():
            reading.observe(*_classified(list(rows.values())))


def recognises(record: Record) -> bool:
    is_observation = label(record.get("type")).isupper() and first(record, "traceId", "trace_id") is not None
    is_trace = "observations" in record or dig(record, "trace", "observations") is not None
    return (is_observation or is_trace) and "messages" not in record


def read(record: Record, reading: Reading) -> None:
    trace = record["trace"] if isinstance(record.get("trace"), dict) else record
    rows = record.get("observations") or trace.get("observations")
    if rows and not objects(rows):
        raise ValueError("this Langfuse trace lists only the ids of its observations; export the observations")
    inherited = {key: value for key, value in _snake_case(trace).items() if key in _OF_THE_TRACE}
    for raw in [record] if "type" in record else objects(rows):
        row = _read_row(inherited | _snake_case(raw))
        reading.state(_Traces).rows[row.observed.trace][row.observed.span] = row


def _classified(rows: list[_Row]) -> list[Observation]:
    """Decide what each row of one trace is."""
    inner_calls: defaultdict[str, list[Observation]] = defaultdict(list)
    requested_tools = set()
    for call in (row.observed for row in rows if row.observed.kind == "model"):
        inner_calls[call.parent].append(call)
        requested_tools |= {event.tool for event in call.events if event.kind == "call_start"}
    around_tools = {row.observed.parent for row in rows if row.returns_tool_message or row.observed.kind == "tool"}

    def choose(row: _Row) -> Observation:
        observed, alternative = row.observed, row.alternative
        if alternative is None:
            return observed
        if observed.kind == "model":
            inner = inner_calls.get(observed.span, [])
            if len(inner) == 1:
                duplicates.borrow(inner[0], observed)
            return alternative if inner else observed
        is_tool = row.returns_tool_message or alternative.events[0].tool in requested_tools
        return alternative if is_tool and observed.span not in around_tools else observed

    return list(map(choose, rows))


def _snake_case(row: Record) -> Record:
    """The API and the web pages write `traceId` where blob storage writes `trace_id`, and "" for what is not set."""
    return {
        _CAPITAL.sub(lambda letter: f"_{letter[0].lower()}", key): value
        for key, value in row.items()
        if value not in (None, "")
    }


def _read_row(row: Record) -> _Row:
    get, kind = row.get, label(row.get("type")).strip().upper()
    # A trace may have many top-level observations, so each gets a placeholder parent and none ends the run.
    parent = get("parent_observation_id", "trace")
    span = traced.span(get("trace_id"), get("id"), parent, get("start_time"), get("end_time"), get("release"))
    span.failed, span.status = get("level") == "ERROR", label(get("status_message"))
    session, metadata = label(get("session_id")), parsed(get("metadata"))
    who = Identity(langchain.agent_name(metadata), session, session, label(get("user_id")), tags(get("tags")))
    given, returned = _value(get("input")), _value(get("output"))
    if kind == "GENERATION":
        return _Row(_generation(row, span, who, given, returned), build.scope(span, who, is_agent=False))

    # A row that came over OpenTelemetry keeps its span's attributes in its metadata.
    attributes = parsed(dig(metadata, "attributes"))
    tool_name = dig(attributes, "gen_ai.tool.name") or dig(attributes, "ai.toolCall.name")
    call_id = dig(metadata, "tool_call_id") or dig(attributes, "gen_ai.tool.call.id")
    if kind == "TOOL" or tool_name:
        return _Row(langchain.tool(span, who, tool_name or get("name"), call_id, given, returned))
    # A graph's steps take the whole history, which no tool does and which would be costly to keep.
    may_be_tool = kind == "SPAN" and dig(given, "messages") is None
    as_tool = langchain.tool(span, who, get("name"), call_id, given, returned) if may_be_tool else None
    who.agent = who.agent or label(get("name"))
    returns_tool_message = may_be_tool and langchain.tool_message(returned) is not None
    return _Row(build.scope(span, who, is_agent=kind == "AGENT"), as_tool, returns_tool_message)


def _generation(row: Record, span: Span, who: Identity, given: object, returned: object) -> Observation:
    found = Exchange(
        model=label(first(row, "model", "provided_model_name")),
        usage=usage.from_object(parsed(row.get("usage_details") or row.get("usage"))),
    )
    if isinstance(given, list):
        # Langfuse's LangChain handler appends the definitions of the tools to the messages.
        found.tools = [item["content"] for item in given if _is_definition(item)]
        given = [_with_tool_role(item) for item in given if not _is_definition(item)]
    traced.fill(found, given, returned)
    return build.model(span, who, found)


def _value(value: object) -> object:
    """Some exports hold JSON as text, and a download may do so twice."""
    once = parsed(value)
    return twice if isinstance(twice := parsed(once), dict | list) else once if isinstance(once, str) else value


def _is_definition(item: object) -> bool:
    return dig(item, "role") == "tool" and isinstance(dig(item, "content"), dict) and not dig(item, "tool_call_id")


def _with_tool_role(item: object) -> object:
    """The JavaScript handler gives a tool's result the tool's name as its role."""
    if isinstance(item, dict) and "additional_kwargs" in item and standard_role(item.get("role", "user")) not in _ROLES:
        return item | {"role": "tool", "name": item["role"]}
    return item
