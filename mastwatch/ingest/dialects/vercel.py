"""The Vercel AI SDK's `ai.*` attributes, which it sent before it took up the GenAI conventions."""

from __future__ import annotations

from mastwatch.ingest.dialects import build, genai
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Span
from mastwatch.values import first, label, parsed

MARKERS = ("ai.operationId",)


def observe(span: Span) -> Observation | None:
    attributes = span.attributes
    operation = label(attributes["ai.operationId"])
    who = genai.identity(attributes)
    who.agent = label(attributes.get("ai.telemetry.functionId"))
    if operation.startswith("ai.embed"):
        return None
    if operation == "ai.toolCall":
        args = first(attributes, "ai.toolCall.args", "ai.toolCall.input")
        result = genai.unquoted(first(attributes, "ai.toolCall.result", "ai.toolCall.output"))
        return build.tool(span, who, attributes.get("ai.toolCall.name"), attributes.get("ai.toolCall.id"), args, result)
    if not operation.endswith((".doGenerate", ".doStream")):
        return build.scope(span, who, is_agent=True)

    found = genai.exchange(span)
    found.response_model = found.response_model or label(attributes.get("ai.response.model"))
    prompt = attributes.get("ai.prompt.messages")
    if isinstance(messages := parsed(prompt), list):
        found.inputs, found.input_size = messages, build.size_of(prompt)
    text, calls = first(attributes, "ai.response.text", "ai.response.object"), attributes.get("ai.response.toolCalls")
    if text is not None or calls is not None:
        found.outputs = [{"content": text, "tool_calls": parsed(calls)}]
    return build.model(span, who, found)
