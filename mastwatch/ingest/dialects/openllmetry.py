"""Traceloop's OpenLLMetry: the GenAI conventions, with its own envelopes and, in old versions, its own kinds."""

from __future__ import annotations

from mastwatch.ingest.dialects import build, genai, langchain
from mastwatch.ingest.dialects.build import Identity
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Attributes, Span
from mastwatch.values import dig, first, label, parsed

_KIND = "traceloop.span.kind"
_REQUEST_TYPE = "llm.request.type"
_PROPERTY = "traceloop.association.properties."
MARKERS = (_KIND, _REQUEST_TYPE, "traceloop.workflow.name", f"{_PROPERTY}thread_id", f"{_PROPERTY}langgraph_node")


def observe(span: Span) -> Observation | None:
    attributes = span.attributes
    kind, who = attributes.get(_KIND), _identity(attributes)
    if kind == "tool":
        return _tool(span, who)
    if attributes.get(_REQUEST_TYPE) in ("chat", "completion"):
        return genai.model(span, who, genai.exchange(span))
    if kind == "agent":
        who.agent = label(first(attributes, "gen_ai.agent.name", "traceloop.entity.name"))
        return build.scope(span, who, is_agent=True)
    if kind is not None and genai.OPERATION not in attributes:
        return build.scope(span, who, is_agent=False)
    return genai.observe(span, who)


def _identity(attributes: Attributes) -> Identity:
    properties = {key.removeprefix(_PROPERTY): value for key, value in attributes.items() if key.startswith(_PROPERTY)}
    who = genai.identity(attributes)
    who.agent = langchain.agent_name(properties) or who.agent
    who.run = who.conversation = label(first(properties, "thread_id", "session_id")) or who.conversation
    who.user = label(properties.get("user_id")) or who.user
    return who


def _tool(span: Span, who: Identity) -> Observation:
    attributes = span.attributes
    name = first(attributes, "gen_ai.tool.name", "traceloop.entity.name")
    call_id = attributes.get("gen_ai.tool.call.id")
    args = parsed(first(attributes, "gen_ai.tool.call.arguments", "traceloop.entity.input"))
    output = parsed(first(attributes, "gen_ai.tool.call.result", "traceloop.entity.output"))
    if isinstance(args, dict) and "input_str" in args:
        call_id = call_id or dig(args, "kwargs", "tool_call_id") or dig(args, "metadata", "lc_tool_call_id")
        args = first(args, "inputs", "input_str")
    if isinstance(output, dict) and output.keys() == {"output", "kwargs"}:
        output = output["output"]
    return langchain.tool(span, who, name, call_id, args, output)
