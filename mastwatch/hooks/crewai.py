"""Watch CrewAI. `mastwatch.watch()` attaches this by itself. One outermost `kickoff()` is one run.

CrewAI's event bus calls its handlers later and on other threads, in any order. The guard needs each step
before the next model call, so the same events are taken from a sink, which is called as they happen.
"""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from crewai.events import crewai_event_bus
from crewai.events.stream_context import add_stream_sink, reset_stream_sinks
from crewai.events.types.flow_events import FlowPausedEvent
from crewai.execution import get_execution_uuid
from crewai.hooks import HookAborted, InterceptionPoint, register_hook
from crewai.types.usage_metrics import UsageMetrics

from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._recording.content import size, system_prompt, text_of
from mastwatch.hooks._recording.current_run import current, finders
from mastwatch.hooks._recording.invocation import (
    Invocation,
    end_model,
    enter,
    is_paused,
    report_delegation,
    report_instructions,
    running_tool,
)
from mastwatch.hooks._recording.recorder import Recorder
from mastwatch.hooks._safety.faults import RunStopped, catch_faults, catches_faults
from mastwatch.hooks._safety.values import snapshot
from mastwatch.providers.advice import append_to_message
from mastwatch.providers.usage import Usage, token_counts

__all__: list[str] = []


class _Stopped(RunStopped, HookAborted):  # type: ignore[misc]
    """A stop that CrewAI lets through. It swallows other exceptions from a hook, or retries the agent after them."""

    source: object = "mastwatch"


class _Execution(Invocation):
    def __init__(self, owner: Any) -> None:
        name = getattr(owner, "name", None) or getattr(getattr(owner, "agent", None), "role", None)
        self.uuid = get_execution_uuid()
        # An agent's own executor is a flow too, and its id means nothing to the application.
        self.flow_id = None if hasattr(owner, "agent") else getattr(owner, "flow_id", None)
        super().__init__(name or type(owner).__name__, conversation=self.flow_id, resumes=self.uuid)
        self.owner = owner
        self.ended = False
        self._last_agent: str | None = None
        self._failed: tuple[str, str] | None = None
        """The agent and tool of the call that failed last, unless a model has been called since."""
        self._retry: str | None = None
        self._sink = add_stream_sink(self.observe)

    def close(self, error: BaseException | None) -> None:
        self.ended = True
        if self.is_resumed and not self.flow_id:
            # A flow reports no start when it resumes, so this execution is one crew within the resumed flow. The run
            # stays open for the rest of that flow.
            self.suspend(self.uuid)
        else:
            self.end(error)
        with suppress(ValueError, RuntimeError):
            reset_stream_sinks(self._sink)

    @catches_faults
    def observe(self, source: object, event: Any) -> None:
        if self.ended:
            return
        agent = (event.agent_role or "").strip() or "crew"
        match event.type:
            case "agent_execution_started":
                self._start_agent(event.agent.role.strip(), event.task_prompt)
            case "llm_call_started":
                self._failed = None
                report_instructions(self.run, agent, system_prompt(event.messages), event.tools or ())
                call = self.run.start_model(agent, event.model, input_size=size(event.messages))
                self.calls[event.call_id] = enter(call)
                if self._last_agent is None and event.agent_role and event.messages:
                    # An agent that is started without a crew has no task, and its start event came before this run
                    # began. So its first prompt is reported as the task.
                    prompt = event.messages if isinstance(event.messages, str) else event.messages[-1].get("content")
                    self._start_agent(agent, text_of(prompt))
            case "llm_call_completed":
                self._end_model(event)
            case "human_feedback_requested":
                self.run.pause(self.run.last_agent, event.message)
            case "llm_call_failed":
                if failed := self.calls.pop(event.call_id):
                    failed.end_model(error=event.error or True)
            # CrewAI tries a failing tool up to three times for one request. That is not the agent repeating itself.
            case "tool_usage_started" if event.run_attempts > 1 and self._failed == (agent, event.tool_name):
                self._retry = event.event_id
            case "tool_usage_finished" if self._retry and event.started_event_id == self._retry:
                error = event.failure is not None
                self.run.tool(agent, event.tool_name, args=event.tool_args, result=event.output, error=error)
            case "tool_usage_started":
                enter(self.start_tool(agent, event.tool_name, event.tool_args, event.event_id))
            case "tool_usage_finished":
                self.end_tool(event.started_event_id, event.output, error=event.failure is not None)
            case "tool_usage_error":
                if failed := self.calls.get(event.started_event_id):
                    self._failed = (failed.agent, failed.tool or "")
                self.end_tool(event.started_event_id, event.error, error=True)

    def _start_agent(self, agent: str, prompt: str) -> None:
        if running_tool():
            report_delegation(agent, prompt)
            return
        # Only the first task counts as user input. User input excuses a repeat, and a flow that loops sets the same
        # task again and again.
        if self._last_agent is None and not self.run.last_text:
            self.run.message("user", prompt, to=agent, role="user")
        elif self._last_agent in (None, agent):
            self.run.message("crew", prompt, to=agent, role="system")
        else:
            self.run.handoff(self._last_agent, agent, reason=prompt)
        self._last_agent = agent

    def _end_model(self, event: Any) -> None:
        if call := self.calls.pop(event.call_id):
            reply = event.response
            # A list holds tool calls. Anything else is the answer, as text or structured.
            end_model(
                call,
                text_of(reply) if isinstance(reply, list) else snapshot(reply),
                output_size=size(reply),
                stop_reason=event.finish_reason,
                **_tokens(event.usage or {}),
            )


