"""What the framework hooks have in common: one call into a framework, and the tool and model calls open in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from mastwatch.bounded import keep_latest
from mastwatch.hooks._recording.current_run import RunScope, begin, current, finders
from mastwatch.hooks._recording.recorder import MAX_OPEN_CALLS, Call, Recorder
from mastwatch.hooks._safety.table import CappedTable
from mastwatch.hooks._safety.values import snapshot
from mastwatch.values import field

_MAX_REQUESTED = 256

_entered: ContextVar[tuple[Call, ...]] = ContextVar("mastwatch_calls", default=())


def _enclosing_calls() -> list[Call]:
    return [call for call in _entered.get() if call in call.run.open_calls]


def enter(call: Call) -> Call:
    """Mark the calling code as inside `call` until that call ends, so that an agent started there joins the same run.

    There is no matching exit, because some frameworks report a call's start and end in different contexts.
    """
    _entered.set((*_enclosing_calls(), call))
    return call


def running_tool() -> Call | None:
    """Return the innermost tool call that the calling code is inside, if any."""
    return next((call for call in reversed(_enclosing_calls()) if call.tool is not None), None)


def _find_run() -> Recorder | None:
    calls = _enclosing_calls()
    return calls[-1].run if calls else None


finders.append(_find_run)


def report_delegation(agent: object, task: object) -> None:
    """Report a handoff, if `agent` is starting inside another agent's tool."""
    caller = running_tool()
    if caller and agent and agent != caller.agent:
        caller.run.handoff(caller.agent, agent, reason=task)


class ToolRequest(NamedTuple):
    """A tool call that a model has asked for."""

    agent: str
    tool: object
    args: str | None


class Invocation:
    """One call into a framework, such as `agent.run()`. It starts a run, or joins the run that is around it."""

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
        """Start or join a run. If an invocation was suspended under the key `resumes`, continue its run.

        `within` is a run to join in place of the current one. With `lazy`, a run in which nothing happens is not
        reported. `can_stop` is false if the hook has no way to stop the run.
        """
        paused = _paused.pop(resumes)
        self.is_resumed = paused is not None
        if paused:
            paused.run.resume()
        if paused and not (paused.scope.joined or within or current()):
            begin(name, task, within=paused.run)
            self.scope: RunScope = paused.scope
        else:
            if paused:
                paused.scope.end()
            self.scope = begin(name, task, within=within, lazy=lazy, can_stop=can_stop)
        self.run: Recorder = self.scope.run
        self.run.identify(conversation=conversation, user=user)
        self.calls: CappedTable[object, Call] = CappedTable(MAX_OPEN_CALLS)
        """The open calls, each under a key that the framework gives again when the call ends."""
        self.requested: dict[str, ToolRequest] = paused.requested if paused else {}
        """By call id, the tool calls that a model has requested and that have not started."""
        report_delegation(agent, task)

    def note_request(self, agent: str, tool: object, args: object, call_id: str) -> None:
        # A request for structured output never gets a result, so without a limit these would pile up.
        keep_latest(self.requested, call_id, ToolRequest(agent, tool, snapshot(args, as_args=True)), _MAX_REQUESTED)

    def report_unexecuted(self, call_id: str, result: object, *, error: object = False) -> None:
        """Report a requested call that got a result although no tool ran, such as a call to an unknown tool."""
        if request := self.requested.pop(call_id, None):
            self.run.tool(request.agent, request.tool, args=request.args, result=result, error=error, call_id=call_id)

    def start_tool(self, agent: object, tool: object, args: object, call_id: str) -> Call:
        self.requested.pop(call_id, None)
        call = self.calls[call_id] = self.run.start_tool(agent, tool, args, call_id=call_id)
        return call

    def end_tool(self, key: object, result: object, *, error: object = False) -> None:
        if call := self.calls.pop(key):
            end_tool(call, result, error=error)

    def defer(self, call: Call) -> None:
        """End a tool call that must wait for a person. After the pause it will be made again, or be given a result."""
        self.note_request(call.agent, call.tool, call.args, call.call_id)
        end_for_pause(call)

    def pause(self, key: Hashable, agent: object = "", reason: object = None) -> None:
        """Report that the framework waits for a person. A later invocation with `resumes=key` continues the run."""
        self.suspend(key)
        # While its caller's tool call is still open, a sub-agent's pause does not pause the whole run.
        if not self.run.open_calls:
            self.run.pause(agent or self.run.last_agent, reason)

    def suspend(self, key: Hashable) -> None:
        """Keep the invocation under `key` so that it can be resumed, without reporting a pause."""
        self._close_calls(end_for_pause)
        if key is not None:
            _paused[key] = self

    def end(self, error: BaseException | str | None = None) -> None:
        self._close_calls(Call.abandon)
        self.scope.end(error)

    def _close_calls(self, close: Callable[[Call], None]) -> None:
        # If this invocation only joined the run, the run goes on, and calls left open would be reported as hung.
        for key, call in self.calls.items():
            self.calls.pop(key)
            close(call)


# The person may never answer, or the answer may reach another process, so this table has a limit. The service expires a
# run that is never resumed.
_paused: CappedTable[Hashable, Invocation] = CappedTable(1_000)


def is_paused(key: Hashable) -> bool:
    return key in _paused


def report_instructions(run: Recorder, agent: object, prompt: object, tools: Iterable[object]) -> None:
    """Report an agent's system prompt and its tools, which may be a framework's objects or an API's definitions."""
    described = [
        {"name": field(spec, "name") or field(spec, "type"), "description": field(spec, "description") or ""}
        for spec in (field(tool, "function") or tool if isinstance(tool, dict) else tool for tool in tools)
    ]
    if prompt or described:
        run.instructions(agent, snapshot(prompt) or None, described)


def end_tool(call: Call, result: object, *, error: object = False) -> None:
    """End a tool call. A result of `None` is written as "null", because in an event `None` means "not captured"."""
    call.end_tool("null" if result is None and not error else result, error=error)


def end_for_pause(call: Call) -> None:
    """End a call that must wait for a person. Its arguments are dropped, so that making it again is not a repeat."""
    call.args = None
    call.abandon()


def end_model(call: Call, text: str | None, **outcome: Any) -> None:
    """End a model call, and report the text of its reply as a message."""
    call.end_model(**outcome)
    if text and not text.isspace():
        call.run.message(call.agent, text)
