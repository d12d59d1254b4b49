"""Join requests into conversations, with no help from the client.

A request continues the conversation whose latest reply it repeats, or whose stored reply it names. A repeated reply
alone proves nothing, because some providers use the same call ids in every conversation. So two of these must hold too:

- the history opens with the same messages
- the reply comes after the input that it answered
- the reply has an id that looks random
- the client gives the same session id

Where a client has rewritten that input, it is enough that the opening, the system prompt and the length still fit.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Generic, TypeVar

import msgspec
from xxhash import xxh3_64_hexdigest

from mastwatch.bounded import Table
from mastwatch.providers.api import Reply, Request
from mastwatch.providers.history import History, plain
from mastwatch.providers.messages import Message
from mastwatch.values import digest

T = TypeVar("T")

_OPENING_WITHIN = 16
_MAX_TURN_MESSAGES = 256
"""How far back the latest reply is looked for, and how many items it may have."""
_MAX_MARKS = 4
_MAX_INPUTS = 4
_MAX_ALIKE = 1_000
"""The most conversations kept under one key. A batch job may begin many with identical messages."""
_KEYS_EACH = 12
_MODEL_ROLES = ("assistant", "reasoning")
_RANDOM_ID = re.compile(r"[A-Za-z0-9-]{16}")


class Position(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Where a request stands in its conversation. It holds digests and no text, so it may be kept or stored."""

    opening: str
    """A digest of the messages before the model's first reply, without the system prompt."""
    prompt: str
    """A digest of the system prompt."""
    length: int
    reply_at: int
    new_at: int
    """The latest reply in the history is `[reply_at:new_at]`, and what follows has been added since."""
    marks: tuple[str, ...]
    """The ids and digests that identify that reply."""
    before: str
    """A digest of the input that the reply comes after."""
    inputs: tuple[str, ...]
    """Digests of the last inputs, one of which the next request will have as `before`."""
    follows: tuple[str, ...]
    session: str = ""
    """A digest of the client's session id, if it gives one."""

    @property
    def is_first(self) -> bool:
        """Whether nothing in the request shows that a model has replied before."""
        return self.reply_at == self.new_at and not self.marks and not self.follows


def locate(request: Request) -> Position:
    """Read the two ends of a request's history. The messages between them are not parsed."""
    history, length = request.history, len(request.history)
    new_at = _start_of(history, length, lambda role: role not in _MODEL_ROLES)
    reply_at = _start_of(history, new_at, lambda role: role in _MODEL_ROLES)
    head = range(min(length, _OPENING_WITHIN))
    first_reply = next((at for at in head if history.summary(at).role in _MODEL_ROLES), len(head))
    results = [result for at in range(new_at, length) for result in history.message(at).results]
    marks = [f"id {result.call_id}" for result in results[-_MAX_MARKS:] if result.call_id]
    marks += _marks([history.message(at) for at in range(reply_at, new_at)[-_MAX_MARKS:]], ids_are_given=False)
    system = (history.summary(at).digest for at in request.system_messages())
    return Position(
        opening=digest(*_inputs(history, range(first_reply))),
        prompt=digest(hash_of(request.system), *system),
        length=length,
        reply_at=reply_at,
        new_at=new_at,
        marks=tuple(dict.fromkeys(marks)),
        before=next(reversed(_inputs(history, range(reply_at)[-_MAX_INPUTS:])), ""),
        inputs=tuple(_inputs(history, range(length)[-_MAX_INPUTS:])),
        follows=request.follows,
        session=request.session and digest(request.session),
    )


def hash_of(value: object) -> str:
    """Hash a field of a request. Undecoded JSON is hashed as it is."""
    if isinstance(value, msgspec.Raw):
        return xxh3_64_hexdigest(memoryview(value))
    return digest(repr(plain(value)))


def _start_of(history: History, end: int, has_role: Callable[[str], bool]) -> int:
    start = end
    while start > max(0, end - _MAX_TURN_MESSAGES) and has_role(history.summary(start - 1).role):
        start -= 1
    return start


def _inputs(history: History, positions: range) -> list[str]:
    summaries = map(history.summary, positions)
    return [summary.digest for summary in summaries if summary.role in ("user", "tool")]


def _marks(messages: Sequence[Message], *, ids_are_given: bool) -> list[str]:
    """Return the ids and digests that identify a reply, the most reliable first.

    A client may invent ids where the provider gave none. So a call in a history is also identified by its content, and
    a call in the provider's own reply is identified by its content only if it has no id.
    """
    calls = [call for message in messages for call in (*message.served, *message.calls)][-_MAX_MARKS:]
    marks = [f"id {call.call_id}" for call in calls if call.call_id]
    marks += [digest(call.tool or "", call.args or "") for call in calls if not (ids_are_given and call.call_id)]
    if text := next((message.text for message in reversed(messages) if message.text), None):
        # Clients join a reply's blocks of text in different ways.
        marks.append(digest("".join(text.split())))
    return list(dict.fromkeys(marks))


def _is_random(mark: str) -> bool:
    return mark.startswith("id ") and _RANDOM_ID.search(mark) is not None


def keys_after(position: Position, reply: Reply) -> list[str]:
    """Return keys for the conversation in which the request at `position` got this reply."""
    stored = [name for name in (reply.id, *reply.item_ids[-_MAX_MARKS:]) if name]
    return _keys(position, stored, _marks(reply.messages, ids_are_given=True))