def _tokens(given: dict[str, Any]) -> dict[str, Any]:
    """Return the token counts. CrewAI can read every provider's format except Bedrock's, which is read here."""
    if "inputTokens" in given or (usage := UsageMetrics.from_provider_dict(given)) is None:
        return token_counts(given)
    cached = usage.cached_prompt_tokens, usage.cache_creation_tokens
    return Usage(usage.prompt_tokens, usage.completion_tokens, *cached, usage.reasoning_tokens).counts()


_execution: ContextVar[_Execution | None] = ContextVar("mastwatch_crewai_execution", default=None)


def _current_execution() -> _Execution | None:
    execution = _execution.get()
    return execution if execution and not execution.ended and execution.uuid == get_execution_uuid() else None


def _find_run() -> Recorder | None:
    execution = _current_execution()
    return execution.run if execution else None


@catches_faults
def _on_start(context: Any) -> None:
    if _current_execution():
        return
    # CrewAI reports no end after a cancellation or Ctrl-C.
    if (unfinished := _execution.get()) and not unfinished.ended:
        unfinished.close(None)
    _execution.set(_Execution(context.crew or context.flow))


@catches_faults
def _on_end(context: Any) -> None:
    execution = _current_execution()
    if execution and execution.owner is (context.crew or context.flow):
        execution.close(context.error)
        _execution.set(None)
    elif execution is None and is_paused(get_execution_uuid()):
        _Execution(context.flow).close(context.error)


@catches_faults
def _on_pause(flow: object, event: FlowPausedEvent) -> None:
    """The bus calls this on another thread, in the flow's context, and the flow waits for it."""
    execution = _current_execution() or _Execution(flow)
    execution.ended = True
    execution.pause(execution.uuid, reason=event.message)


def _before_model_call(context: Any) -> None:
    try:
        with catch_faults:
            if run := current():
                run.check()
                agent = getattr(context.agent, "role", "").strip() or "crew"
                # CrewAI notices only a change in place. The advice then stays in the agent's history.
                if messages := advised(run, agent, context.messages, append_to_message):
                    context.messages[:] = messages
    except RunStopped as stop:
        raise _Stopped(stop.reason, stop.finding) from None


def attach() -> None:
    finders.append(_find_run)
    register_hook(InterceptionPoint.EXECUTION_START, _on_start)
    register_hook(InterceptionPoint.EXECUTION_END, _on_end)
    register_hook(InterceptionPoint.PRE_MODEL_CALL, _before_model_call)
    crewai_event_bus.on(FlowPausedEvent)(_on_pause)
