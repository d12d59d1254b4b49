"""Add a run's advice to a model's input, and keep it there in later calls.

Advice is appended to the last message, because providers refuse a new message between a tool call and its result. The
history belongs to the application, so only the request's copy is changed. It is changed in the same way on every call,
because a history that differs between calls misses the provider's prompt cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar
from weakref import WeakKeyDictionary

from mastwatch.bounded import keep_latest
from mastwatch.hooks._recording.content import size
from mastwatch.hooks._recording.recorder import Recorder

M = TypeVar("M")

_MAX_KEPT = 32
_given: WeakKeyDictionary[Recorder, dict[tuple[str, int, int], str]] = WeakKeyDictionary()
"""For each run, the advice given so far, by agent and by the position and size of the message that carries it.

If the application trims its history, the position or size no longer matches, and the advice is left out.
"""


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
