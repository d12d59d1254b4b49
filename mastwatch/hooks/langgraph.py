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
from mastwatch.hooks import _scope
from mastwatch.hooks._advised import advised
from mastwatch.hooks._content import text_of
from mastwatch.hooks._invocation import Invocation, instruct
from mastwatch.hooks._langchain_values import (
    agent_in,
    append_text,
    is_a,
    last_of,
    message_size,
    messages_in,
    targets_of,
    task_in,
)
from mastwatch.hooks._recorder import Call, Recorder
from mastwatch.hooks._shield import RunStopped, shield, shielded
from mastwatch.hooks._table import Table
from mastwatch.hooks._values import failure
from mastwatch.providers.usage import token_counts

__all__: list[str] = []

_MAX_SENT_FOR = 256


class _Invocation(Invocation):
    def __init__(self, name: object, inputs: Any, metadata: Mapping[str, Any]) -> None:
        thread = metadata.get("thread_id")
        self.thread = None if thread is None else ("langgraph", str(thread))
        super().__init__(
            thread or name or "langchain",
            None if inputs is None else task_in(inputs),
            # Since a prompt template or a parser is also an invocation.
            lazy=True,
            conversation=thread or metadata.get("session_id"),
            user=metadata.get("user_id"),
            resumes=self.thread,
        )
        self.steps: set[UUID] = set()
        self.sent_for: dict[str, str] = {}
        """The agent whose `Command` named a node, by that node. It is a handoff once the node proves to be an agent."""
        self.interrupts: list[Any] | None = None
        """What the graph asks of a person, once it has been interrupted."""
        self.has_returned = False
        """Its caller has gone, as when a client disconnects from a stream. Its parallel branches may still go on."""
        self.has_reopened_run = False


@dataclass(slots=True)
class _Step:
    """Anything with a LangChain run id. End callbacks carry no metadata, so it is kept here."""

    invocation: _Invocation
    run: Recorder
    parent: _Step | None
    agent: str
    call: Call | None = None
    is_chain: bool = False
    is_node: bool = False
    last_input: object = None
    has_reported: bool = False
    lent: tuple[tuple[BaseMessage, Any], ...] = ()
    """The messages that carry advice until this model call ends, each with its own content."""


_steps: Table[UUID | None, _Step] = Table()


class _Handler(BaseCallbackHandler):
    # Only a stop gets past the shield, and it must reach the caller.
    raise_error = True
    # Otherwise an async run pays for a trip to a thread pool at every callback.
    run_inline = True

    @shielded
    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **details: Any) -> None:
        step = _open(run_id, details, inputs)
        step.is_chain = True
        if details.get("name") and details["name"] == (details.get("metadata") or {}).get("langgraph_node"):
            step.is_node, step.last_input = True, last_of(messages_in(inputs))
            # Stopping between a tool request and its answer would leave a history that models refuse.
            if not step.invocation.requested:
                _check(step, run_id)

    @shielded
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        step = _steps.get(run_id)
        try:
            if step and step.is_node:
                _report_node(step, outputs)
        finally:
            _close(run_id)

    @shielded
    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **details: Any
    ) -> None:
        step = _start_model(run_id, details, messages[0], sum(map(message_size, messages[0])))
        # A callback cannot replace the model's input, only change the messages in it.
        for own, changed in zip(
            messages[0], advised(step.run, step.agent, messages[0], append_text) or (), strict=False
        ):
            if changed is not own:
                step.lent += ((own, own.content),)
                own.content = changed.content

    @shielded
    def on_llm_start(self, serialized: Any, prompts: list[str], *, run_id: UUID, **details: Any) -> None:
        _start_model(run_id, details, prompts[0], len(prompts[0]))

    @shielded
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        step = _steps.get(run_id)
        try:
            if step and step.call and response.generations and response.generations[0]:
                _report_reply(step, step.call, response)
        finally:
            _close(run_id)

    @shielded
    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any) -> None:
        step = _open(run_id, details, None)
        tool, call_id = details.get("name") or (serialized or {}).get("name") or "tool", details.get("tool_call_id")
        requested = step.invocation.requested
        # A hand-written node often passes only the arguments on.
        key = call_id or next((key for key, request in requested.copy().items() if request.tool == tool), "")
        if request := requested.pop(key, None):
            step.agent = request.agent
        inputs = details.get("inputs")
        step.call = step.run.start_tool(step.agent, tool, input_str if inputs is None else inputs, call_id=call_id)
        _mark_reported(step)

    @shielded
    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        step = _steps.get(run_id)
        try:
            if step and step.call:
                _report_result(step.call, output)
        finally:
            _close(run_id)

    @shielded
    def on_retriever_start(self, serialized: Any, query: str, *, run_id: UUID, **details: Any) -> None:
        # Not reported, but a chain inside it must find its run.
        _open(run_id, details, None)

    @shielded
    def on_retriever_end(self, documents: Any, *, run_id: UUID, **_: Any) -> None:
        _close(run_id)

    @shielded
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        # Interrupts and commands to a parent graph travel as exceptions.
        if is_a(error, "GraphInterrupt") and (step := _steps.get(run_id)):
            step.invocation.interrupts = [asked.value for asked in error.args[0]] if error.args else []
            if step.call and step.call.tool:
                step.invocation.defer(step.call)
        _close(run_id, None if is_a(error, "GraphBubbleUp") else failure(error))

    @shielded
    def on_interrupt(self, event: Any) -> None:
        if step := _steps.get(event.run_id):
            step.invocation.interrupts = [asked.value for asked in event.interrupts]

    def on_resume(self, event: Any) -> None:
        pass

    on_llm_error = on_tool_error = on_retriever_error = on_chain_error


