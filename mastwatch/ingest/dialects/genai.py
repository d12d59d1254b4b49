"""OpenTelemetry's GenAI conventions, with the small departures of emitters that follow them."""

from __future__ import annotations

from mastwatch import conventions
from mastwatch.ingest.dialects import build, genai_events
from mastwatch.ingest.dialects.build import Exchange, Identity
from mastwatch.ingest.history import history
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Attributes, Span
from mastwatch.providers import usage
from mastwatch.providers.messages import read_message, result_text
from mastwatch.values import first, label, parsed, tags

OPERATION = "gen_ai.operation.name"
MARKERS = (OPERATION, "gen_ai.request.model")

_CONVERSATION = "gen_ai.conversation.id"
_SESSION = ("session.id", "langfuse.session.id", "ai.telemetry.metadata.sessionId", "ai.settings.context.sessionId")
_USER = ("user.id", "enduser.id", "langfuse.user.id", "ai.telemetry.metadata.userId", "ai.settings.context.userId")
_TAGS = (conventions.TAGS, "tag.tags", "langfuse.trace.tags", "logfire.tags", "ai.telemetry.metadata.tags")
_RARER_IDENTITY = frozenset(_SESSION + _USER + _TAGS)

_MODEL_CALLS = ("chat", "generate_content", "text_completion", "text_completions")
_NOT_IN_A_RUN = ("create_agent", "embeddings")
_MERGED_TOOLS = "(merged tools)"
"""Google ADK's extra span for a parallel batch, whose calls have their own."""


def observe(span: Span, who: Identity | None = None) -> Observation | None:
    attributes = span.attributes
    who = who or identity(attributes)
    operation = attributes.get(OPERATION)
    if operation == "execute_tool":
        return _tool(span, who)
    if operation in _MODEL_CALLS or (operation is None and _has_reply(attributes)):
        return model(span, who, exchange(span))
    if operation is None or operation in _NOT_IN_A_RUN:
        return None
    observed = build.scope(span, who, is_agent=operation == "invoke_agent")
    observed.final |= operation == "invoke_workflow" and not span.parent
    return observed


def identity(attributes: Attributes) -> Identity:
    agent, conversation = label(attributes.get("gen_ai.agent.name")), label(attributes.get(_CONVERSATION))
    if _RARER_IDENTITY.isdisjoint(attributes):
        return Identity(agent, conversation, conversation)
    conversation = conversation or label(first(attributes, *_SESSION))
    return Identity(
        agent, conversation, conversation, label(first(attributes, *_USER)), tags(first(attributes, *_TAGS))
    )


def _has_reply(attributes: Attributes) -> bool:
    """Recognise a model call from before the conventions named operations. An embedding has no reply."""
    return first(attributes, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens") is not None


def _tool(span: Span, who: Identity) -> Observation | None:
    get = span.attributes.get
    name = get("gen_ai.tool.name")
    if name == _MERGED_TOOLS:
        return None
    args, result = get("gen_ai.tool.call.arguments"), get("gen_ai.tool.call.result")
    if result is None:
        args = first(span.attributes, "gen_ai.tool.call.arguments", "tool_arguments")
        result = first(span.attributes, "anthropic.tool_result.content", "tool_response")
        if args is None and span.events:
            args, result = genai_events.tool_content(span)
    return build.tool(span, who, name, get("gen_ai.tool.call.id"), args, unquoted(result))


def unquoted(result: object) -> object:
    """Undo the JSON that some emitters put around a text result: quotes, or a list of text blocks."""
    if isinstance(result, str) and result.startswith(('"', '[{"')):
        value = parsed(result)
        if isinstance(value, str):
            return value
        return result_text(value)
    return result


def exchange(span: Span) -> Exchange:
    attributes = genai_events.with_details(span)
    inputs, outputs = attributes.get("gen_ai.input.messages"), parsed(attributes.get("gen_ai.output.messages"))
    instructions = parsed(attributes.get("gen_ai.system_instructions"))
    reason = first(attributes, "gen_ai.response.finish_reasons", "anthropic.message.stop_reason")
    found = Exchange(
        model=label(first(attributes, "gen_ai.request.model", "gen_ai.response.model")),
        response_model=label(attributes.get("gen_ai.response.model")),
        usage=usage.from_attributes(attributes),
        stop_reason=build.finish_reason(parsed(reason)),
        response_id=label(attributes.get("gen_ai.response.id")),
        instructions=None if instructions is None else read_message({"content": instructions}).text,
        tools=first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools"),
        inputs=history(inputs),
        outputs=outputs if isinstance(outputs, list) else None,
        input_size=build.size_of(inputs),
    )
    if found.inputs is None and found.outputs is None:
        if events := label(attributes.get("events")):
            genai_events.fill_from_attribute(found, events)
        elif span.events:
            genai_events.fill(found, span)
        else:
            _fill_from_numbered_keys(found, attributes)
    return found


def _fill_from_numbered_keys(found: Exchange, attributes: Attributes) -> None:
    """Read `gen_ai.prompt.N.*`, which OpenLLMetry wrote until 0.62 and others copied."""
    inputs, found.input_size = build.unflatten(attributes, "gen_ai.prompt.")
    found.inputs = inputs
    found.outputs, _ = build.unflatten(attributes, "gen_ai.completion.")
    found.tools = found.tools or build.unflatten(attributes, "llm.request.functions.")[0]
    for message in inputs or ():
        # Content blocks, a tool's result among them, are JSON inside the attribute.
        if isinstance(message, dict) and label(message.get("content")).startswith('[{"'):
            blocks = parsed(message["content"])
            if isinstance(blocks, list) and all(isinstance(block, dict) and "type" in block for block in blocks):
                message["content"] = blocks


def model(span: Span, who: Identity, found: Exchange) -> Observation:
    observed = build.model(span, who, found)
    observed.awaits_log = not observed.has_content and "gcp.vertex.agent.event_id" in span.attributes
    return observed
