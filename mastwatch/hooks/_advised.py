"""Put a run's advice into a model's input, and keep it there in later calls.

Advice goes at the end of the last message, since providers refuse a message between a tool call and its result.
The history belongs to the application, so only a request's copy is changed, and the same way each time: a
history that changes between calls loses the provider's prompt cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar
from weakref import WeakKeyDictionary

from mastwatch.bounded import keep_latest
from mastwatch.hooks._content import size
from mastwatch.hooks._recorder import Recorder

M = TypeVar("M")

_MAX_KEPT = 32
_given: WeakKeyDictionary[Recorder, dict[tuple[str, int, int], str]] = WeakKeyDictionary()
"""By the agent, and the position and size of the message that carries it. Trimming a history thus drops it."""


def advised(
    run: Recorder, agent: str, messages: Sequence[M], append: Callable[[M, str], M | None], *, retry: bool = False
) -> list[M] | None:
    """Return the messages with the agent's advice in them, or `None` if it has had none.

    `append` returns a copy of a message with text added, or `None` for one that cannot take any, such as a
    model's own. With `retry`, the last message has been sent before.
    """
    last, due = len(messages) - 1, {}
    for (to, position, length), advice in _given.get(run, {}).copy().items():
        if to == agent and position < last + retry and size(messages[position]) == length:
            due[position] = advice
    if messages and last not in due and append(messages[last], "") is not None and (new := run.advice(agent)):
        due[last] = new
        keep_latest(_given.setdefault(run, {}), (agent, last, size(messages[last])), new, _MAX_KEPT)
    if not due:
        return None
    return [
        (position in due and append(message, due[position])) or message for position, message in enumerate(messages)
    ]
