"""Watch Microsoft Agent Framework: `Agent(..., middleware=[Hook()])`. One outermost `agent.run()` is one run."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from agent_framework import (
    AgentContext,
    AgentMiddleware,
    ChatContext,
    Content,
    FunctionInvocationContext,
    ResponseStream,
    chat_middleware,
    function_middleware,
)

from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._recording.content import result_of, size, system_prompt, text_of
from mastwatch.hooks._recording.current_run import activate
from mastwatch.hooks._recording.invocation import Invocation, end_model, enter, report_instructions
from mastwatch.hooks._recording.recorder import Call, Recorder
from mastwatch.hooks._safety.faults import catch_faults, catches_faults
from mastwatch.providers.advice import with_text
from mastwatch.providers.usage import token_counts

__all__ = ["Hook"]

_Next = Callable[[], Awaitable[None]]


class Hook(AgentMiddleware):  # type: ignore[misc]
    async def process(self, context: AgentContext, call_next: _Next) -> None:
        turn = None
        with catch_faults:
            if "mastwatch" not in context.metadata:
                turn = context.metadata["mastwatch"] = _Turn(context)
        if turn is None:
            return await call_next()
        return await _follow(turn.run, context, call_next, turn.finish, turn.end)


class _Turn(Invocation):
    def __init__(self, context: AgentContext) -> None:
        agent = self._agent = context.agent.name or "agent"
        self._session = context.session.session_id if context.session else None
        user_messages = [message for message in context.messages if message.role == "user"]
        approvals = [
            part for message in user_messages for part in message.contents if part.type == "function_approval_response"
        ]
        task = (user_messages[-1].text if user_messages else None) or None
        super().__init__(agent, task, agent=agent, conversation=self._session, resumes=self._pause_key(approvals))

        @chat_middleware  # type: ignore[untyped-decorator]
        async def around_model(context: ChatContext, call_next: _Next) -> None:
            await self._call_model(context, call_next)

        @function_middleware  # type: ignore[untyped-decorator]
        async def around_tool(context: FunctionInvocationContext, call_next: _Next) -> None:
            await self._call_tool(context, call_next)

        # This is how an agent hands its own chat and function middleware to its client.
        context.client_kwargs["middleware"] = [*context.client_kwargs.get("middleware", ()), around_model, around_tool]

    def _pause_key(self, approvals: list[Content]) -> tuple[str, str] | None:
        key = self._session or min((approval.id or "" for approval in approvals), default=None)
        return (self._agent, key) if key else None

    def finish(self, response: Any) -> None:
        if requests := getattr(response, "user_input_requests", None):
            self.pause(self._pause_key(requests), self._agent)
        else:
            self.end()

    async def _call_model(self, context: ChatContext, call_next: _Next) -> None:
        if (call := self._start_model(context)) is None:
            return await call_next()
        return await _follow(self.run, context, call_next, lambda reply: self._end_model(call, reply), call.interrupt)

    @catches_faults
    def _start_model(self, context: ChatContext) -> Call:
        messages, options = context.messages, context.options or {}
        # A call to an unknown tool, or one that a person denied, is answered without passing through middleware.
        for part in (part for message in messages if self.requested for part in message.contents):
            if part.type == "function_result":
                self.report_unexecuted(part.call_id, part.result, error=part.exception is not None)
        self.run.check()
        prompt = options.get("instructions") or system_prompt(messages)
        report_instructions(self.run, self._agent, prompt, options.get("tools") or ())
        context.messages = advised(self.run, self._agent, messages, _append) or messages
        # With a conversation id, the server keeps the history and the request holds only what is new.
        input_size = None if options.get("conversation_id") else size(messages) + size(options.get("instructions"))
        model = options.get("model") or getattr(context.client, "model", None)
        return self.run.start_model(self._agent, model, input_size=input_size)

    def _end_model(self, call: Call, reply: Any) -> None:
        if reply is None:
            call.abandon()
            return
        for part in (part for message in reply.messages for part in message.contents):
            if part.type == "function_call":
                self.note_request(self._agent, part.name, part.arguments, part.call_id)
        outcome = {"model": reply.model, "output_size": size(reply.messages), "stop_reason": reply.finish_reason}
        end_model(call, reply.text, **outcome, **token_counts(reply.usage_details or {}))

    async def _call_tool(self, context: FunctionInvocationContext, call_next: _Next) -> None:
        call_id = context.metadata.get("call_id", "")
        call = enter(self.start_tool(self._agent, context.function.name, context.arguments, call_id))
        try:
            await call_next()
            with catch_faults:
                self.end_tool(call_id, result_of(context.result))
        except BaseException as error:
            call.interrupt(error)
            raise
        finally:
            self.calls.pop(call_id)


async def _follow(
    run: Recorder,
    context: AgentContext | ChatContext,
    call_next: _Next,
    succeeded: Callable[[Any], None],
    failed: Callable[[BaseException], None],
) -> None:
    """Make the next call inside `run`, and report how it ended. A streamed call ends once it has been read."""
    is_over = False

    @contextmanager
    def step() -> Iterator[None]:
        nonlocal is_over
        try:
            with activate(run):
                yield
        except BaseException as error:
            is_over = True
            if not isinstance(error, StopAsyncIteration):
                failed(error)
            raise

    def closed() -> None:
        if not is_over:
            failed(GeneratorExit())

    with step():
        await call_next()
    if isinstance(context.result, ResponseStream):
        context.result.with_pull_context_manager(step).with_cleanup_hook(closed).with_result_hook(
            catches_faults(succeeded)
        )
    else:
        catches_faults(succeeded)(context.result)


def _append(message: Any, text: str) -> Any:
    if message.role not in ("user", "tool") or not message.contents:
        return None
    changed, last = copy.copy(message), copy.copy(message.contents[-1])
    if last.type == "function_result":
        last.items = [*(last.items or [Content.from_text(text_of([last.result]))]), Content.from_text(text)]
        last.result = with_text(text_of([last.result]), text)
        changed.contents = [*message.contents[:-1], last]
    else:
        changed.contents = [*message.contents, Content.from_text(text)]
    return changed
