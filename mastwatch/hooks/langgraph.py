"""Watch LangGraph and LangChain through their callbacks. `mastwatch.watch()` attaches this by itself.

One outermost invocation is one run, named after its `thread_id` if it has one. An interrupt pauses the run, and
the thread's next invocation resumes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import wrapt
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook

from mastwatch.bounded import keep_latest
from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._frameworks.langchain_values import (
    agent_in,
    append_text,
    is_a,
    last_of,
    message_size,
    messages_in,
    targets_of,
    task_in,
)
from mastwatch.hooks._recording import current_run
from mastwatch.hooks._recording.content import text_of
from mastwatch.hooks._recording.invocation import Invocation, report_instructions
from mastwatch.hooks._recording.recorder import Call, Recorder
from mastwatch.hooks._safety.faults import RunStopped, catch_faults, catches_faults
from mastwatch.hooks._safety.table import CappedTable
from mastwatch.hooks._safety.values import failure
from mastwatch.providers.usage import token_counts

__all__: list[str] = []

_MAX_ROUTED = 256


class _Invocation(Invocation):
    def __init__(self, name: object, inputs: Any, metadata: Mapping[str, Any]) -> None:
        thread = metadata.get("thread_id")
        self.thread = None if thread is None else ("langgraph", str(thread))
        super().__init__(
            thread or name or "langchain",
            None if inputs is None else task_in(inputs),
            # A prompt template or a parser is also an invocation, and should not be reported as an empty run.
            lazy=True,
            conversation=thread or metadata.get("session_id"),
            user=metadata.get("user_id"),
            resumes=self.thread,
        )
        self.spans: set[UUID] = set()
        self.routed_by: dict[str, str] = {}
        """By node, the agent whose `Command` sent control there. If that node calls a model, a handoff is reported."""
        self.interrupts: list[Any] | None = None
        """What the graph asks of a person, once it has been interrupted."""
        self.has_returned = False
        """Whether the outermost call has ended, as when a client leaves a stream.

        Parallel branches may still be running.
        """
        self.has_reopened_run = False


@dataclass(slots=True)
class _Span:
    """A chain, node, model call or tool call: anything to which LangChain gives a run id.

    The callback for its end carries no metadata, so what is needed then is kept here.
    """

    invocation: _Invocation
    run: Recorder
    parent: _Span | None
    agent: str
    call: Call | None = None
    is_chain: bool = False
    is_node: bool = False
    last_input: object = None
    has_reported: bool = False
    original_contents: tuple[tuple[BaseMessage, Any], ...] = ()
    """The messages to which advice was added for this model call, each with the original content to restore."""


_spans: CappedTable[UUID | None, _Span] = CappedTable()


class _Handler(BaseCallbackHandler):
    # Our callbacks swallow every exception except a stop, and a stop must reach the caller.
    raise_error = True
    # Otherwise an async run pays for a trip to a thread pool at every callback.
    run_inline = True

    @catches_faults
    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **details: Any) -> None:
        span = _open(run_id, details, inputs)
        span.is_chain = True
        if details.get("name") and details["name"] == (details.get("metadata") or {}).get("langgraph_node"):
            span.is_node, span.last_input = True, last_of(messages_in(inputs))
            # Do not stop between a tool call and its result, because providers refuse a history that ends there.
            if not span.invocation.requested:
                _check(span, run_id)

    @catches_faults
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        span = _spans.get(run_id)
        try:
            if span and span.is_node:
                _report_node(span, outputs)
        finally:
            _close(run_id)

    @catches_faults
    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **details: Any
    ) -> None:
        span = _start_model(run_id, details, messages[0], sum(map(message_size, messages[0])))
        # A callback cannot replace the model's input, only change the messages in it.
        for own, changed in zip(
            messages[0], advised(span.run, span.agent, messages[0], append_text) or (), strict=False
        ):
            if changed is not own:
                span.original_contents += ((own, own.content),)
                own.content = changed.content

    @catches_faults
    def on_llm_start(self, serialized: Any, prompts: list[str], *, run_id: UUID, **details: Any) -> None:
        _start_model(run_id, details, prompts[0], len(prompts[0]))

    @catches_faults
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        span = _spans.get(run_id)
        try:
            if span and span.call and response.generations and response.generations[0]:
                _report_reply(span, span.call, response)
        finally:
            _close(run_id)

    @catches_faults
    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any) -> None:
        span = _open(run_id, details, None)
        tool, call_id = details.get("name") or (serialized or {}).get("name") or "tool", details.get("tool_call_id")
        requested = span.invocation.requested
        # A custom node often calls the tool with its arguments and no call id. Then match the request by tool name.
        key = call_id or next((key for key, request in requested.copy().items() if request.tool == tool), "")
        if request := requested.pop(key, None):
            span.agent = request.agent
        inputs = details.get("inputs")
        span.call = span.run.start_tool(span.agent, tool, input_str if inputs is None else inputs, call_id=call_id)
        _mark_reported(span)

    @catches_faults
    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        span = _spans.get(run_id)
        try:
            if span and span.call:
                _report_result(span.call, output)
        finally:
            _close(run_id)

    @catches_faults
    def on_retriever_start(self, serialized: Any, query: str, *, run_id: UUID, **details: Any) -> None:
        # A retriever is not reported, but it is tracked so that a chain inside it can find its run.
        _open(run_id, details, None)

    @catches_faults
    def on_retriever_end(self, documents: Any, *, run_id: UUID, **_: Any) -> None:
        _close(run_id)

    @catches_faults
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        # Interrupts and commands to a parent graph travel as exceptions.
        if is_a(error, "GraphInterrupt") and (span := _spans.get(run_id)):
            span.invocation.interrupts = [interrupt.value for interrupt in error.args[0]] if error.args else []
            if span.call and span.call.tool:
                span.invocation.defer(span.call)
        _close(run_id, None if is_a(error, "GraphBubbleUp") else failure(error))

    @catches_faults
    def on_interrupt(self, event: Any) -> None:
        if span := _spans.get(event.run_id):
            span.invocation.interrupts = [interrupt.value for interrupt in event.interrupts]

    def on_resume(self, event: Any) -> None:
        pass

    on_llm_error = on_tool_error = on_retriever_error = on_chain_error


def _open(run_id: UUID, details: Mapping[str, Any], inputs: Any) -> _Span:
    metadata = details.get("metadata") or {}
    parent = _spans.get(details.get("parent_run_id"))
    if parent:
        invocation, run = parent.invocation, current_run.innermost(parent.run)
        if invocation.has_returned and invocation.run.ended:
            invocation.run.reopen()
            invocation.has_reopened_run = True
    else:
        invocation = _Invocation(details.get("name"), inputs, metadata)
        run = invocation.run
    agent = agent_in(metadata) or (parent.agent if parent else run.last_agent or "agent")
    span = _spans[run_id] = _Span(invocation, run, parent, agent)
    invocation.spans.add(run_id)
    return span


def _close(run_id: UUID, error: BaseException | None = None) -> None:
    span = _spans.pop(run_id)
    if span is None:
        return
    invocation = span.invocation
    invocation.spans.discard(run_id)
    _end_call(span, error)
    if span.parent is None:
        invocation.has_returned = True
        for unfinished in _open_spans(invocation):
            _end_call(unfinished, None)
        if invocation.interrupts is not None and invocation.thread and error is None:
            invocation.pause(invocation.thread, reason=last_of(invocation.interrupts))
        else:
            invocation.end(error)
    # After the outermost call has ended, keep its remaining spans for as long as a chain among them is open, since that
    # chain may start more. Do not wait for model or tool calls: when cancelled, they report no end.
    if invocation.has_returned and not any(left.is_chain for left in _open_spans(invocation)):
        for left in invocation.spans.copy():
            _spans.pop(left)
        invocation.spans.clear()
        if invocation.has_reopened_run:
            invocation.run.end(error)


def _open_spans(invocation: _Invocation) -> Iterator[_Span]:
    return filter(None, map(_spans.get, invocation.spans.copy()))


def _end_call(span: _Span, error: BaseException | None) -> None:
    for message, content in span.original_contents:
        message.content = content
    span.original_contents = ()
    if span.call:
        span.call.interrupt(error)


def _check(span: _Span, run_id: UUID) -> None:
    try:
        span.run.check()
    except RunStopped as stop:
        _close(run_id, stop)
        raise


def _start_model(run_id: UUID, details: Mapping[str, Any], prompt: Any, size: int) -> _Span:
    span = _open(run_id, details, prompt)
    _check(span, run_id)
    if sender := span.invocation.routed_by.pop(span.agent, None):
        span.run.handoff(sender, span.agent)
    system = [message.text for message in messages_in(prompt)[:1] if isinstance(message, SystemMessage)]
    report_instructions(
        span.run, span.agent, text_of(system), (details.get("invocation_params") or {}).get("tools") or ()
    )
    span.call = span.run.start_model(span.agent, (details.get("metadata") or {}).get("ls_model_name"), input_size=size)
    _mark_reported(span)
    return span


def _report_reply(span: _Span, call: Call, response: LLMResult) -> None:
    generation = response.generations[0][0]
    reply = getattr(generation, "message", None)
    about = {**(generation.generation_info or {}), **getattr(reply, "response_metadata", {})}
    usage = getattr(reply, "usage_metadata", None)
    call.end_model(
        model=call.model or about.get("model_name"),
        output_size=message_size(reply) if reply else len(generation.text),
        stop_reason=about.get("stop_reason") or about.get("finish_reason"),
        **token_counts(usage or (response.llm_output or {}).get("token_usage")),
    )
    if text := (reply or generation).text:
        span.run.message(span.agent, text)
    for request in getattr(reply, "tool_calls", ()):
        span.invocation.note_request(span.agent, request["name"], request["args"], request["id"] or "")


def _report_result(call: Call, output: Any) -> None:
    if is_a(output, "Command"):
        if targets := list(targets_of(output)):
            call.end_handoff(targets[0], reason=None if call.args == "{}" else call.args)
            for target in targets[1:]:
                call.run.handoff(call.agent, target)
            return
        output = last_of(messages_in(output.update)) or output.update
    if isinstance(output, ToolMessage):
        call.end_tool(output.text or output.content, error=output.status == "error")
    else:
        call.end_tool("null" if output is None else output)


def _report_node(span: _Span, outputs: Any) -> None:
    """Report what a node did that no callback shows: return a tool result, write a message or name the next agent."""
    for output in outputs if isinstance(outputs, list) and outputs and is_a(outputs[0], "Command") else [outputs]:
        if is_a(output, "Command"):
            for target in targets_of(output):
                if target != span.agent and span.has_reported and not _called_tools(output):
                    keep_latest(span.invocation.routed_by, target, span.agent, _MAX_ROUTED)
            output = output.update
        messages = messages_in(output)
        # Some nodes return the whole history, so only the tool results at its end are read.
        first_result = len(messages)
        while first_result and isinstance(messages[first_result - 1], ToolMessage):
            first_result -= 1
        for message in messages[first_result:]:
            # A request is still waiting if no tool was started for it, as when the tool does not exist.
            request = span.invocation.requested.pop(message.tool_call_id, None)
            if request and request.tool not in span.run.decorated_tools:
                agent, tool, args = request
                result, failed = message.text or message.content, message.status == "error"
                span.run.tool(agent, tool, args=args, result=result, error=failed, call_id=message.tool_call_id)
        last = last_of(messages)
        is_new = not span.has_reported and last is not span.last_input
        if is_new and isinstance(last, AIMessage | HumanMessage) and last.text not in ("", span.run.last_text):
            span.run.message(span.agent, last.text, role="assistant")
            _mark_reported(span)


def _called_tools(command: Any) -> bool:
    return isinstance(last_of(messages_in(command.update)), ToolMessage)


def _mark_reported(span: _Span | None) -> None:
    while span and not span.has_reported:
        span.has_reported, span = True, span.parent


def _find_run() -> Recorder | None:
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    span = _spans.get(getattr(callbacks, "parent_run_id", None))
    return span.run if span else None


def _watch_breakpoints(pregel: Any) -> None:
    """Add our handler to each graph's config, since only handlers there are told of a pause at a breakpoint."""

    def add_handler(configure: Any, _: object, args: Any, kwargs: Any) -> Any:
        manager = configure(*args, **kwargs)
        with catch_faults:
            if _handler not in manager.handlers:
                manager.handlers = [*manager.handlers, _handler]
        return manager

    for name in ("get_sync_graph_callback_manager_for_config", "get_async_graph_callback_manager_for_config"):
        if hasattr(pregel, name):
            wrapt.wrap_function_wrapper(pregel, name, add_handler)


_handler = _Handler()


def attach() -> None:
    # As the variable's default, the handler is seen in every thread.
    handler: ContextVar[BaseCallbackHandler | None] = ContextVar("mastwatch_handler", default=_handler)
    register_configure_hook(handler, inheritable=True)
    current_run.finders.append(_find_run)
    wrapt.register_post_import_hook(_watch_breakpoints, "langgraph.pregel.main")
