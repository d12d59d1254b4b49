"""Watch AutoGen: wrap the model client and the team (or a lone agent) in `watched`.

The team's wrapper makes each `run()` one run. The client's wrapper sees each step as it happens and is
the only place where AutoGen can be stopped in the middle of a turn.
"""

from __future__ import annotations

import weakref
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from autogen_agentchat import messages as chat
from autogen_agentchat.base import ChatAgent, Handoff, TaskResult, Team
from autogen_core import ComponentModel, FunctionCall, MessageHandlerContext
from autogen_core.models import (
    ChatCompletionClient,
    CreateResult,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    ModelInfo,
    RequestUsage,
    SystemMessage,
    UserMessage,
)

from mastwatch.handoffs import is_handoff_name
from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._recording.content import size, text_of
from mastwatch.hooks._recording.current_run import activate
from mastwatch.hooks._recording.invocation import Invocation, end_model, enter, report_instructions
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import RunStopped, catch_faults, catches_faults, log_once
from mastwatch.providers.advice import with_text
from mastwatch.values import field

__all__ = ["watched"]

T = TypeVar("T", bound=ChatCompletionClient | Team | ChatAgent)

# The model calls of these agents only pick the next speaker, and picking the same one repeatedly is not a loop.
_MANAGERS = ("GroupChatManager", "MagenticOneOrchestrator")


def watched(target: T) -> T:
    """Return a wrapper for a model client, or for the team or agent whose `run` or `run_stream` you call."""
    if isinstance(target, _Client | _Runner):
        return target
    if isinstance(target, ChatCompletionClient):
        return cast(T, _Client(target))
    if isinstance(target, Team | ChatAgent):
        return cast(T, _Runner(target))
    raise TypeError(f"watched() takes an AutoGen model client, team or agent, not {type(target).__name__}")


class _Task(Invocation):
    def __init__(self, target: Team | ChatAgent, task: object) -> None:
        given = task if isinstance(task, list) else [task]
        text = text_of([item.to_text() if isinstance(item, chat.BaseChatMessage) else item for item in given])
        self._target = weakref.ref(target)
        super().__init__(target.name, text or None, agent=target.name, can_stop=False, resumes=self._target)
        self._awaited: chat.HandoffMessage | None = None
        """The handoff that ended the task, such as one to "user". The run is then paused until the task is resumed."""
        self.lone_agent = target.name if isinstance(target, ChatAgent) else None
        self.stop: RunStopped | None = None
        self._watched_agents: set[str] = set()
        """The agents whose model client is wrapped.

        Their steps are already reported, so the stream's copies are skipped.
        """
        self._humans: set[str] = set()
        self._task_ids = {item.id for item in given if isinstance(item, chat.BaseChatMessage)}
        self._task_text = task if isinstance(task, str) else None

    @catches_faults
    def start_model(self, model: object, messages: Sequence[LLMMessage], tools: Sequence[object]) -> Call:
        speaker, team = _active_agent()
        agent = self.lone_agent or speaker
        self.run.identify(conversation=team)
        self._watched_agents.add(agent)
        self.run.can_stop = True
        for message in messages if self.calls else ():
            if isinstance(message, FunctionExecutionResultMessage):
                self._end_tools(message.content)
        try:
            self.run.check()
        except RunStopped as stop:
            self.stop = stop
            raise
        # A manager's system prompt holds the whole conversation and changes at each call, so it is not reported.
        if not agent.endswith(_MANAGERS):
            prompt = text_of([message.content for message in messages[:1] if isinstance(message, SystemMessage)])
            report_instructions(self.run, agent, prompt, [field(tool, "schema") or tool for tool in tools])
        return self.run.start_model(agent, model, input_size=size(list(messages)))

    @catches_faults
    def end_model(self, call: Call, result: CreateResult) -> None:
        text = result.content if isinstance(result.content, str) else result.thought
        end_model(
            call,
            None if call.agent.endswith(_MANAGERS) else text,
            input_tokens=result.usage.prompt_tokens,
            output_tokens=result.usage.completion_tokens,
            output_size=size(result.content) + size(result.thought),
            stop_reason=result.finish_reason,
        )
        if not isinstance(result.content, str):
            self._start_tools(call.agent, result.content)

    @catches_faults
    def observe(self, item: object) -> None:
        if isinstance(item, chat.ToolCallExecutionEvent):
            self._end_tools(item.content)
        elif isinstance(item, chat.CodeExecutionEvent):
            self.run.tool(item.source, "execute_code", result=item.result.output, error=item.result.exit_code != 0)
        elif isinstance(item, chat.UserInputRequestedEvent):
            self._humans.add(item.source)
            self.run.pause(item.source)
        elif isinstance(item, TaskResult):
            last = item.messages[-1] if item.messages else None
            self._awaited = last if isinstance(last, chat.HandoffMessage) and not self.lone_agent else None
        elif isinstance(item, chat.BaseChatMessage) and self._is_task(item):
            self._task_text = None
        elif isinstance(item, chat.HandoffMessage):
            self._observe_handoff(item)
        elif isinstance(item, chat.BaseChatMessage | chat.BaseAgentEvent) and item.source not in self._watched_agents:
            self._observe_unwatched(item)
        elif isinstance(item, chat.BaseChatMessage) and item.source.endswith(_MANAGERS):
            self.run.message(item.source, item.to_text())

    def finish(self) -> None:
        if self._awaited:
            self.pause(self._target, self._awaited.source)
        else:
            self.end()

    def _is_task(self, item: chat.BaseChatMessage) -> bool:
        return item.id in self._task_ids or (item.source == "user" and item.to_text() == self._task_text)

    def _observe_handoff(self, item: chat.HandoffMessage) -> None:
        if item.source in self._humans:
            self.run.message(item.source, item.content, to=item.target, role="user")
        elif not _is_default_handoff(item.target, item.content):
            self.run.handoff(item.source, item.target, reason=item.content)

    def _observe_unwatched(self, item: chat.BaseChatMessage | chat.BaseAgentEvent) -> None:
        if usage := item.models_usage:
            self.run.model(item.source, input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)
        if isinstance(item, chat.ToolCallRequestEvent):
            self._start_tools(item.source, item.content)
        elif isinstance(item, chat.BaseChatMessage | chat.ThoughtEvent) and not isinstance(
            item, chat.ToolCallSummaryMessage
        ):
            self.run.message(item.source, item.to_text(), role="user" if item.source in self._humans else "assistant")

    def _start_tools(self, agent: str, requests: list[FunctionCall]) -> None:
        for request in requests:
            enter(self.start_tool(agent, request.name, request.arguments, request.id))

    def _end_tools(self, results: list[FunctionExecutionResult]) -> None:
        for result in results:
            if call := self.calls.pop(result.call_id):
                target = result.content.removeprefix("Transferred to ").partition(",")[0]
                if is_handoff_name(result.name) and _is_default_handoff(target, result.content):
                    call.end_handoff(target)
                else:
                    call.end_tool(result.content, error=result.is_error)


