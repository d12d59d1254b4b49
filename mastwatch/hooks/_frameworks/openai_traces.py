"""Report the OpenAI Agents SDK's traces as runs."""

from __future__ import annotations

from typing import Any

from agents.tracing import (
    AgentSpanData,
    FunctionSpanData,
    GenerationSpanData,
    HandoffSpanData,
    ResponseSpanData,
    Span,
    Trace,
    TracingProcessor,
    get_current_trace,
)

from mastwatch.events import canonical_args
from mastwatch.hooks._recording.content import size, text_of
from mastwatch.hooks._recording.invocation import (
    Invocation,
    end_for_pause,
    end_model,
    enter,
    report_delegation,
    running_tool,
)
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import catches_faults
from mastwatch.hooks._safety.table import CappedTable
from mastwatch.providers.replies import reply_outcome
from mastwatch.providers.usage import token_counts
from mastwatch.values import field


class Workflow(Invocation):
    """One trace of the SDK, or one `Runner.run` if tracing is disabled."""

    def __init__(self, name: str, trace: Trace | None) -> None:
        group = getattr(trace, "group_id", None)
        self.trace_id = trace.trace_id if trace else None
        super().__init__(group or name, lazy=True, can_stop=not trace, conversation=group, resumes=self.trace_id)
        self.is_steered = self.is_resumed
        """Whether the SDK calls our run hooks in this workflow. Without them it cannot be nudged."""
        self.executing: set[str] = set()
        """The open function spans whose tool has started. A span whose tool needs approval ends before the tool starts.
        """
        self.awaits_approval = False
        self.agents: CappedTable[str | None, str] = CappedTable()
        """The name of the active agent, by the id of each open span."""
        self.handed_to: str | None = None
        self.resumed_in: str | None = None
        self.awaits_task = not trace
        self.error: str | None = None

    def finish(self) -> None:
        if self.awaits_approval and not self.error:
            self.suspend(self.trace_id)
        else:
            self.end(self.error)

    def report_task(self, items: object) -> None:
        """Report the run's task, which the SDK shows only as the last item of the first model call's input."""
        if not self.awaits_task or running_tool():
            return
        self.awaits_task = False
        last = items[-1] if isinstance(items, list) and items else {"role": "user", "content": items}
        text = text_of(field(last, "content")) if field(last, "role") == "user" else ""
        if text and text != self.run.last_text:
            self.run.message("user", text, role="user")


workflows: CappedTable[str | int, Workflow] = CappedTable()
"""By trace id. With tracing off, by the `id` of the usage counter, which all the contexts of a run share."""


class Processor(TracingProcessor):
    @catches_faults
    def on_trace_start(self, trace: Trace) -> None:
        _start_traced(trace)

    @catches_faults
    def on_trace_end(self, trace: Trace) -> None:
        if workflow := workflows.pop(trace.trace_id):
            workflow.finish()

    @catches_faults
    def on_span_start(self, span: Span[Any]) -> None:
        workflow, data = workflows.get(span.trace_id), span.span_data
        if workflow is None:
            trace = get_current_trace()
            if trace is None or span.parent_id is not None:
                return
            # A run that resumes after an approval reuses its old trace, and `on_trace_start` is not called again.
            workflow = _start_traced(trace)
            workflow.resumed_in = span.span_id
        agent = data.name if isinstance(data, AgentSpanData) else workflow.agents.get(span.parent_id) or ""
        workflow.agents[span.span_id] = agent
        if isinstance(data, AgentSpanData):
            if agent != workflow.handed_to:
                workflow.awaits_task = workflow.awaits_task or not running_tool()
                report_delegation(agent, None)
            workflow.handed_to = None
        elif isinstance(data, FunctionSpanData):
            workflow.calls[span.span_id] = enter(workflow.run.start_tool(agent, data.name))
        elif isinstance(data, GenerationSpanData | ResponseSpanData) and span.parent_id not in workflow.calls:
            # A run that bypassed `Runner` has no run hooks, so it can be stopped only here. The SDK swallows an
            # `Exception` from a processor, so the stop is forced at once.
            if not workflow.is_steered and workflow.run.in_block:
                workflow.run.enforce(0)
            workflow.calls[span.span_id] = workflow.run.start_model(agent, getattr(data, "model", None))

    @catches_faults
    def on_span_end(self, span: Span[Any]) -> None:
        workflow, data, error = workflows.get(span.trace_id), span.span_data, _error(span)
        if workflow is None:
            return
        workflow.agents.pop(span.span_id)
        call = workflow.calls.pop(span.span_id)
        if isinstance(data, FunctionSpanData) and call:
            _end_function_span(workflow, call, span, error)
        elif isinstance(data, GenerationSpanData | ResponseSpanData):
            if call:
                _end_model_span(workflow, call, data, error)
            elif hooked := workflow.calls.get(span.parent_id):
                # `Hook` reports this call, but is not told of a failure, nor of a model that the agent does not name.
                hooked.model = field(data, "model") or field(field(data, "response"), "model") or hooked.model
                if error:
                    workflow.calls.pop(span.parent_id)
                    hooked.end_model(error=error, **token_counts(data.usage))
        elif isinstance(data, HandoffSpanData) and data.to_agent:
            workflow.handed_to = data.to_agent
            workflow.run.handoff(data.from_agent, data.to_agent)
        elif call:
            # `Hook` began a model call in this span, and the call raised.
            call.end_model(error=error)
        if isinstance(data, AgentSpanData) and not running_tool():
            workflow.error = error
        if span.parent_id is None and workflow.awaits_approval and not workflow.run.open_calls:
            workflow.run.pause(workflow.run.last_agent)
        if span.span_id == workflow.resumed_in:
            workflows.pop(span.trace_id)
            workflow.finish()

    def shutdown(self) -> None:
        pass

    def force_flush(self) -> None:
        pass


def _start_traced(trace: Trace) -> Workflow:
    workflow = workflows[trace.trace_id] = Workflow(trace.name, trace)
    return workflow


def _error(span: Span[Any]) -> str | None:
    detail = field(field(span.error, "data"), "error")
    return f"{span.error['message']}: {detail or ''}".removesuffix(": ") if span.error else None


def _end_function_span(workflow: Workflow, call: Call, span: Span[FunctionSpanData], error: str | None) -> None:
    data = span.span_data
    call.args = canonical_args(data.input)
    is_empty = data.output is None and not error
    if is_empty and workflow.is_steered and span.span_id not in workflow.executing:
        workflow.awaits_approval = True
    workflow.executing.discard(span.span_id)
    if is_empty and workflow.awaits_approval:
        end_for_pause(call)
    else:
        # The input is missing only where the trace leaves out all content.
        call.end_tool("null" if is_empty and data.input else data.output, error=error)


def _end_model_span(
    workflow: Workflow, call: Call, data: GenerationSpanData | ResponseSpanData, error: str | None
) -> None:
    response: object = data.response if isinstance(data, ResponseSpanData) else next(iter(data.output or ()), None)
    # `response` is either a Responses API object with a list of outputs, or the one message of a chat completion.
    output = field(response, "output") or [response]
    workflow.report_task(data.input)
    if data.input is not None and not field(response, "previous_response_id") and not field(response, "conversation"):
        call.input_size = size(data.input) + size(field(response, "instructions"))
    outcome = {**reply_outcome(response), **token_counts(data.usage), "output_size": size(output) if response else None}
    end_model(call, reply_text(output), error=error, **outcome)


def reply_text(output: list[Any]) -> str:
    return text_of([text_of(field(item, "content")) for item in output if field(item, "role") == "assistant"])
