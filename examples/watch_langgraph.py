"""LangGraph: the guard stops a planner and a clerk who keep going back to an order they may not read."""

import itertools

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

import mastwatch

mastwatch.watch(guard=True)  # An existing graph needs only this line and the import.


def get_order(order_id: str) -> str:
    """Look up an order."""
    raise PermissionError("403: not allowed")


def agent(text, *calls):
    """A node whose model always gives the same reply."""
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    replies = (
        AIMessage(text, tool_calls=[{**call, "id": f"call_{turn}"} for call in calls], usage_metadata=usage)
        for turn in itertools.count()
    )
    model = GenericFakeChatModel(messages=replies)
    return lambda state: {"messages": model.invoke(state["messages"])}


graph = StateGraph(MessagesState)
graph.add_node("planner", agent("Fetch order A-1009."))
graph.add_node("clerk", agent("", {"name": "get_order", "args": {"order_id": "A-1009"}}))
graph.add_node("tools", ToolNode([get_order], handle_tool_errors=True))
for source, target in itertools.pairwise([START, "planner", "clerk", "tools", "planner"]):
    graph.add_edge(source, target)

config = {"configurable": {"thread_id": "ticket-42"}, "recursion_limit": 120}
try:
    graph.compile().invoke({"messages": [("user", "Where is order A-1009?")]}, config)
except mastwatch.RunStopped as stop:
    print(stop)
