"""Arize's OpenInference conventions."""

from __future__ import annotations

import itertools
import re

from mastwatch.events import as_text, as_value
from mastwatch.handoffs import hand_off
from mastwatch.ingest.dialects import build, genai, langchain, payloads
from mastwatch.ingest.dialects.build import Exchange, Identity
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Attributes, Span
from mastwatch.providers import usage
from mastwatch.values import dig, first, label, parsed

KIND = "openinference.span.kind"
# A model span at the attribute limit may have lost its kind, or its first messages.
MARKERS = (KIND, "llm.model_name", "llm.input_messages.0.message.role")

_WRAPPERS = ("message", "message_content", "tool_call")
_RESPONSE_ID = re.compile(r'\{"id": ?"([^"]{1,200})"')
_AGENT_NAME = re.compile(r"[^\n{\[]{1,100}")


def observe(span: Span) -> Observation | None:
    attributes = span.attributes
    kind = label(attributes.get(KIND)).upper() or "LLM"
    if kind == "EMBEDDING" or (kind == "LLM" and "embedding.model_name" in attributes):
        return None
    who = genai.identity(attributes)
    if kind not in ("LLM", "TOOL"):
        who.agent = label(first(attributes, "agent.name", "gen_ai.agent.name", "graph.node.id"))
        return build.scope(span, who, is_agent=kind == "AGENT")
    metadata = parsed(attributes.get("metadata"))
    who.agent = label(attributes.get("agent.name")) or who.agent or langchain.agent_name(metadata)
    if kind == "TOOL":
        return _tool(span, who, metadata)
    found = _exchange(span)
    return build.scope(span, who, is_agent=False) if _is_helper(span, found) else build.model(span, who, found)


def _is_helper(span: Span, found: Exchange) -> bool:
    """LlamaIndex gives the kind LLM to every method of a model's class, such as the one that formats the tools."""
    if found.inputs or found.outputs or found.usage.input or found.usage.output or span.failed or span.truncated:
        return False
    return bool(span.parent) and label(span.attributes.get("output.value")).startswith("{")


def _tool(span: Span, who: Identity, metadata: object) -> Observation:
    attributes = span.attributes
    name = first(attributes, "tool.name", "gen_ai.tool.name")
    args, output = attributes.get("input.value"), attributes.get("output.value")
    if name is None and not span.failed and _AGENT_NAME.fullmatch(label(args)) and _AGENT_NAME.fullmatch(label(output)):
        # The OpenAI Agents SDK's handoff: a nameless tool from one agent's name to another's.
        who.agent = label(args)
        observed = build.tool(span, who, None, None, None, None)
        hand_off(observed.events[0], label(output))
        return observed
    call_id = first(attributes, "tool.id", "tool_call.id", "gen_ai.tool.call.id") or dig(metadata, "lc_tool_call_id")
    output = genai.unquoted(output)
    if isinstance(output, str) and ('"tool_call_id"' in output or '"goto"' in output):
        output = as_value(output)
    elif isinstance(output, str) and output.startswith("{") and '"response"' in output:
        # Google ADK's function response, with the call's id inside.
        envelope = as_value(output)
        if isinstance(envelope, dict) and envelope.get("name") == name and "id" in envelope:
            output, call_id = envelope.get("response"), call_id or envelope["id"]
    elif isinstance(output, str) and output.startswith("{") and '"raw_output"' in output:
        # LlamaIndex's `ToolOutput`, with the arguments inside.
        envelope = as_value(output)
        if isinstance(envelope, dict) and envelope.get("tool_name") == name:
            output, span.failed = envelope.get("raw_output"), span.failed or envelope.get("is_error") is True
    return langchain.tool(span, who, name, call_id, args, output)


def _exchange(span: Span) -> Exchange:
    attributes = span.attributes
    inputs, size = build.unflatten(attributes, "llm.input_messages.", _WRAPPERS)
    outputs, _ = build.unflatten(attributes, "llm.output_messages.", _WRAPPERS)
    raw_output = label(attributes.get("output.value"))
    response = _RESPONSE_ID.match(raw_output)
    found = Exchange(
        model=label(attributes.get("llm.model_name")),
        usage=usage.from_attributes(attributes),
        stop_reason=label(attributes.get("llm.finish_reason")),
        response_id=response[1] if response else "",
        tools=_tools(attributes),
        inputs=inputs,
        outputs=outputs,
        input_size=size,
    )
    if span.truncated:
        # The provider's own request and response still hold what the limit cut from the flattened copy.
        found.inputs_recovered = payloads.read_request(found, parsed(attributes.get("input.value")))
        payloads.read_response(found, parsed(raw_output))
    return found


def _tools(attributes: Attributes) -> str:
    schemas = (attributes.get(f"llm.tools.{number}.tool.json_schema") for number in itertools.count())
    return f"[{','.join(itertools.takewhile(bool, (as_text(schema) or '' for schema in schemas)))}]"
