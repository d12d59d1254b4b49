"""Watch the Claude Agent SDK: import `query` and `ClaudeSDKClient` from here in place of the SDK's own.

One `query()`, or one prompt to a client and its response, is one run. The agent works in another process, so
everything is read from its stream of messages, and a hook that it calls after each batch of tools
nudges or stops it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, cast

import anyio.lowlevel
import claude_agent_sdk as sdk

from mastwatch.hooks._recording import process
from mastwatch.hooks._recording.content import result_of, size, text_of
from mastwatch.hooks._recording.invocation import Invocation, end_model, is_paused, report_instructions
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import RunStopped, catch_faults, catches_faults
from mastwatch.hooks._safety.table import CappedTable
from mastwatch.providers.usage import token_counts
from mastwatch.values import field

__all__ = ["ClaudeSDKClient", "query"]

_MAIN = "claude"
# The SDK buffers up to 100 messages, and a waiting reader takes one in each turn of the event loop. So after this many
# turns, the reader has caught up.
_CATCH_UP_TURNS = 100
# After a stop, a query with streamed prompts would wait for the next prompt for ever. It is cancelled after this long.
_DRAIN_SECONDS = 3

_Prompt = str | AsyncIterable[dict[str, Any]]


class _Response(Invocation):
    """Reads the messages that answer a prompt."""

    def __init__(self, prompt: str | None, session_id: str | None, system_prompt: object) -> None:
        super().__init__(_MAIN, prompt, agent=_MAIN, conversation=session_id, resumes=session_id)
        self.session_id = session_id
        self.deferred = False
        # The SDK hides a preset system prompt, so only the text that the application appends to it is reported.
        self._system_prompt = system_prompt if isinstance(system_prompt, str) else field(system_prompt, "append")
        self.stop: RunStopped | None = None
        self.error: str | None = None
        self.results_read: CappedTable[str, None] = CappedTable()
        """The ids of the tool calls whose results have been read. `_after_tools` waits for them, and then removes them.
        """
        self._subagents: CappedTable[str | None, str] = CappedTable()
        self._latest_reply: CappedTable[str | None, str | None] = CappedTable()
        self._model: Call | None = None
        self._reply: dict[str, Any] | None = None

    @catches_faults
    def observe(self, message: sdk.Message) -> None:
        match message:
            case sdk.StreamEvent(parent_tool_use_id=None):
                self._observe_stream(message.event)
            case sdk.AssistantMessage():
                self._observe_reply(message)
            case sdk.UserMessage(content=list(blocks)):
                for block in blocks:
                    if isinstance(block, sdk.ToolResultBlock):
                        self.report_unexecuted(block.tool_use_id, result_of(block.content), error=block.is_error)
                        self.end_tool(block.tool_use_id, result_of(block.content), error=block.is_error)
                        if _may_stop():
                            self.results_read[block.tool_use_id] = None
            case sdk.SystemMessage(subtype="init"):
                self.session_id = message.data.get("session_id")
                self.run.identify(conversation=self.session_id)
                tools = [{"name": name} for name in message.data.get("tools", ())]
                report_instructions(self.run, _MAIN, self._system_prompt, tools)
            case sdk.SystemMessage(subtype="status", data={"status": "requesting"}):
                self._model_call()
            case sdk.SystemMessage(subtype="api_retry"):
                self._end_model(error=f"HTTP {message.data.get('error_status')}: {message.data.get('error')}")
            case sdk.SystemMessage(subtype="task_started", data={"subagent_type": name, "tool_use_id": call_id}):
                self._subagents[call_id] = name
                caller = self.calls.get(call_id)
                self.run.handoff(caller.agent if caller else _MAIN, name, reason=message.data.get("prompt"))
            case sdk.ResultMessage():
                self.error = (message.result or message.subtype) if message.is_error else None
                if message.deferred_tool_use and (call := self.calls.pop(message.deferred_tool_use.id)):
                    self.defer(call)
                self.deferred = message.deferred_tool_use is not None

    def _model_call(self) -> Call:
        if self._model is None:
            self._model = self.calls[_MAIN] = self.run.start_model(_MAIN)
        return self._model

    def _end_model(self, text: str = "", **outcome: Any) -> None:
        end_model(self._model_call(), text, **outcome)
        self._model = self._reply = None

    def _observe_stream(self, event: dict[str, Any]) -> None:
        """Read a streaming event. Only these events carry a reply's final token counts and stop reason."""
        match event, self._reply:
            case {"type": "message_start", "message": start}, _:
                self._latest_reply[None] = start.get("id")
                self._reply = {"model": start.get("model"), "usage": start.get("usage") or {}, "blocks": []}
            case {"type": "message_delta", "delta": delta}, dict(reply):
                final = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                self._end_model(
                    text_of(reply["blocks"]),
                    model=reply["model"],
                    output_size=size(reply["blocks"]),
                    stop_reason=delta.get("stop_reason"),
                    **token_counts({**reply["usage"], **final}),
                )

    def _observe_reply(self, message: sdk.AssistantMessage) -> None:
        """Read one block of a reply. The SDK sends each block as a separate message."""
        parent, text = message.parent_tool_use_id, text_of(message.content)
        agent = _MAIN if parent is None else self._subagents.get(parent) or "subagent"
        if message.message_id is None or message.message_id != self._latest_reply.get(parent):
            # A subagent's reply, or one that was not streamed.
            self._latest_reply[parent] = message.message_id
            outcome: dict[str, Any] = {
                "model": message.model,
                "stop_reason": message.stop_reason,
                "error": message.error and text,
            }
            outcome |= token_counts(message.usage or {})
            if parent is None:
                self._end_model(**outcome)
            else:
                self.run.model(agent, **outcome)
        if parent is None and self._reply is not None:
            self._reply["blocks"] += message.content
        elif text and not message.error:
            self.run.message(agent, text)
        for block in message.content:
            if isinstance(block, sdk.ToolUseBlock):
                self.start_tool(agent, block.name, block.input, block.id)


