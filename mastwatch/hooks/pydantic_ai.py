"""Watch Pydantic AI: `Agent(..., capabilities=[Hook()])`. One outermost `agent.run()` is one run."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    DeferredToolRequests,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryPromptPart,
    RunContext,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler, WrapRunHandler, WrapToolExecuteHandler
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, SkipToolExecution
from pydantic_ai.models import ModelRequestContext

from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._recording.content import size, text_of
from mastwatch.hooks._recording.current_run import activate
from mastwatch.hooks._recording.invocation import Invocation, end_model, enter, report_instructions
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import catch_faults, catches_faults
from mastwatch.hooks._safety.values import snapshot
from mastwatch.providers.usage import Usage

__all__ = ["Hook"]

_reported: set[str | None] = set()
"""The ids of the agent runs that are being reported. If the hook was added twice, the second skips these."""


class Hook(AbstractCapability[Any]):
    def __init__(self) -> None:
        self._invocation: Invocation | None = None
        self._agent = "agent"

    async def for_run(self, ctx: RunContext[Any]) -> Hook:
        return Hook()

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        conversation = ctx.conversation_id
        with catch_faults:
            if ctx.run_id not in _reported:
                agent = self._agent = (ctx.agent and ctx.agent.name) or self._agent
                task = text_of(ctx.prompt) or None
                self._invocation = Invocation(
                    agent, task, agent=agent, conversation=conversation, resumes=(conversation, agent)
                )
        if (invocation := self._invocation) is None:
            return await handler()
        _reported.add(ctx.run_id)
        try:
            with activate(invocation.run):
                result = await handler()
        except BaseException as error:
            invocation.end(error)
            raise
        finally:
            _reported.discard(ctx.run_id)
        if isinstance(result.output, DeferredToolRequests):
            invocation.pause((conversation, self._agent), self._agent)
        else:
            invocation.end()
        return result

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        invocation = self._invocation
        if invocation is None or (call := self._start_model(invocation, request_context)) is None:
            return await handler(request_context)
        with catch_faults:
            if messages := advised(invocation.run, self._agent, request_context.messages, _append):
                request_context = replace(request_context, messages=messages)
        with call:
            response = await handler(request_context)
        self._end_model(invocation, call, request_context, response)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: WrapToolExecuteHandler
    ) -> Any:
        if (invocation := self._invocation) is None:
            return await handler(args)
        ours = enter(invocation.start_tool(self._agent, call.tool_name, call.args or {}, call.tool_call_id))
        try:
            result = await handler(args)
            invocation.end_tool(call.tool_call_id, result)
        except (ApprovalRequired, CallDeferred):
            invocation.defer(ours)
            raise
        except SkipToolExecution:
            ours.abandon()
            raise
        except BaseException as error:
            ours.interrupt(error)
            raise
        finally:
            invocation.calls.pop(call.tool_call_id)
        return result

    @catches_faults
    def _start_model(self, invocation: Invocation, request: ModelRequestContext) -> Call:
        messages = request.messages
        # Some calls get a result without being executed: those to an unknown tool, those with invalid arguments, and
        # those that a person denied.
        for part in messages[-1].parts if messages else ():
            if isinstance(part, RetryPromptPart | ToolReturnPart):
                failed = isinstance(part, RetryPromptPart) or part.outcome != "success"
                invocation.report_unexecuted(part.tool_call_id, part.content, error=failed)
        invocation.requested.clear()
        invocation.run.check()
        instructions = getattr(messages[-1], "instructions", None) if messages else None
        system = [part.content for part in messages[0].parts if isinstance(part, SystemPromptPart)] if messages else []
        tools = request.model_request_parameters.function_tools
        report_instructions(invocation.run, self._agent, text_of([*system, instructions]), tools)
        input_size = size(messages) + size(instructions)
        return invocation.run.start_model(self._agent, request.model.model_name, input_size=input_size)

    @catches_faults
    def _end_model(
        self, invocation: Invocation, call: Call, request: ModelRequestContext, response: ModelResponse
    ) -> None:
        for part in response.tool_calls:
            invocation.note_request(self._agent, part.tool_name, part.args, part.tool_call_id)
        # Structured output arrives as a call to a tool that does not exist. It is the agent's answer.
        output_tools = {tool.name for tool in request.model_request_parameters.output_tools}
        answers = [snapshot(part.args) for part in response.tool_calls if part.tool_name in output_tools]
        usage = response.usage
        cached = usage.cache_read_tokens, usage.cache_write_tokens
        end_model(
            call,
            text_of([response.text, *answers]),
            model=response.model_name,
            output_size=size(response),
            stop_reason=response.finish_reason,
            **Usage(usage.input_tokens, usage.output_tokens, *cached, usage.output_reasoning_tokens).counts(),
        )


def _append(message: ModelMessage, text: str) -> ModelMessage | None:
    """Add the text as a separate part after the tool results, because a result need not be a string."""
    return replace(message, parts=[*message.parts, UserPromptPart(text)]) if isinstance(message, ModelRequest) else None
