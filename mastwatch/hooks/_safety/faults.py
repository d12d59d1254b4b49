"""Keep bugs in the hooks from reaching the application, and define the stop, which is the one exception that does.

Code under `with catch_faults:`, or in a `@catches_faults` function, has its exceptions logged once and swallowed.
"""

from __future__ import annotations

import functools
import logging
from collections import deque
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from mastwatch.findings import Finding

P = ParamSpec("P")
R = TypeVar("R")

logger = logging.getLogger("mastwatch")

swallowed: deque[str] = deque(maxlen=20)
"""The type and location of the latest exceptions that were swallowed, for `mastwatch.stats()`."""
_logged: set[str] = set()


# This is a RuntimeError because retry policies, such as LangGraph's, do not retry those.
class RunStopped(RuntimeError):  # noqa: N818
    """The guard or an operator stopped the run. `finding` is the guard's finding, and `None` for an operator."""

    def __init__(self, reason: str, finding: Finding | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.finding = finding


class ForcedStop(BaseException):
    """A stop that `except Exception` cannot swallow. The `mastwatch.run()` block turns it back into `RunStopped`."""


def stop_in(error: object, depth: int = 8) -> RunStopped | None:
    """Find a stop that a framework has wrapped in an error of its own, or in a group."""
    if isinstance(error, RunStopped):
        return error
    if not isinstance(error, BaseException) or depth == 0:
        return None
    inside = error.exceptions if isinstance(error, BaseExceptionGroup) else (error.__cause__,)
    return next(filter(None, (stop_in(each, depth - 1) for each in inside)), None)


def log_once(key: str, message: str, *args: object) -> None:
    if key not in _logged:
        _logged.add(key)
        logger.warning(message, *args)


def _note(error: Exception) -> None:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    # The error's own message may quote an agent's text, so only its type and place are kept.
    place = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else "an unknown place"
    fault = f"{type(error).__name__} at {place}"
    swallowed.append(fault)
    log_once(fault, "mastwatch ignored a fault in its hook (%s); some events may be missing", fault)


class _FaultCatcher:
    """Swallows every `Exception` except a stop. Cancellation and Ctrl-C are not `Exception`s, and so pass through."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or isinstance(error, RunStopped):
            return False
        _note(error)
        return True


catch_faults = _FaultCatcher()


def catches_faults(function: Callable[P, R]) -> Callable[P, R | None]:
    """Run a synchronous function as if under `with catch_faults:`. It returns `None` if an exception was swallowed."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except RunStopped:
            raise
        except Exception as error:
            _note(error)
            return None

    return wrapper
