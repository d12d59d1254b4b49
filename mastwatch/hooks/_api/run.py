"""The public way to report a run from your own code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING

from mastwatch.events import Role
from mastwatch.hooks._frameworks.registry import FRAMEWORKS
from mastwatch.hooks._recording.current_run import activate, current
from mastwatch.hooks._recording.recorder import Recorder
from mastwatch.hooks._safety.faults import ForcedStop, catch_faults, stop_in
from mastwatch.hooks._safety.values import failure, snapshot

if TYPE_CHECKING:
    from mastwatch.findings import Finding


@dataclass(slots=True)
class ModelCall:
    """Set what you know of the reply before the `with` block ends."""

    text: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    stop_reason: str | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """Cache reads and cache writes are both included in `input_tokens`."""
    reasoning_tokens: int = 0
    """Part of `output_tokens`."""
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is cached for an hour."""
    response_model: str | None = None
    """The model that answered. It prices the call where the name that you asked for is a gateway's alias."""


class Run:
    """One execution of a pipeline. Any thread or task may report to it.

    If you opted in to stopping, each method that reports raises `RunStopped` once the run must stop.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @property
    def id(self) -> str:
        """The run's id in the service's API and in `mastwatch stop`."""
        return self._recorder.ids[0]

    @property
    def findings(self) -> list[Finding]:
        """What the guard has found in this run so far, oldest first. Empty without a guard."""
        return self._recorder.steering.findings

    def advice(self, agent: str | None = None) -> str | None:
        """Take the guard's nudge or an operator's note, if one is waiting. Append it to the latest tool result.

        Given an `agent`, a nudge is returned only if that agent is part of the loop.
        """
        return self._recorder.advice(agent)

    def instructions(self, agent: str, prompt: str | None, tools: Iterable[object] = ()) -> None:
        """Report an agent's system prompt and tools, for the judge. They are sent only when they change."""
        self._recorder.instructions(agent, prompt, list(tools))

    def pause(self, reason: str | None = None) -> None:
        """Report that the run waits for a person, until its next step."""
        self._recorder.pause(self._recorder.last_agent, reason)

    def message(self, agent: str, text: object, to: str | None = None, *, role: Role = "assistant") -> None:
        """Report what an agent said. Use `role="user"` only for input from outside the system."""
        self._recorder.message(agent, text, to=to, role=role)
        self._recorder.check()

    def tool(
        self, agent: str, tool: str, args: object = None, result: object = None, error: bool | BaseException = False
    ) -> None:
        """Report a finished tool call."""
        self._recorder.tool(agent, tool, args=args, result=result, error=error)
        self._recorder.check()

    def handoff(self, agent: str, to: str, reason: str | None = None) -> None:
        """Report that `agent` passed control to another."""
        self._recorder.handoff(agent, to, reason=reason)
        self._recorder.check()

    @contextmanager
    def model(self, agent: str, model: str | None = None, *, input_size: int | None = None) -> Iterator[ModelCall]:
        """Wrap a model call. `input_size` is the number of characters in its whole input."""
        self._recorder.check()
        call = self._recorder.start_model(agent, model, input_size=input_size)
        reply = ModelCall()
        with call:
            yield reply
        text = snapshot(reply.text)
        call.end_model(
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cache_read_tokens=reply.cache_read_tokens,
            cache_write_tokens=reply.cache_write_tokens,
            cache_write_1h_tokens=reply.cache_write_1h_tokens,
            response_model=reply.response_model,
            reasoning_tokens=reply.reasoning_tokens,
            stop_reason=reply.stop_reason,
        )
        if text:
            self._recorder.message(agent, text)

    def check(self) -> None:
        """Raise `RunStopped` if the run must stop. Never waits."""
        self._recorder.check()

    def inject(self, headers: MutableMapping[str, str] | None = None) -> MutableMapping[str, str]:
        """Add W3C trace context for `mastwatch.resume` to `headers`, or to a new dict, and return that."""
        headers = {} if headers is None else headers
        with catch_faults:
            from mastwatch.hooks._recording.propagation import inject

            inject(self._recorder, headers)
        return headers


class RunBlock:
    """A `with` or `async with` block around a run."""

    def __init__(self, name: str, task: object, headers: Mapping[str, str] | None, **identity: object) -> None:
        self._name, self._task, self._headers, self._identity = name, task, headers, identity
        self._entered: list[tuple[Recorder, AbstractContextManager[None]]] = []

    def __enter__(self) -> Run:
        recorder = None
        if self._headers:
            with catch_faults:
                from mastwatch.hooks._recording.propagation import extract

                recorder = extract(self._headers)
        if recorder is None:
            recorder = Recorder(self._name, current())
            recorder.identify(**self._identity)
            recorder.start(self._task)
        recorder.in_block = True
        activation = activate(recorder)
        activation.__enter__()
        self._entered.append((recorder, activation))
        return Run(recorder)

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        recorder, activation = self._entered.pop()
        stop = stop_in(error) if error and _is_wrapper(error) else None
        recorder.end(stop or failure(error))
        activation.__exit__(None, None, None)
        if stop:
            raise stop from None

    async def __aenter__(self) -> Run:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.__exit__(kind, error, trace)


def _is_wrapper(error: BaseException) -> bool:
    """Whether this is an error in which a framework, or this package, wraps a stop. The user's own errors are not."""
    kind = type(error)
    if kind in (RuntimeError, ForcedStop, BaseExceptionGroup):
        return True
    return any(f"{kind.__module__}.".startswith(f"{framework.package}.") for framework in FRAMEWORKS)


def run(
    name: str,
    task: object = None,
    *,
    conversation: object = None,
    user: object = None,
    tags: Iterable[str] | Mapping[str, object] = (),
) -> RunBlock:
    """Start a run, which ends with the block. Hooks, decorated tools and OpenTelemetry spans inside it report to it.

    `conversation` is the id of the thread or session that the run is one turn of, and `user` of the person it serves.
    """
    return RunBlock(name, task, None, conversation=conversation, user=user, tags=tags)


def resume(headers: Mapping[str, str] | None, name: str = "run") -> RunBlock:
    """Continue the run that `Run.inject` wrote to `headers`. If they hold none, start a run called `name`."""
    return RunBlock(name, None, headers)


def current_run() -> Run | None:
    """Return the run that the calling code is in, whether you or a framework's hook started it."""
    recorder = current()
    return Run(recorder) if recorder else None