def _open(run_id: UUID, details: Mapping[str, Any], inputs: Any) -> _Step:
    metadata = details.get("metadata") or {}
    parent = _steps.get(details.get("parent_run_id"))
    if parent:
        invocation, run = parent.invocation, _scope.innermost(parent.run)
        if invocation.has_returned and invocation.run.ended:
            invocation.run.reopen()
            invocation.has_reopened_run = True
    else:
        invocation = _Invocation(details.get("name"), inputs, metadata)
        run = invocation.run
    agent = agent_in(metadata) or (parent.agent if parent else run.last_agent or "agent")
    step = _steps[run_id] = _Step(invocation, run, parent, agent)
    invocation.steps.add(run_id)
    return step


def _close(run_id: UUID, error: BaseException | None = None) -> None:
    step = _steps.pop(run_id)
    if step is None:
        return
    invocation = step.invocation
    invocation.steps.discard(run_id)
    _end_call(step, error)
    if step.parent is None:
        invocation.has_returned = True
        for unfinished in _open_steps(invocation):
            _end_call(unfinished, None)
        if invocation.interrupts is not None and invocation.thread and error is None:
            invocation.pause(invocation.thread, reason=last_of(invocation.interrupts))
        else:
            invocation.end(error)
    # A chain always reports its end, even when it is cancelled, and a model or tool call does not. So the steps that
    # are left are kept for as long as a chain among them may start further ones.
    if invocation.has_returned and not any(left.is_chain for left in _open_steps(invocation)):
        for left in invocation.steps.copy():
            _steps.pop(left)
        invocation.steps.clear()
        if invocation.has_reopened_run:
            invocation.run.end(error)


def _open_steps(invocation: _Invocation) -> Iterator[_Step]:
    return filter(None, map(_steps.get, invocation.steps.copy()))


def _end_call(step: _Step, error: BaseException | None) -> None:
    for message, content in step.lent:
        message.content = content
    step.lent = ()
    if step.call:
        step.call.interrupt(error)


def _check(step: _Step, run_id: UUID) -> None:
    try:
        step.run.check()
    except RunStopped as stop:
        _close(run_id, stop)
        raise


def _start_model(run_id: UUID, details: Mapping[str, Any], prompt: Any, size: int) -> _Step:
    step = _open(run_id, details, prompt)
    _check(step, run_id)
    if sender := step.invocation.sent_for.pop(step.agent, None):
        step.run.handoff(sender, step.agent)
    system = [message.text for message in messages_in(prompt)[:1] if isinstance(message, SystemMessage)]
    instruct(step.run, step.agent, text_of(system), (details.get("invocation_params") or {}).get("tools") or ())
    step.call = step.run.start_model(step.agent, (details.get("metadata") or {}).get("ls_model_name"), input_size=size)
    _mark_reported(step)
    return step


def _report_reply(step: _Step, call: Call, response: LLMResult) -> None:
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
        step.run.message(step.agent, text)
    for request in getattr(reply, "tool_calls", ()):
        step.invocation.ask(step.agent, request["name"], request["args"], request["id"] or "")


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


def _report_node(step: _Step, outputs: Any) -> None:
    """Report what a node did without LangChain's help: answer a tool request, speak, or name the next agent."""
    for output in outputs if isinstance(outputs, list) and outputs and is_a(outputs[0], "Command") else [outputs]:
        if is_a(output, "Command"):
            for target in targets_of(output):
                if target != step.agent and step.has_reported and not _called_tools(output):
                    keep_latest(step.invocation.sent_for, target, step.agent, _MAX_SENT_FOR)
            output = output.update
        messages = messages_in(output)
        # Some nodes return the whole history, so only the answers at its end are looked at.
        first_answer = len(messages)
        while first_answer and isinstance(messages[first_answer - 1], ToolMessage):
            first_answer -= 1
        for answer in messages[first_answer:]:
            # A request for a tool that does not exist, for one, starts no tool.
            request = step.invocation.requested.pop(answer.tool_call_id, None)
            if request and request.tool not in step.run.decorated_tools:
                agent, tool, args = request
                result, failed = answer.text or answer.content, answer.status == "error"
                step.run.tool(agent, tool, args=args, result=result, error=failed, call_id=answer.tool_call_id)
        last = last_of(messages)
        is_new = not step.has_reported and last is not step.last_input
        if is_new and isinstance(last, AIMessage | HumanMessage) and last.text not in ("", step.run.last_text):
            step.run.message(step.agent, last.text, role="assistant")
            _mark_reported(step)


def _called_tools(command: Any) -> bool:
    return isinstance(last_of(messages_in(command.update)), ToolMessage)


def _mark_reported(step: _Step | None) -> None:
    while step and not step.has_reported:
        step.has_reported, step = True, step.parent


def _find_run() -> Recorder | None:
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    step = _steps.get(getattr(callbacks, "parent_run_id", None))
    return step.run if step else None


def _hear_of_breakpoints(pregel: Any) -> None:
    """A stop at `interrupt_before` or `interrupt_after` is told only to the handlers in a graph's own config."""

    def add_handler(configure: Any, _: object, args: Any, kwargs: Any) -> Any:
        manager = configure(*args, **kwargs)
        with shield:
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
    _scope.finders.append(_find_run)
    wrapt.register_post_import_hook(_hear_of_breakpoints, "langgraph.pregel.main")
