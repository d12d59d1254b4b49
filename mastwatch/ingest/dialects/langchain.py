"""LangChain's metadata and result wrappers, which appear in both OpenInference and OpenLLMetry spans."""

from __future__ import annotations

from typing import Any

from mastwatch.handoffs import hand_off
from mastwatch.ingest.dialects import build
from mastwatch.ingest.dialects.build import Identity
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Span
from mastwatch.values import dig, label

_STEP_NODES = ("agent", "model", "tools")
"""The nodes inside a prebuilt agent. Any other node is the user's own, and stands for an agent."""


def agent_name(metadata: object) -> str:
    if name := label(dig(metadata, "lc_agent_name")):
        return name
    # The namespace lists the nodes from the outermost graph inwards, as "node:id|node:id".
    namespace = label(dig(metadata, "langgraph_checkpoint_ns"))
    nodes = [step.partition(":")[0] for step in namespace.split("|")[:16]] if namespace else []
    nodes.append(label(dig(metadata, "langgraph_node")))
    return next((node for node in reversed(nodes) if node and node not in _STEP_NODES), "")


def tool_message(output: object) -> dict[str, Any] | None:
    """Return the fields of a `ToolMessage`, in any of the ways that LangChain serialises one."""
    message = dig(output, "kwargs") or dig(output, "data") or output
    return message if isinstance(message, dict) and "tool_call_id" in message and "content" in message else None


def tool(span: Span, who: Identity, name: object, call_id: object, args: object, output: object) -> Observation:
    """Describe a tool call whose output may be a `ToolMessage` or a `Command`, each full of fresh ids."""
    is_command = isinstance(output, dict) and "goto" in output and "update" in output
    target = label(dig(output, "goto")) if is_command else ""
    if is_command:
        update = dig(output, "update")
        messages = dig(update, "messages")
        output = messages[-1] if isinstance(messages, list) and messages else update
    if message := tool_message(output):
        output, call_id = message["content"], call_id or message["tool_call_id"]
        span.failed = span.failed or message.get("status") == "error"
    observed = build.tool(span, who, name, call_id, build.named_arguments(args), output)
    if target and target not in (*_STEP_NODES, "__end__"):
        event = observed.events[0]
        hand_off(event, target, None if event.args == "{}" else event.args)
    return observed
