"""Watch Google ADK: `App(..., plugins=[Hook()])`. One invocation is one run, named after its session."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai.types import Content, Part

from mastwatch.handoffs import is_handoff_name
from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._recording.content import size, text_of
from mastwatch.hooks._recording.invocation import Invocation, end_for_pause, end_tool, enter, report_instructions
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import catch_faults
from mastwatch.hooks._safety.table import CappedTable
from mastwatch.providers.usage import token_counts

__all__ = ["Hook"]

_numbers = itertools.count(1)


class _Turn(Invocation):
    def __init__(self, hook: Hook, context: InvocationContext) -> None:
        session = context.session
        self.hook = hook
        self.session = session.app_name, session.user_id, session.id
        self.awaited: set[str] = set()
        """The calls that the application must answer, such as a request for confirmation."""
        super().__init__(
            session.id,
            _text(context.user_content) or None,
            agent=getattr(context.agent, "name", None),
            conversation=session.id,
            user=session.user_id,
            resumes=self.session,
        )


_turns: CappedTable[str, _Turn] = CappedTable()
"""The open invocations by id. If the hook was added twice, only the first to see an invocation reports it."""


class Hook(BasePlugin):
    def __init__(self) -> None:
        # ADK refuses two plugins of one name.
        super().__init__(f"mastwatch_{next(_numbers)}")

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        with catch_faults:
            key = invocation_context.invocation_id
            if key not in _turns:
                invocation = _turns[key] = _Turn(self, invocation_context)
                # ADK does not tell plugins that an invocation was cancelled.
                weakref.finalize(invocation_context, _end, key, invocation, None).atexit = False

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if invocation := self._invocation(invocation_context):
            _end(invocation_context.invocation_id, invocation, None)

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, error: Exception) -> None:
        if invocation := self._invocation(invocation_context):
            _end(invocation_context.invocation_id, invocation, error)

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        with catch_faults:
            invocation = self._invocation(invocation_context)
            if invocation is None or event.partial or event.author == "user":
                return
            invocation.awaited.update(event.long_running_tool_ids or ())
            # The model call is still open if another callback supplied the reply and the model was never called.
            if event.content and (call := invocation.calls.pop((event.author, event.branch))):
                call.abandon()
            if text := _text(event.content):
                invocation.run.message(event.author, text)
            by_tool = any(is_handoff_name(response.name) for response in event.get_function_responses())
            if event.actions.transfer_to_agent and not by_tool:
                invocation.run.handoff(event.author, event.actions.transfer_to_agent)

    async def before_model_callback(self, *, callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        with catch_faults:
            if invocation := self._invocation(callback_context):
                invocation.run.check()
                if unanswered := self._model_call(callback_context):
                    unanswered.abandon()
                run, agent, config = invocation.run, callback_context.agent_name, llm_request.config
                report_instructions(run, agent, config.system_instruction, llm_request.tools_dict.values())
                input_size = size(llm_request.contents) + size(config.system_instruction)
                llm_request.contents = advised(run, agent, llm_request.contents, _append) or llm_request.contents
                call = run.start_model(agent, llm_request.model, input_size=input_size)
                invocation.calls[_model_key(callback_context)] = enter(call)

    async def after_model_callback(self, *, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        with catch_faults:
            if not llm_response.partial and (call := self._model_call(callback_context)):
                reason = llm_response.finish_reason
                call.end_model(
                    model=llm_response.model_version,
                    output_size=size(llm_response.content),
                    stop_reason=reason and reason.value.lower(),
                    error=llm_response.error_message or llm_response.error_code,
                    **token_counts(llm_response.usage_metadata),
                )

    async def on_model_error_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest, error: Exception
    ) -> None:
        with catch_faults:
            if call := self._model_call(callback_context):
                call.interrupt(error)

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> None:
        with catch_faults:
            if invocation := self._invocation(tool_context):
                enter(invocation.start_tool(tool_context.agent_name, tool.name, tool_args, _tool_key(tool_context)))

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, result: object
    ) -> None:
        with catch_faults:
            call = self._tool_call(tool_context)
            if call and is_handoff_name(tool.name) and tool_context.actions.transfer_to_agent:
                call.end_handoff(tool_context.actions.transfer_to_agent)
            elif call and tool_context.actions.requested_tool_confirmations:
                end_for_pause(call)
            elif call:
                end_tool(call, result, error=_reports_failure(result))

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, error: Exception
    ) -> None:
        with catch_faults:
            if call := self._tool_call(tool_context):
                call.interrupt(error)

    def _invocation(self, context: InvocationContext | CallbackContext) -> _Turn | None:
        turn = _turns.get(context.invocation_id)
        return turn if turn and turn.hook is self else None

    def _model_call(self, context: CallbackContext) -> Call | None:
        invocation = self._invocation(context)
        return invocation.calls.pop(_model_key(context)) if invocation else None

    def _tool_call(self, context: ToolContext) -> Call | None:
        invocation = self._invocation(context)
        return invocation.calls.pop(_tool_key(context)) if invocation else None


def _end(key: str, turn: _Turn, error: Exception | None) -> None:
    # A resumed invocation reuses the id of the paused one, so check that the entry is still this one.
    if _turns.get(key) is not turn:
        return
    _turns.pop(key)
    if turn.awaited and error is None:
        turn.pause(turn.session)
    else:
        turn.end(error)


def _append(content: Content, text: str) -> Content | None:
    if content.role != "user":
        return None
    *rest, last = content.parts or [Part(text="")]
    if (response := last.function_response) is None:
        return content.model_copy(update={"parts": [*rest, last, Part(text=text)]})
    response = response.model_copy(update={"response": {"output": response.response, "note": text}})
    return content.model_copy(update={"parts": [*rest, last.model_copy(update={"function_response": response})]})


def _model_key(context: CallbackContext) -> tuple[str, str | None]:
    return context.agent_name, context.branch


def _tool_key(context: ToolContext) -> str:
    return context.function_call_id or f"{id(context):x}"


def _text(content: Content | None) -> str:
    return text_of([part for part in (content and content.parts) or () if not part.thought])


def _reports_failure(result: object) -> bool:
    """Whether a result is an error. An exception would end an ADK run, so by convention tools return their errors."""
    return isinstance(result, dict) and bool(
        result.get("error") or result.get("isError") or result.get("status") == "error"
    )
