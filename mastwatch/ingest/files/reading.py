"""The state that all format readers share: the current file and line, and the events and problems found so far."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from mastwatch.events import Event
from mastwatch.ingest.assembly.assembler import Assembler
from mastwatch.ingest.files.chat import Chat
from mastwatch.ingest.observation import Observation

Record = dict[str, Any]
_State = TypeVar("_State")

_MAX_RUNS = 1_000_000


class UnknownRecordError(Exception):
    """A record looked like a known format, but the rest of its file shows that it is not."""


class Unfinished(ABC):
    """A format's state that holds records back until every file has been read."""

    @abstractmethod
    def finish(self, reading: Reading) -> None: ...


class Reading:
    def __init__(self, on_problem: Callable[[str], None]) -> None:
        self.file = ""
        self.line = 0
        self.run = ""
        """The name for a run whose records give none: that of the object around them, else the file's."""
        self.events: list[Event] = []
        self.unknown_files: list[str] = []
        self._on_problem = on_problem
        self._assembler = Assembler(hold_seconds=1, max_runs=_MAX_RUNS, forget_seconds=math.inf)
        self._chats: dict[str, Chat] = {}
        self._chats_begun: Counter[str] = Counter()
        self._states: dict[Callable[[], Any], Any] = {}

    def open(self, file: str) -> None:
        self.file, self.line, self.run = file, 0, file

    def complain(self, cause: str, line: int | None = None) -> None:
        line = self.line if line is None else line
        self.complain_of(f"{self.file}:{line}" if line else self.file, cause)

    def complain_of(self, place: str, cause: str) -> None:
        self._on_problem(f"{place}: {cause}")

    def state(self, kind: Callable[[], _State]) -> _State:
        """Return the one instance of a class in which a format keeps what it needs from record to record."""
        if kind not in self._states:
            self._states[kind] = kind()
        state: _State = self._states[kind]
        return state

    def observe(self, *observations: Observation | None) -> None:
        """Take spans. Their events come at the end, since a run's spans may be spread over any of the files."""
        self._assembler.add(filter(None, observations), 0.0)

    def chat(self, run: str) -> Chat:
        """Return the conversation of this name, which later records and files may carry on."""
        if run not in self._chats:
            self._chats[run] = Chat(run, self.events.append, self.complain)
        return self._chats[run]

    def new_chat(self, run: str = "") -> Chat:
        """Begin a conversation that one record holds whole. The caller closes it."""
        self._chats_begun[run or self.file] += 1
        number = self._chats_begun[run or self.file]
        chat = Chat(run or (self.file if number == 1 else f"{self.file}#{number}"), self.events.append, self.complain)
        chat.execution = str(number) if run and number > 1 else ""
        return chat

    def take(self) -> list[Event]:
        events = self.events.copy()
        self.events.clear()
        return events

    def finish(self) -> list[Event]:
        for state in self._states.values():
            if isinstance(state, Unfinished):
                state.finish(self)
        for chat in self._chats.values():
            chat.close()
        return self.take() + self._assembler.drain()
