"""Watch smolagents: `watched(agent)`, which covers the agents that it manages. One outermost `run()` is one run.

Step callbacks come only after a step, and without its call if that failed, so the agent's methods are wrapped.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

import wrapt
from smolagents import AgentMaxStepsError, ChatMessage, FinalAnswerStep, MultiStepAgent, agglomerate_stream_deltas

from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._recording.content import size, system_prompt, text_of
from mastwatch.hooks._recording.current_run import activate
from mastwatch.hooks._recording.invocation import Invocation, end_model, end_tool, enter, report_instructions
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import catch_faults, catches_faults, stop_in
from mastwatch.providers.advice import with_text
from mastwatch.providers.replies import reply_outcome
from mastwatch.values import field

__all__ = ["watched"]

A = TypeVar("A", bound=MultiStepAgent)


def watched(agent: A) -> A:
    """Hook a `CodeAgent` or `ToolCallingAgent`, and return it."""
    if not isinstance(agent, MultiStepAgent):
        raise TypeError(f"watched() takes a smolagents agent, not {type(agent).__name__}")
    _watch(agent)
    return agent


def _watch(agent: Any) -> _Watcher:
    if not hasattr(agent, "_mastwatch"):
        agent._mastwatch = _Watcher(agent)
    return cast(_Watcher, agent._mastwatch)


class _Watcher:
    """Wraps one agent. An agent stores its own history, so it has only one invocation at a time."""

    def __init__(self, agent: Any) -> None:
        self._agent, self._name = agent, agent.name or "agent"
        self._invocation: Invocation | None = None
        self._manager: _Watcher | None = None
        self._code_call: Call | None = None
        agent.run = functools.partial(self._run, agent.run)
        # The model may have been taken from another watched agent.
        agent.model = _Model(agent.model.__wrapped__ if isinstance(agent.model, _Model) else agent.model, self)
        if hasattr(agent, "python_executor"):
            agent.python_executor = _Executor(agent.python_executor, self)
        else:
            agent.execute_tool_call = functools.partial(self._execute_tool, agent.execute_tool_call)
        for managed in agent.managed_agents.values():
            _watch(managed)._manager = self

    def _run(self, run: Callable[..., Any], task: str, stream: bool = False, *args: Any, **kwargs: Any) -> Any:
        if stream:
            return self._stream(task, run(task, stream, *args, **kwargs))
        with self._invoked(task) as invocation, activate(invocation.run):
            result = run(task, stream, *args, **kwargs)
            self._report_answer(invocation, field(result, "output") if hasattr(result, "timing") else result)
            return result

    def _stream(self, task: str, steps: Generator[Any, None, None]) -> Iterator[Any]:
        with self._invoked(task) as invocation:
            while True:
                # The caller's code between two steps is no part of the run.
                with activate(invocation.run):
                    step = next(steps, None)
                if step is None:
                    return
                if isinstance(step, FinalAnswerStep):
                    self._report_answer(invocation, step.output)
                yield step

    @contextmanager
    def _invoked(self, task: str) -> Iterator[Invocation]:
        # A manager's code runs on a thread that does not inherit its context, so the manager's call is entered here.
        if self._manager and self._manager._code_call:
            enter(self._manager._code_call)
        invocation = self._invocation = Invocation(self._name, task, agent=self._name)
        try:
            yield invocation
        except BaseException as error:
            stop = stop_in(error)
            invocation.end(stop or error)
            if stop:
                raise stop from None
            raise
        finally:
            self._invocation = None
        invocation.end(self._ran_out_of_steps())

    @catches_faults
    def _ran_out_of_steps(self) -> AgentMaxStepsError | None:
        """Return the error of an agent that used all its steps. Such an agent returns an answer and raises nothing."""
        error = field(next(reversed(self._agent.memory.steps), None), "error")
        return error if isinstance(error, AgentMaxStepsError) else None

    @catches_faults
    def _report_answer(self, invocation: Invocation, answer: object) -> None:
        if answer is not None and str(answer) != invocation.run.last_text:
            invocation.run.message(self._name, answer)

    @catches_faults
    def start_model(self, messages: list[Any], model: object) -> tuple[Call, list[Any]] | None:
        if self._invocation is None:
            return None
        run, agent = self._invocation.run, self._agent
        run.check()
        report_instructions(
            run, self._name, agent.memory.system_prompt.system_prompt, {**agent.tools, **agent.managed_agents}.values()
        )
        # A planning call has a different prompt and only a summary of the history, so it gets no input size or advice.
        is_step = system_prompt(messages) == agent.memory.system_prompt.system_prompt
        call = run.start_model(self._name, model, input_size=size(messages) if is_step else None)
        return call, (is_step and advised(run, self._name, messages, _append)) or messages

    def _execute_tool(self, execute: Callable[[str, Any], Any], tool_name: str, arguments: Any) -> Any:
        if self._invocation is None or tool_name == "final_answer":
            return execute(tool_name, arguments)
        call = enter(self._invocation.run.start_tool(self._name, tool_name, arguments))
        with call:
            result = execute(tool_name, arguments)
        end_tool(call, result)
        return result

    def execute_code(self, execute: Callable[[str], Any], code: str) -> Any:
        if self._invocation is None:
            return execute(code)
        call = self._code_call = self._invocation.run.start_tool(self._name, "python_interpreter", code)
        try:
            with call:
                outcome = execute(code)
        finally:
            self._code_call = None
        with catch_faults:
            call.end_tool(f"{outcome.logs}{'' if outcome.output is None else outcome.output}")
        return outcome


def _append(message: Any, text: str) -> Any:
    if isinstance(message, ChatMessage) and message.role in ("user", "tool-response"):
        return replace(message, content=with_text(message.content, text))
    return None


@catches_faults
def _end_model(call: Call, reply: Any) -> None:
    outcome = reply_outcome(reply.raw)
    if not outcome["input_tokens"] and (usage := reply.token_usage):
        outcome.update(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    end_model(call, text_of(reply.content), output_size=size(reply), **outcome)


class _Proxy(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    def __init__(self, wrapped: Any, watcher: _Watcher) -> None:
        super().__init__(wrapped)
        self._self_watcher = watcher


class _Executor(_Proxy):
    def __call__(self, code: str) -> Any:
        return self._self_watcher.execute_code(self.__wrapped__, code)


class _Model(_Proxy):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.generate(*args, **kwargs)

    def generate(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        if (started := self._self_watcher.start_model(messages, getattr(self, "model_id", None))) is None:
            return self.__wrapped__.generate(messages, *args, **kwargs)
        call, messages = started
        with call:
            reply = self.__wrapped__.generate(messages, *args, **kwargs)
        _end_model(call, reply)
        return reply

    @property
    def generate_stream(self) -> Callable[..., Iterator[Any]]:
        """This is a property so that it is missing when the model lacks it. An agent streams only if it is present."""
        return functools.partial(self._stream, self.__wrapped__.generate_stream)

    def _stream(self, stream: Callable[..., Any], messages: list[Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        if (started := self._self_watcher.start_model(messages, getattr(self, "model_id", None))) is None:
            yield from stream(messages, *args, **kwargs)
            return
        (call, messages), deltas = started, []
        with call:
            for delta in stream(messages, *args, **kwargs):
                deltas.append(delta)
                yield delta
        with catch_faults:
            _end_model(call, agglomerate_stream_deltas(deltas))
