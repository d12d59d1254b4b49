"""Watch LlamaIndex's agents. `mastwatch.watch()` attaches this by itself. One outermost workflow's run is one run.

A span handler sees a workflow begin and end. LlamaIndex swallows whatever a handler raises, so the two steps in
which an agent calls its model and its tools are wrapped.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from inspect import BoundArguments
from typing import Any

import wrapt
from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.llms import TextBlock
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.span_handlers import NullSpanHandler
from workflows.runtime.types.results import WaitingForEvent

from mastwatch.hooks._recording.content import size, text_of
from mastwatch.hooks._recording.current_run import finders
from mastwatch.hooks._recording.invocation import Invocation, end_for_pause, end_model, enter, report_instructions
from mastwatch.hooks._recording.recorder import Call, Recorder
from mastwatch.hooks._safety.faults import catch_faults, catches_faults
from mastwatch.providers.replies import reply_outcome
from mastwatch.values import field

__all__: list[str] = []

_StepFunction = Callable[..., Awaitable[Any]]


class _Workflow(Invocation):
    def __init__(self, span_id: str, workflow: Any, start: Any) -> None:
        is_agent = isinstance(workflow, BaseWorkflowAgent | AgentWorkflow)
        self.span_id = span_id
        self.agent: str = getattr(workflow, "root_agent", None) or getattr(workflow, "name", "") if is_agent else ""
        task = start.get("user_msg") if is_agent and start is not None else None
        # The run is started lazily, because a workflow with no agent in it should not be reported.
        name = self.agent or type(workflow).__name__
        super().__init__(name, field(task, "content") or task, agent=self.agent, lazy=True)


_workflow: ContextVar[_Workflow | None] = ContextVar("mastwatch_llama_index_workflow", default=None)
"""Set in the task that runs a workflow, and so inherited by those of its steps."""


class _Spans(NullSpanHandler):  # type: ignore[misc]
    @catches_faults
    def span_enter(self, id_: str, bound_args: BoundArguments, instance: Any = None, **_: Any) -> None:
        if "init_state" in bound_args.arguments:
            _workflow.set(_Workflow(id_, instance, bound_args.arguments.get("start_event")))

    @catches_faults
    def span_exit(self, id_: str, err: BaseException | None = None, **_: Any) -> None:
        if (workflow := _workflow.get()) and workflow.span_id == id_:
            workflow.end(err)
            _workflow.set(None)

    span_drop = span_exit


async def _run_agent_step(step: _StepFunction, owner: Any, args: Any, kwargs: Any) -> Any:
    call = None
    with catch_faults:
        if workflow := _workflow.get():
            call = await _start_model(workflow, owner, *args, **kwargs)
    if call is None:
        return await step(*args, **kwargs)
    with call:
        output = await step(*args, **kwargs)
    with catch_faults:
        end_model(call, output.response.content, output_size=size(output.response), **reply_outcome(output.raw))
    return output


async def _start_model(workflow: _Workflow, owner: Any, ctx: Any, ev: Any) -> Call:
    run, name = workflow.run, ev.current_agent_name
    agent = owner.agents[name] if isinstance(owner, AgentWorkflow) else owner
    workflow.agent = name
    run.identify(conversation=getattr(await ctx.store.get("memory", default=None), "session_id", None))
    run.check()
    report_instructions(run, name, agent.system_prompt, [tool.metadata for tool in agent.tools or ()])
    # An agent with no scratchpad, such as a ReAct agent, builds its input later, so the input's size is not known.
    scratchpad = await ctx.store.get(agent.scratchpad_key, default=[]) if hasattr(agent, "scratchpad_key") else None
    input_size = None if scratchpad is None else size([*ev.input, *scratchpad])
    return enter(run.start_model(name, getattr(agent.llm, "model", None), input_size=input_size))


async def _call_tool(step: _StepFunction, owner: Any, args: Any, kwargs: Any) -> Any:
    call = None
    with catch_faults:
        if workflow := _workflow.get():
            request = kwargs.get("ev") or args[-1]
            call = enter(
                workflow.run.start_tool(workflow.agent, request.tool_name, request.tool_kwargs, call_id=request.tool_id)
            )
    if call is None:
        return await step(*args, **kwargs)
    try:
        result = await step(*args, **kwargs)
    except WaitingForEvent:
        # The step is run again from its start once the event has come.
        end_for_pause(call)
        call.run.pause(call.agent)
        raise
    except BaseException as error:
        call.interrupt(error)
        raise
    _end_tool(call, result, getattr(owner, "agents", ()))
    return result


@catches_faults
def _end_tool(call: Call, result: Any, team: Any) -> None:
    output = result.tool_output
    if result.tool_name == "handoff" and (to := result.tool_kwargs.get("to_agent")) in team:
        call.end_handoff(to, reason=result.tool_kwargs.get("reason"))
    else:
        call.end_tool(text_of(output.blocks) or output.blocks or "", error=output.is_error)
    # A result that is returned directly goes to the user, and not to a model.
    if not result.return_direct and (advice := call.run.advice(call.agent)):
        result.tool_output = output.model_copy(update={"blocks": [*output.blocks, TextBlock(text=advice)]})


def _find_run() -> Recorder | None:
    workflow = _workflow.get()
    return workflow.run if workflow else None


def attach() -> None:
    finders.append(_find_run)
    get_dispatcher().add_span_handler(_Spans())
    for owner in (BaseWorkflowAgent, AgentWorkflow):
        wrapt.wrap_function_wrapper(owner, "run_agent_step", _run_agent_step)
        wrapt.wrap_function_wrapper(owner, "call_tool", _call_tool)
