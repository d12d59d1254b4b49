"""LiteLLM's spans: its default ones, those with the GenAI conventions opted in, and those of `LITELLM_OTEL_V2`.

Its proxy sees single requests and no runs. So each is joined to the conversation whose history it continues.
"""

from __future__ import annotations

import re

import msgspec

from mastwatch.ingest.dialects import build, genai
from mastwatch.ingest.dialects.build import Exchange
from mastwatch.ingest.observation import Continuation, Observation
from mastwatch.ingest.records import Attributes, Span
from mastwatch.providers import usage
from mastwatch.providers.api import Reply, Request
from mastwatch.providers.conversations import keys_after, locate
from mastwatch.providers.history import History
from mastwatch.providers.messages import read_message
from mastwatch.values import amount, dig, digest, first, label, objects

MARKERS = ("litellm.call_id",)

_MODEL_CALL = re.compile("completion|responses|messages|generate_content|chat")
"""LiteLLM names the operation after its own function, such as `acompletion` or `anthropic_messages`."""
_COUNT = re.compile(r"'(\w{1,60})': (\d{1,12})\b")
"""One count in the usage object, which LiteLLM writes with Python's `repr`."""
_WITHHELD = "redacted-by-litellm"
_USER = ("llm.user", "metadata.user_api_key_end_user_id", "litellm.metadata.user_api_key_end_user_id")
_MAX_KEY_CHARS = 2000
_split_messages = msgspec.json.Decoder(list[msgspec.Raw]).decode


def observe(span: Span) -> Observation | None:
    attributes = span.attributes
    if not _MODEL_CALL.search(label(attributes.get(genai.OPERATION) or attributes.get("llm.request.type"))):
        return None
    who, found = genai.identity(attributes), _exchange(span)
    who.user = who.user or next(filter(None, (label(attributes.get(key)) for key in _USER)), "")
    api_key = label(first(attributes, "metadata.user_api_key_hash", "litellm.api_key.hash"))
    if api_key:
        # Only the proxy has API keys, and there the span's parent is the HTTP request and not an agent.
        span.parent = ""
    observed = build.model(span, who, found)
    if found.inputs and not span.parent:
        observed.continuation = _continuation(span, found, digest(span.source.service, api_key, who.user))
    return observed


def _exchange(span: Span) -> Exchange:
    attributes, found = span.attributes, genai.exchange(span)
    found.tools = found.tools or build.unflatten(attributes, "llm.request.functions.")[0]
    found.dollars = amount(first(attributes, "gen_ai.cost.total_cost", "litellm.cost.total"))
    if counts := dict(_COUNT.findall(label(attributes.get("metadata.usage_object")))):
        # Only this has the cached and reasoning tokens.
        found.usage = usage.from_object(counts)
    if _WITHHELD in label(attributes.get("gen_ai.input.messages"))[:200]:
        found.inputs = found.outputs = None
    elif calls := _numbered_calls(attributes):
        found.outputs = [read | {"tool_calls": calls} for read in objects(found.outputs)[:1] or [{}]]
    return found


def _numbered_calls(attributes: Attributes) -> list[object]:
    """Except in its version 2, LiteLLM leaves tool calls out of the reply and lists them apart, without their ids."""
    entries, _ = build.unflatten(attributes, "gen_ai.completion.")
    return [call for entry in entries or () if (call := dig(entry, "function_call"))]


def _continuation(span: Span, found: Exchange, owner: str) -> Continuation | None:
    try:
        messages = _split_messages(span.attributes.get("gen_ai.input.messages") or "")
    except (ValueError, TypeError):
        return None
    position = locate(Request(history=History(messages), system=found.instructions))
    reply = Reply(messages=[read_message(raw, "assistant") for raw in found.outputs or ()])
    keys = keys_after(position, reply)
    # These quote the ids of tool calls, and are stored without passing through the cleaning that events get.
    is_storable = all(len(key) <= _MAX_KEY_CHARS and key.isascii() for key in (*keys, *position.marks))
    return Continuation(owner, position, keys) if is_storable else None
