"""Read LangChain's messages and LangGraph's state.

This may load while LangGraph is still importing LangChain, so it knows LangGraph's types only by name.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from mastwatch.hooks._recording.content import result_of
from mastwatch.hooks._safety.values import snapshot
from mastwatch.providers.advice import with_text


def agent_in(metadata: Mapping[str, Any]) -> str | None:
    if name := metadata.get("lc_agent_name"):
        return str(name)
    # In a subgraph the inner nodes have generic names, and the node that holds them is the agent.
    path = [part.partition(":")[0] for part in metadata.get("langgraph_checkpoint_ns", "").split("|") if ":" in part]
    node = metadata.get("langgraph_node")
    return path[-2] if len(path) > 1 and node in ("agent", "model", "tools") else node


def targets_of(command: Any) -> Iterator[str]:
    for target in command.goto if isinstance(command.goto, list | tuple) else [command.goto]:
        if (node := getattr(target, "node", target)) and node != "__end__":
            yield node


def is_a(value: object, name: str) -> bool:
    return not isinstance(value, str | dict) and any(
        kind.__name__ == name and kind.__module__.startswith("langgraph") for kind in type(value).__mro__
    )


def messages_in(state: Any) -> list[Any]:
    if not isinstance(state, list | BaseMessage):
        state = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    return state if isinstance(state, list) else [state] if isinstance(state, BaseMessage | str) else []


def last_of(messages: list[Any]) -> Any:
    return messages[-1] if messages else None


def task_in(inputs: Any) -> object:
    match inputs if isinstance(inputs, str) else last_of(messages_in(inputs)):
        case str(text) | ("user" | "human", text) | {"role": "user" | "human", "content": text}:
            return text
        case HumanMessage() as message:
            return message.text
    return None


def message_size(message: BaseMessage) -> int:
    size = len(message.content if isinstance(message.content, str) else message.text)
    return size + sum(len(snapshot(request["args"]) or "") for request in getattr(message, "tool_calls", ()))


def append_text(message: BaseMessage, text: str) -> BaseMessage | None:
    # For a message that holds an image or a file, a callback gets only a copy, so changing it would have no effect.
    if isinstance(message, ToolMessage | HumanMessage) and isinstance(result_of(message.content), str):
        return message.model_copy(update={"content": with_text(message.content, text)})
    return None