def keys_before(position: Position) -> list[str]:
    """Return keys for the conversation that the request at `position` continues. One is among its `keys_after`."""
    return _keys(position, position.follows, position.marks)


def _keys(position: Position, stored: Iterable[str], marks: Sequence[str]) -> list[str]:
    in_opening = (f"{mark} in {position.opening}" for mark in marks)
    return [*(f"stored {name}" for name in stored), *in_opening, *filter(_is_random, marks)]


def likeness(earlier: Position, later: Position, key: str) -> int:
    """Score how certain it is that `later` continues `earlier`, given that they share this key. 0 means it does not."""
    same_opening, same_prompt = earlier.opening == later.opening, earlier.prompt == later.prompt
    same_input, fits = later.before in earlier.inputs, later.reply_at == earlier.length
    same_session = bool(later.session) and earlier.session == later.session
    # A key that is itself a mark counts as evidence, because only random-looking ids are used as keys on their own.
    proofs = same_opening + same_input + same_session + (key in later.marks)
    if key.startswith("stored ") or proofs >= 2 or (same_opening and same_prompt and fits):
        return 1 + 4 * proofs + 2 * same_prompt + fits
    return 0


def _resent_keys(position: Position) -> tuple[str, str]:
    """Return a key for this exact request, and one for any request that continues from the same reply."""
    after_reply = digest(position.opening, position.prompt, position.before, *position.marks, *position.follows)
    return digest(after_reply, str(position.length), *position.inputs), after_reply


class ConversationsState(msgspec.Struct, Generic[T], array_like=True):
    """What `Conversations` holds, in a form that can be stored if its values can."""

    waiting: list[tuple[int, tuple[float, tuple[Position, T]]]] = []
    tickets: list[tuple[tuple[str, str], tuple[float, list[int]]]] = []


class Conversations(Generic[T]):
    """The conversations that may get another request, each with whatever the caller keeps about it.

    `owner` is whatever else must be equal for two requests to be of one conversation, such as the API key and the user.
    Threads may share it: each step is one operation on a dict or a list.
    """

    def __init__(self, limit: int) -> None:
        self._waiting: Table[int, tuple[Position, T]] = Table(limit)
        self._tickets: Table[tuple[str, str], list[int]] = Table(limit * _KEYS_EACH)
        self._next_ticket = count().__next__

    def __len__(self) -> int:
        return len(self._waiting)

    def expect(
        self,
        owner: str,
        position: Position,
        reply: Reply | None,
        value: T,
        *,
        names: Iterable[str] = (),
        failed: bool = False,
    ) -> T | None:
        """Keep `value` for the request that follows `reply`, or that repeats the one at `position`.

        `failed` means that the reply did not come whole. `names` are other ids that the next request may give, such as
        a stored conversation's. Return the value that had to be forgotten to make room, if any.
        """
        keys = [*(keys_after(position, reply) if reply else ()), *(f"stored {name}" for name in names if name)]
        return self.expect_keys(owner, position, keys, value, failed=failed)

    def expect_keys(self, owner: str, position: Position, keys: list[str], value: T, *, failed: bool) -> T | None:
        """As `expect`, for a caller that has kept the reply's `keys_after` and not the reply."""
        same_request, after_same_reply = _resent_keys(position)
        if failed:
            # A client may shorten the request, or add the error to it, before it tries again.
            keys = [*keys, after_same_reply]
        elif not position.is_first:
            # A first request is never treated as a retry, since two conversations may begin identically.
            keys = [*keys, same_request]
        ticket = self._next_ticket()
        forgotten = self._waiting.put(ticket, (position, value))
        for key in keys:
            others = [each for each in self._tickets.get((owner, key)) or () if each in self._waiting]
            self._tickets.put((owner, key), [*others[-_MAX_ALIKE:], ticket])
        return forgotten[1][1] if forgotten else None

    def take(
        self,
        owner: str,
        position: Position,
        accepts: Callable[[T], bool] = lambda _: True,
        prefers: Callable[[T], bool] = lambda _: False,
    ) -> tuple[T, bool] | None:
        """Return the value kept for this request's conversation, and whether the request has been sent before.

        Only a value that `accepts` is returned. `prefers` decides between conversations whose histories fit alike.
        """
        scores: dict[int, int] = {}
        for key in keys_before(position):
            for ticket in self._tickets.get((owner, key)) or ():
                if (entry := self._waiting.get(ticket)) and accepts(entry[1]):
                    fit = likeness(entry[0], position, key)
                    scores[ticket] = max(scores.get(ticket, 0), fit and 2 * fit + prefers(entry[1]))
        # Conversations with equal scores are taken in the order of their replies.
        for ticket in sorted(filter(scores.get, scores), key=lambda ticket: (-scores[ticket], ticket)):
            if entry := self._waiting.pop(ticket):
                return entry[1], False
        for ticket in (ticket for key in _resent_keys(position) for ticket in self._tickets.get((owner, key)) or ()):
            if (entry := self._waiting.get(ticket)) and accepts(entry[1]) and self._waiting.pop(ticket):
                return entry[1], True
        return None

    def dump(self) -> ConversationsState[T]:
        return ConversationsState(self._waiting.dump(), self._tickets.dump())

    def load(self, state: ConversationsState[T]) -> None:
        self._waiting.load(state.waiting)
        self._tickets.load(state.tickets)
        self._next_ticket = count(max((ticket for ticket, _ in state.waiting), default=0) + 1).__next__
