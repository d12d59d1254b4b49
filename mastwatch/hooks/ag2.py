"""Watch AG2: `Agent(..., middleware=[Hook()])`. One outermost `agent.ask()` is one run."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from ag2 import Context
from ag2.events import (
    BaseEvent,
    DataInput,
    HumanInputRequest,
    HumanMessage,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolErrorEvent,
    ToolResultEvent,
    ToolResultsEvent,
)
from ag2.middleware.base import AgentTurn, BaseMiddleware, HumanInputHook, LLMCall, ToolExecution, ToolResultType
from ag2.utils import AGENT_CONTEXT_DEPENDENCY_KEY, MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY

from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._recording.content import size, text_of
from mastwatch.hooks._recording.current_run import activate
from mastwatch.hooks._recording.invocation import Invocation, end_model, enter, report_instructions
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import catch_faults, catches_faults
from mastwatch.hooks._safety.values import snapshot
from mastwatch.providers.usage import Usage
from mastwatch.values import count, field

__all__ = ["Hook"]

_reported: set[object] = set()
"""The ids of the streams whose turn is being reported. If the hook was added twice, the second skips these."""


class Hook:
    def __call__(self, event: BaseEvent, context: Context) -> BaseMiddleware:
        return _Turn(event, context)


class _Turn(BaseMiddleware):
    def __init__(self, event: BaseEvent, context: Context) -> None:
        super().__init__(event, context)
        self._invocation: Invocation | None = None
        self._agent = "agent"

    async def on_turn(self, call_next: AgentTurn, event: BaseEvent, context: Context) -> ModelResponse:
        with catch_faults:
            if context.stream.id not in _reported:
                self._agent = getattr(context.dependencies.get(AGENT_CONTEXT_DEPENDENCY_KEY), "name", self._agent)
                task = _text(getattr(event, "parts", ())) or None
                self._invocation = Invocation(self._agent, task, agent=self._agent, conversation=context.stream.id)
        if (invocation := self._invocation) is None:
            return await call_next(event, context)
        _reported.add(context.stream.id)
        try:
            with activate(invocation.run):
                response = await call_next(event, context)
        except BaseException as error:
            invocation.end(error)
            raise
        finally:
            _reported.discard(context.stream.id)
        invocation.end()
        return response

    async def on_llm_call(self, call_next: LLMCall, events: Sequence[BaseEvent], context: Context) -> ModelResponse:
        invocation = self._invocation
        if invocation is None or (call := self._start_model(invocation, events, context)) is None:
            return await call_next(events, context)
        with catch_faults:
            events = advised(invocation.run, self._agent, events, _append) or events
        with call:
            response = await call_next(events, context)
        with catch_faults:
            for request in response.tool_calls.calls:
                invocation.note_request(self._agent, request.name, request.arguments, request.id)
            outcome = {"model": response.model, "output_size": size(response), "stop_reason": response.finish_reason}
            end_model(call, response.content, **outcome, **_tokens(response))
        return response

    async def on_tool_execution(
        self, call_next: ToolExecution, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        if self._invocation is None:
            return await call_next(event, context)
        call = enter(self._invocation.start_tool(self._agent, event.name, event.arguments, event.id))
        try:
            outcome = await call_next(event, context)
        except BaseException as error:
            call.interrupt(error)
            raise
        finally:
            self._invocation.calls.pop(event.id)
        with catch_faults:
            call.end_tool(_result(outcome), error=isinstance(outcome, ToolErrorEvent))
        return outcome

    async def on_human_input(
        self, call_next: HumanInputHook, event: HumanInputRequest, context: Context
    ) -> HumanMessage:
        if self._invocation is None:
            return await call_next(event, context)
        self._invocation.run.pause(self._agent, event.content)
        answer = await call_next(event, context)
        with catch_faults:
            self._invocation.run.message("user", answer.content, to=self._agent, role="user")
        return answer

    @catches_faults
    def _start_model(self, invocation: Invocation, events: Sequence[BaseEvent], context: Context) -> Call:
        # A call to an unknown tool is answered without passing through middleware.
        for outcome in next((event.results for event in reversed(events) if isinstance(event, ToolResultsEvent)), []):
            if outcome.parent_id in invocation.requested:
                invocation.report_unexecuted(
                    outcome.parent_id, _result(outcome), error=isinstance(outcome, ToolErrorEvent)
                )
        invocation.run.check()
        tools = getattr(context.dependencies.get(AGENT_CONTEXT_DEPENDENCY_KEY), "tools", ())
        described = [field(field(tool, "schema"), "function") or tool for tool in tools]
        report_instructions(invocation.run, self._agent, text_of(context.prompt), described)
        # AG2's history holds each tool call and result twice, alone and in its batch, so the single ones are left out.
        sent = [event for event in events if not isinstance(event, (ToolCallEvent, ToolResultEvent))]
        model = getattr(context.dependencies.get(MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY), "__dict__", {}).get("model")
        return invocation.run.start_model(self._agent, model, input_size=size(context.prompt) + size(sent))


def _tokens(response: ModelResponse) -> dict[str, Any]:
    """Return the token counts in our convention. AG2 passes them on as each provider defines them."""
    usage = response.usage
    sent, received = count(usage.prompt_tokens), count(usage.completion_tokens)
    read, written = count(usage.cache_read_input_tokens), count(usage.cache_creation_input_tokens)
    if response.provider in ("anthropic", "bedrock"):
        sent += read + written
    elif response.provider == "google":
        received += count(usage.thinking_tokens)
    return Usage(sent, received, read, written, count(usage.thinking_tokens)).counts()


def _append(event: BaseEvent, text: str) -> BaseEvent | None:
    if isinstance(event, ToolResultsEvent) and event.results:
        last = copy.copy(event.results[-1])
        last.result = copy.copy(last.result)
        last.result.parts = [*last.result.parts, TextInput(text)]
        return ToolResultsEvent([*event.results[:-1], last])
    return ModelRequest([*event.parts, TextInput(text)]) if isinstance(event, ModelRequest) else None


def _text(parts: Sequence[object]) -> str:
    return text_of([_part_text(part) for part in parts])


def _part_text(part: object) -> str | None:
    if isinstance(part, TextInput):
        return part.content
    return snapshot(part.data if isinstance(part, DataInput) else part)


def _result(outcome: ToolResultType) -> object:
    # Report only the exception. What the model gets is a whole traceback, which includes local file paths.
    if isinstance(outcome, ToolErrorEvent):
        return outcome.error
    return _text(outcome.result.parts) if isinstance(outcome, ToolResultEvent) else None
