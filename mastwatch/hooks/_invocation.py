"""What the framework hooks have in common: one call into a framework, and the tool and model calls open in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from mastwatch.bounded import keep_latest
from mastwatch.hooks._recorder import MAX_OPEN_CALLS, Call, Recorder
from mastwatch.hooks._scope import Scope, begin, current, finders
from mastwatch.hooks._table import Table
from mastwatch.hooks._values import snapshot
from mastwatch.values import field

_MAX_REQUESTED = 256

_entered: ContextVar[tuple[Call, ...]] = ContextVar("mastwatch_calls", default=())


def _open_around() -> list[Call]:
    return [call for call in _entered.get() if call in call.run.open_calls]


def enter(call: Call) -> Call:
    """Put the calling code inside `call` until that ends, so that an agent started there joins its run.

    Nothing has to be undone, which suits frameworks that announce a start and an end in different contexts.
    """
    _entered.set((*_open_around(), call))
    return call


def running_tool() -> Call | None:
    return next((call for call in reversed(_open_around()) if call.tool is not None), None)


def _find_run() -> Recorder | None:
    calls = _open_around()
    return calls[-1].run if calls else None


finders.append(_find_run)


def delegate(agent: object, task: object) -> None:
    """Report a handoff, if `agent` is starting inside another agent's tool."""
    caller = running_tool()
    if caller and agent and agent != caller.agent:
        caller.run.handoff(caller.agent, agent, reason=task)


class Request(NamedTuple):
    """A tool call that a model has asked for."""

    agent: str
    tool: object
    args: str | None


class Invocation:
    """A run of its own, or a part of the run around it."""

    def __init__(
        self,
        name: object,
        task: object = None,
        *,
        agent: object = None,
        within: Recorder | None = None,
        lazy: bool = False,
        can_stop: bool = True,
        conversation: object = None,
        user: object = None,
        resumes: Hashable = None,
    ) -> None:
        """If an invocation was set aside under the key `resumes`, this one carries on its run."""
        paused = _paused.pop(resumes)
        self.is_resumed = paused is not None
        if paused:
            paused.run.resume()
        if paused and not (paused.scope.joined or within or current()):
            begin(name, task, within=paused.run)
            self.scope: Scope = paused.scope
        else:
            if paused:
                paused.scope.end()
            self.scope = begin(name, task, within=within, lazy=lazy, can_stop=can_stop)
        self.run: Recorder = self.scope.run
        self.run.identify(conversation=conversation, user=user)
        self.calls: Table[object, Call] = Table(MAX_OPEN_CALLS)
        """Under whatever key the framework repeats when a call ends."""
        self.requested: dict[str, Request] = paused.requested if paused else {}
        """By call id, until the tool starts."""
        delegate(agent, task)

    def ask(self, agent: str, tool: object, args: object, call_id: str) -> None:
        # A request for structured output is never answered, so these would pile up.
        keep_latest(self.requested, call_id, Request(agent, tool, snapshot(args, as_args=True)), _MAX_REQUESTED)

    def answer(self, call_id: str, result: object, *, error: object = False) -> None:
        """Report a call that was answered without its tool starting, as one to an unknown tool is."""
        if asked := self.requested.pop(call_id, None):
            self.run.tool(asked.agent, asked.tool, args=asked.args, result=result, error=error, call_id=call_id)

    def start_tool(self, agent: object, tool: object, args: object, call_id: str) -> Call:
        self.requested.pop(call_id, None)
        call = self.calls[call_id] = self.run.start_tool(agent, tool, args, call_id=call_id)
        return call

    def end_tool(self, key: object, result: object, *, error: object = False) -> None:
        if call := self.calls.pop(key):
            end_tool(call, result, error=error)

    def defer(self, call: Call) -> None:
        """Put a tool call off, and expect it to be made again or answered after the pause."""
        self.ask(call.agent, call.tool, call.args, call.call_id)
        put_off(call)

    def pause(self, key: Hashable, agent: object = "", reason: object = None) -> None:
        """The framework has returned to wait for a person. The run goes on in the invocation that `resumes` `key`."""
        self.set_aside(key)
        # A sub-agent's pause is not the run's, unless its caller pauses too.
        if not self.run.open_calls:
            self.run.pause(agent or self.run.last_agent, reason)

    def set_aside(self, key: Hashable) -> None:
        self._close_calls(put_off)
        if key is not None:
            _paused[key] = self

    def end(self, error: BaseException | str | None = None) -> None:
        self._close_calls(Call.abandon)
        self.scope.end(error)

    def _close_calls(self, close: Callable[[Call], None]) -> None:
        # A run that was only joined goes on, and would take these calls for hung.
        for key, call in self.calls.items():
            self.calls.pop(key)
            close(call)


# Nobody need ever answer, or the answer may reach another process. The service forgets such a run in time.
_paused: Table[Hashable, Invocation] = Table(1_000)


def is_paused(key: Hashable) -> bool:
    return key in _paused


def instruct(run: Recorder, agent: object, prompt: object, tools: Iterable[object]) -> None:
    """Report an agent's system prompt and its tools, which may be a framework's objects or an API's definitions."""
    described = [
        {"name": field(spec, "name") or field(spec, "type"), "description": field(spec, "description") or ""}
        for spec in (field(tool, "function") or tool if isinstance(tool, dict) else tool for tool in tools)
    ]
    if prompt or described:
        run.instructions(agent, snapshot(prompt) or None, described)


def end_tool(call: Call, result: object, *, error: object = False) -> None:
    """A tool that returned `None` did return something, whereas in an event `None` means "not captured"."""
    call.end_tool("null" if result is None and not error else result, error=error)


def put_off(call: Call) -> None:
    """End a call that must wait for a person. Without its arguments, the call that replaces it is no repeat."""
    call.args = None
    call.abandon()


def end_model(call: Call, text: str | None, **outcome: Any) -> None:
    call.end_model(**outcome)
    if text and not text.isspace():
        call.run.message(call.agent, text)
