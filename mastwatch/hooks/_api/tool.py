"""The `@mastwatch.tool` decorator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from mastwatch.hooks._recording.current_run import current
from mastwatch.hooks._recording.invocation import end_tool
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import RunStopped, catch_faults, stop_in
from mastwatch.hooks._steering.error_advice import append_to_error
from mastwatch.providers.advice import append

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, agent: str | None = None, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, agent: str | None = None, name: str | None = None) -> F | Callable[[F], F]:
    """Report each call of a function, sync or async, as a tool call of the current run.

    `agent` defaults to the agent that acted last, and `name` to the function's. Outside a run nothing is reported.
    The guard's nudge or an operator's note is appended to the text that the function returns, or to the message of
    the exception that it raises.
    """

    def decorate(function: F) -> F:
        start = _starter(function, agent, name or getattr(function, "__name__", type(function).__name__))

        @functools.wraps(function)
        def call_sync(*args: Any, **kwargs: Any) -> Any:
            if (call := start(args, kwargs)) is None:
                return function(*args, **kwargs)
            with _Running(call):
                return _finish(call, function(*args, **kwargs))

        @functools.wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if (call := start(args, kwargs)) is None:
                return await function(*args, **kwargs)
            with _Running(call):
                return _finish(call, await function(*args, **kwargs))

        # Frameworks recognise a generator function by inspecting it, and a wrapper would hide that it is one.
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("@mastwatch.tool cannot wrap a generator; report its result with run.tool()")
        return cast("F", call_async if inspect.iscoroutinefunction(function) else call_sync)

    return decorate if function is None else decorate(function)


def _starter(
    function: Callable[..., Any], agent: str | None, name: str
) -> Callable[[tuple[Any, ...], dict[str, Any]], Call | None]:
    by_position = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [p.name for p in inspect.signature(function).parameters.values() if p.kind in by_position]

    def start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        with catch_faults:
            run = current()
            # If a framework's hook has reported the start of this call, it will report the result too.
            if run is None or run.is_calling(name):
                return None
            run.enforce()
            named = {key: value for key, value in zip(names, args, strict=False) if key not in ("self", "cls")}
            if len(args) > len(names):
                named["*"] = args[len(names) :]
            run.decorated_tools.add(name)
            return run.start_tool(agent or run.last_agent, name, named | kwargs, inner=True)
        return None

    return start


class _Running:
    """Reports an exception as the call's result, and then adds any advice to it."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __enter__(self) -> None:
        try:
            # Reporting the start of this call may itself have revealed a loop, of calls that wait for each other.
            self._call.run.check()
        except RunStopped as stop:
            self._call.interrupt(stop)
            raise

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        call = self._call
        if error is not None:
            call.interrupt(error)
        if isinstance(error, Exception) and not stop_in(error) and (advice := call.run.advice(call.agent)):
            with catch_faults:
                append_to_error(error, advice)


def _finish(call: Call, result: object) -> object:
    """Report the result, and return it with any advice."""
    if inspect.isawaitable(result) or inspect.isgenerator(result):
        # The real result is produced later, and only the caller sees it. So it is reported as not captured.
        call.end_tool()
    else:
        end_tool(call, result)
    if type(result) is str and (advice := call.run.advice(call.agent)):
        return append(result, advice)
    return result