def _may_stop() -> bool:
    return bool(process.active and (process.active.guard or process.active.stops))


class _Session:
    def __init__(self, options: sdk.ClaudeAgentOptions) -> None:
        self.response: _Response | None = None
        self.latest: sdk.Message | None = None
        self._id = options.resume
        self._wants_partial = options.include_partial_messages
        hooks = dict(options.hooks or {})
        # The agent waits for each hook, which slows it. So ours is added only if the user has opted in to stopping.
        if _may_stop():
            event = cast(Any, "PostToolBatch")
            hooks[event] = [*hooks.get(event, ()), sdk.HookMatcher(hooks=[self._after_tools])]
        self.options = dataclasses.replace(options, include_partial_messages=True, hooks=hooks or None)

    def prompt(self, prompt: _Prompt) -> _Prompt:
        if not isinstance(prompt, str):
            return self._prompts(prompt)
        self._report_prompt(prompt)
        return prompt

    async def _prompts(self, prompts: AsyncIterable[dict[str, Any]]) -> AsyncIterator[dict[str, Any]]:
        async for prompt in prompts:
            with catch_faults:
                self._report_prompt(text_of(field(field(prompt, "message"), "content")))
            yield prompt

    @catches_faults
    def _report_prompt(self, text: str) -> None:
        if self.response is None:
            self.response = _Response(text or None, self._id, self.options.system_prompt)
        elif text:
            self.response.run.message("user", text, role="user")

    def check(self) -> None:
        """Raise `RunStopped` before a prompt is sent, if the run that it joined has already been stopped."""
        if self.response:
            try:
                self.response.run.check()
            except RunStopped as stop:
                self.end(stop)
                raise

    def report_and_filter(self, message: sdk.Message) -> bool:
        """Report a message, and say whether the application should get it."""
        with catch_faults:
            # A session that resumes a deferred call needs no prompt, and begins with that call's result.
            resumes = isinstance(message, sdk.UserMessage) and is_paused(self._id)
            if self.response is None and (resumes or isinstance(message, sdk.AssistantMessage | sdk.StreamEvent)):
                self.response = _Response(None, self._id, self.options.system_prompt)
        if self.response:
            self.response.observe(message)
            # The SDK reports a stopped agent as a success, so raise the stop in place of that result.
            if isinstance(message, sdk.ResultMessage) and (stop := self.response.stop):
                self.end(stop)
                raise stop
        return self._wants_partial or not isinstance(message, sdk.StreamEvent)

    def end(self, error: BaseException | None = None) -> None:
        response, self.response = self.response, None
        if response is None:
            return
        self._id = response.session_id
        if response.deferred and error is None:
            response.pause(self._id)
        else:
            response.end(error or response.error)

    async def _after_tools(self, hook_input: Any, tool_use_id: str | None, context: sdk.HookContext) -> Any:
        with catch_faults:
            if (response := self.response) is None:
                return {}
            # The batch's results are in the stream already. Let the reader, and so the guard, see them first.
            batch = [call["tool_use_id"] for call in hook_input["tool_calls"]]
            for _ in range(_CATCH_UP_TURNS):
                if all(call_id in response.results_read for call_id in batch):
                    break
                await anyio.lowlevel.checkpoint()
            for call_id in batch:
                response.results_read.pop(call_id)
            try:
                response.run.check()
            except RunStopped as stop:
                response.stop = stop
                return {"continue_": False, "stopReason": stop.reason}
            if advice := response.run.advice(hook_input.get("agent_type") or _MAIN):
                return {"hookSpecificOutput": {"hookEventName": "PostToolBatch", "additionalContext": advice}}
        return {}


