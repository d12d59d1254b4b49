"""Which run the calling code is in, and how a framework's hook begins or joins one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from mastwatch.hooks._recording.recorder import Recorder
from mastwatch.hooks._safety.faults import catch_faults
from mastwatch.hooks._safety.values import failure, snapshot

_current: ContextVar[Recorder | None] = ContextVar("mastwatch_run", default=None)

finders: list[Callable[[], Recorder | None]] = []
"""Other ways to find the current run, for frameworks that keep their own context and give us only callbacks."""


def current() -> Recorder | None:
    """Return the innermost run around the calling code that has not ended."""
    run = _current.get()
    while run and run.ended:
        run = run.parent
    for find in finders:
        with catch_faults:
            found = find()
            if found and not found.ended and (run is None or found.serial > run.serial):
                run = found
    return run


def innermost(run: Recorder) -> Recorder:
    """Return the run that the calling code has opened inside `run`, or else `run`."""
    opened = _current.get()
    return opened if opened and opened.serial > run.serial and not opened.ended else run


@contextmanager
def activate(run: Recorder) -> Iterator[None]:
    """Make `run` the current run inside the block."""
    token = _current.set(run)
    try:
        yield
    finally:
        # The reset fails if a generator is closed in another context than it started in. That is harmless, because
        # `current` skips a run that has ended.
        with suppress(ValueError):
            _current.reset(token)


class RunScope:
    """A run, and whether it was joined or started here. Only the code that started a run may end it."""

    __slots__ = ("joined", "run")

    def __init__(self, run: Recorder, joined: bool) -> None:
        self.run = run
        self.joined = joined

    def end(self, error: BaseException | str | None = None) -> None:
        if not self.joined:
            self.run.end(error if isinstance(error, str) else failure(error))


def begin(
    name: object, task: object = None, *, within: Recorder | None = None, lazy: bool = False, can_stop: bool = True
) -> RunScope:
    """Join `within` or the current run. If there is none, start a run called `name`."""
    run = within or current()
    if run is None:
        run = Recorder(name)
        run.can_stop, run.hooked = can_stop, True
        run.start(task, lazy=lazy)
        return RunScope(run, joined=False)
    run.hooked = True
    # A task is reported as user input only if it comes from outside. One that is given during a call, or that repeats
    # an agent's last message, comes from an agent.
    text = snapshot(task)
    if text and not run.open_calls and text != run.last_text:
        run.message("user", text, role="user")
    return RunScope(run, joined=True)
