"""Watch the OpenAI Agents SDK. `mastwatch.watch()` attaches a tracing processor by itself.

One trace is one run, named after its `group_id` or else its workflow. A processor can only watch, so `Runner` is
also wrapped to add run hooks that nudge and stop. With tracing disabled, pass `Runner.run(..., hooks=Hook())`.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import wrapt
from agents import Agent, ModelResponse, RunConfig, RunContextWrapper, RunHooks, Runner, Tool
from agents.lifecycle import RunHooksBase
from agents.tool import default_tool_error_function
from agents.tracing import add_trace_processor, get_current_span, remove_trace_processor

from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._frameworks.openai_traces import Processor, Workflow, reply_text, workflows
from mastwatch.hooks._recording.content import size
from mastwatch.hooks._recording.current_run import current
from mastwatch.hooks._recording.invocation import end_model, end_tool, report_instructions
from mastwatch.hooks._recording.recorder import Recorder
from mastwatch.hooks._safety.faults import RunStopped, catch_faults
from mastwatch.providers.advice import append_to_item
from mastwatch.providers.history import plain
from mastwatch.providers.messages import read_message
from mastwatch.providers.usage import token_counts
from mastwatch.values import field

__all__ = ["Hook", "attach"]


class Hook(RunHooks[Any]):
    """To add hooks of your own, subclass this and call `super()` in each."""

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        with catch_faults:
            workflow, key = _find(context) or _start_untraced(context, agent), _model_key(context)
            workflow.report_task(input_items)
            try:
                _steer(workflow.run, agent, system_prompt, input_items)
            except RunStopped as stop:
                if not workflow.trace_id:
                    _end_untraced(id(context.usage), workflow, stop)
                raise
            # Reporting the call here also covers a custom model, which opens no span.
            model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
            input_size = size(input_items) + size(system_prompt)
            workflow.calls[key] = workflow.run.start_model(agent.name, model, input_size=input_size)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        with catch_faults:
            if (workflow := _find(context)) and (call := workflow.calls.pop(_model_key(context))):
                end_model(
                    call, reply_text(response.output), output_size=size(response.output), **token_counts(response.usage)
                )
                if not workflow.trace_id:
                    for item in response.output:
                        for request in read_message(plain(item)).calls:
                            workflow.note_request(agent.name, request.tool, request.args, request.call_id or "")

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        with catch_faults:
            if workflow := workflows.get(id(context.usage)):
                args = field(context, "tool_arguments") or _built_in_arguments(workflow, tool)
                workflow.start_tool(agent.name, tool.name, args, _tool_key(context, tool))

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        with catch_faults:
            if (workflow := workflows.get(id(context.usage))) and (
                call := workflow.calls.pop(_tool_key(context, tool))
            ):
                # Hooks are not told that a tool failed, but the SDK uses the same text for every failure.
                failed = isinstance(result, str) and result == default_tool_error_function(context, Exception())
                end_tool(call, result, error=failed)

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        with catch_faults:
            if workflow := workflows.get(id(context.usage)):
                workflow.run.handoff(from_agent.name, to_agent.name)

    async def on_agent_end(self, context: RunContextWrapper[Any], agent: Agent[Any], output: Any) -> None:
        with catch_faults:
            # If a call is still open, the agent that ended was being used as a tool, and the run goes on.
            if (workflow := workflows.get(id(context.usage))) and not workflow.calls:
                _end_untraced(id(context.usage), workflow, None)


class _SteeringHooks(RunHooks[Any]):
    """The run hooks that are added to every run, to nudge and stop it.

    They report no steps. That is left to the trace, so that a setting to leave text out of traces is respected.
    """

    def __init__(self, conversation: object, config: object, theirs: RunHooksBase[Any, Any] | None) -> None:
        self._conversation = conversation
        self._may_report_text = field(config, "trace_include_sensitive_data")
        if self._may_report_text is None:
            self._may_report_text = RunConfig().trace_include_sensitive_data
        self._has_hook = isinstance(theirs, Hook)
        for name in (name for name in dir(RunHooksBase) if theirs and name.startswith("on_")):
            setattr(self, name, functools.partial(_call_both, getattr(theirs, name), getattr(self, name)))

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        with catch_faults:
            if workflow := _find(context):
                workflow.is_steered, workflow.awaits_approval = True, False
            if run := workflow.run if workflow else current():
                run.identify(conversation=self._conversation)
                if not self._has_hook:
                    shown = system_prompt if workflow and self._may_report_text else None
                    _steer(run, agent, shown, input_items)

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        with catch_faults:
            if (span := get_current_span()) and (workflow := workflows.get(span.trace_id)):
                workflow.executing.add(span.span_id)


async def _call_both(first: Any, second: Any, *args: Any, **kwargs: Any) -> None:
    await first(*args, **kwargs)
    await second(*args, **kwargs)


def _steer(run: Recorder, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]) -> None:
    run.can_stop = True
    run.check()
    report_instructions(run, agent.name, system_prompt, agent.tools)
    # The SDK builds this list for each call and passes it to the model, so changing it leaves the history alone.
    input_items[:] = advised(run, agent.name, input_items, append_to_item) or input_items


def _add_steering(run: Any, _: object, args: Any, options: dict[str, Any]) -> Any:
    with catch_faults:
        theirs = options.get("hooks")
        # Any other value is invalid, and is passed on unchanged so that the SDK raises its own error.
        if theirs is None or isinstance(theirs, RunHooksBase):
            conversation = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
            options = {**options, "hooks": _SteeringHooks(conversation, options.get("run_config"), theirs)}
    return run(*args, **options)


@functools.cache
def _wrap_runner() -> None:
    for name in ("run", "run_sync", "run_streamed"):
        wrapt.wrap_function_wrapper(Runner, name, _add_steering)


def _find(context: RunContextWrapper[Any]) -> Workflow | None:
    span = get_current_span()
    return (workflows.get(span.trace_id) if span else None) or workflows.get(id(context.usage))


def _start_untraced(context: RunContextWrapper[Any], agent: Agent[Any]) -> Workflow:
    key = id(context.usage)
    workflow = workflows[key] = Workflow(agent.name, None)
    # No hook is called when a run raises, so the run is ended when the SDK lets go of its usage counter.
    weakref.finalize(context.usage, _end_untraced, key, workflow, None).atexit = False
    return workflow


def _end_untraced(key: int, workflow: Workflow, error: BaseException | None) -> None:
    if workflows.get(key) is workflow:
        workflows.pop(key)
    workflow.end(error)


def _model_key(context: RunContextWrapper[Any]) -> str | int:
    span = get_current_span()
    return span.span_id if span and span.trace_id in workflows else id(context)


def _built_in_arguments(workflow: Workflow, tool: Tool) -> str | None:
    """Hooks are not told the arguments of a built-in tool, such as the shell. Its calls run in the reply's order."""
    names = tool.name, field(tool, "type")
    call_id = next((call_id for call_id, request in workflow.requested.items() if request.tool in names), None)
    return None if call_id is None else workflow.requested.pop(call_id).args


def _tool_key(context: RunContextWrapper[Any], tool: Tool) -> str:
    return field(context, "tool_call_id") or tool.name


_processor = Processor()


def attach() -> None:
    """`watch()` calls this. Call it again after `set_trace_processors`, which removes the processor."""
    remove_trace_processor(_processor)
    add_trace_processor(_processor)
    _wrap_runner()