async def query(
    *, prompt: _Prompt, options: sdk.ClaudeAgentOptions | None = None, transport: sdk.Transport | None = None
) -> AsyncIterator[sdk.Message]:
    """Like `claude_agent_sdk.query`, and reports the query as a run."""
    session = _Session(options or sdk.ClaudeAgentOptions())
    prompt = session.prompt(prompt)
    session.check()
    stream = cast(AsyncGenerator[Any, None], sdk.query(prompt=prompt, options=session.options, transport=transport))
    try:
        async with aclosing(stream):
            async for message in stream:
                if isinstance(message, sdk.ResultMessage) and session.response and session.response.stop:
                    await _drain(stream)
                if session.report_and_filter(message):
                    yield message
    except BaseException as error:
        session.end(error)
        raise
    session.end()


async def _drain(stream: AsyncIterator[sdk.Message]) -> None:
    """End the agent's process by reading its stream to the end or cancelling the read. Closing it is not enough."""
    with anyio.move_on_after(_DRAIN_SECONDS), suppress(Exception):
        async for _ in stream:
            pass


class ClaudeSDKClient(sdk.ClaudeSDKClient):
    """Like `claude_agent_sdk.ClaudeSDKClient`, and reports each prompt and its response as a run."""

    _mastwatch: _Session | None = None

    async def connect(self, prompt: _Prompt | None = None) -> None:
        if self._mastwatch is None:
            self._mastwatch = _Session(self.options)
            self.options = self._mastwatch.options
        await super().connect(None if prompt is None else self._mastwatch.prompt(prompt))

    async def query(self, prompt: _Prompt, session_id: str = "default") -> None:
        if self._mastwatch:
            prompt = self._mastwatch.prompt(prompt)
            self._mastwatch.check()
        await super().query(prompt, session_id)

    def receive_messages(self) -> AsyncIterator[sdk.Message]:
        return self._read(super().receive_messages())

    def receive_response(self) -> AsyncIterator[sdk.Message]:
        return self._read(super().receive_response())

    async def _read(self, messages: AsyncIterator[sdk.Message]) -> AsyncIterator[sdk.Message]:
        async for message in messages:
            # `receive_response` usually reads through `receive_messages`, so one message can pass here twice. It is
            # reported only the first time.
            if (session := self._mastwatch) and message is not session.latest:
                session.latest = message
                if not session.report_and_filter(message):
                    continue
                if isinstance(message, sdk.ResultMessage):
                    session.end()
            yield message

    async def disconnect(self) -> None:
        if self._mastwatch:
            self._mastwatch.end()
        await super().disconnect()