def _is_default_handoff(target: str, text: str) -> bool:
    return target.isidentifier() and text == Handoff(target=target).message


def _active_agent() -> tuple[str, str | None]:
    """Return the name of the active agent, and the id of its team."""
    try:
        agent_id = MessageHandlerContext.agent_id()
    except RuntimeError:
        return "agent", None
    return agent_id.type.removesuffix(f"_{agent_id.key}"), agent_id.key


_task: ContextVar[_Task | None] = ContextVar("mastwatch_autogen_task", default=None)


class _Runner:
    def __init__(self, target: Team | ChatAgent) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    async def run(self, **options: Any) -> TaskResult:
        results = [item async for item in self.run_stream(**options) if isinstance(item, TaskResult)]
        return results[-1]

    async def run_stream(self, **options: Any) -> AsyncGenerator[object, None]:
        task = None
        with catch_faults:
            task = _Task(self._target, options.get("task"))
        async with aclosing(self._target.run_stream(**options)) as stream:
            if task is None:
                async for item in stream:
                    yield item
                return
            try:
                while (item := await _next_item(task, stream)) is not None:
                    task.observe(item)
                    yield item
            except BaseException as error:
                # A team raises its own error with only the text of the agent's exception, so raise the original stop.
                if task.stop and isinstance(error, Exception) and error is not task.stop:
                    task.end(task.stop)
                    raise task.stop from None
                task.end(error)
                raise
            task.finish()


async def _next_item(task: _Task, stream: AsyncGenerator[Any, None]) -> Any:
    """Read the stream's next item inside the run.

    The tasks that the team starts inherit the run from here. The caller's code between two items does not.
    """
    token = _task.set(task)
    try:
        with activate(task.run):
            return await anext(stream, None)
    finally:
        _task.reset(token)


class _Client(ChatCompletionClient):
    def __init__(self, client: ChatCompletionClient) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_client"), name)

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        task, call, messages = _start_model(self._client, messages, options)
        if task is None or call is None:
            return await self._client.create(messages, **options)
        with call:
            result = await self._client.create(messages, **options)
        task.end_model(call, result)
        return result

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        task, call, messages = _start_model(self._client, messages, options)
        try:
            async with aclosing(self._client.create_stream(messages, **options)) as chunks:
                async for chunk in chunks:
                    if task and call and isinstance(chunk, CreateResult):
                        task.end_model(call, chunk)
                    yield chunk
        except BaseException as error:
            if call:
                call.interrupt(error)
            raise

    async def close(self) -> None:
        await self._client.close()

    def actual_usage(self) -> RequestUsage:
        return self._client.actual_usage()

    def total_usage(self) -> RequestUsage:
        return self._client.total_usage()

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self._client.count_tokens(messages, **options)

    def remaining_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self._client.remaining_tokens(messages, **options)

    def dump_component(self) -> ComponentModel:
        return self._client.dump_component()

    @property
    def capabilities(self) -> Any:
        return self._client.capabilities

    @property
    def model_info(self) -> ModelInfo:
        return self._client.model_info


def _start_model(
    client: ChatCompletionClient, messages: Sequence[LLMMessage], options: dict[str, Any]
) -> tuple[_Task | None, Call | None, Sequence[LLMMessage]]:
    task = _task.get()
    if task is None:
        log_once("autogen", "a watched AutoGen client was called outside a watched team or agent, and is not reported")
    # Pricing needs the model's name, which no public attribute holds. AutoGen's own clients keep it in `_create_args`.
    model = field(options.get("extra_create_args"), "model") or field(field(client, "_create_args"), "model")
    call = task.start_model(model, messages, options.get("tools") or ()) if task else None
    with catch_faults:
        if call:
            messages = advised(call.run, call.agent, messages, _append) or messages
    return task, call, messages


def _append(message: LLMMessage, text: str) -> LLMMessage | None:
    if isinstance(message, FunctionExecutionResultMessage) and message.content:
        *rest, last = message.content
        last = last.model_copy(update={"content": with_text(last.content, text)})
        return message.model_copy(update={"content": [*rest, last]})
    if isinstance(message, UserMessage):
        content = message.content
        return message.model_copy(
            update={"content": with_text(content, text) if isinstance(content, str) else [*content, text]}
        )
    return None
