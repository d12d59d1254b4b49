"""The runs that the proxy has open. No client says that its run is over, so a run ends when it has been quiet."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from mastwatch.bounded import Table, keep_latest
from mastwatch.events import Event, as_value
from mastwatch.hooks._recording.current_run import RunScope
from mastwatch.hooks._recording.exchange import MAX_CONVERSATIONS, Conversation
from mastwatch.hooks._recording.recorder import Recorder
from mastwatch.hooks._safety.faults import RunStopped
from mastwatch.providers.conversations import Conversations

ANSWERED_SECONDS = 30.0
"""How long a run stays open after the model's answer, or after an error, in case the client continues."""
RETRY_SECONDS = 300.0
"""How long it stays open after an error that may pass. A retry that began a new run would start its budget again."""
WAITING_SECONDS = 3600.0
"""How long it stays open for a tool's result."""
NAMED_SECONDS = 600.0
"""How long a run that a header names stays open between requests, and how long a stopped session stays stopped."""
MAX_RUNS = 5_000
_MAX_AGENTS = 256
_MAX_RECENT_CALLS = 16
_MAX_ANSWERED = 256
_TASK_CHARS = range(16, 20_000)
"""The lengths of an argument that may be the task of a sub-agent."""


class ProxiedConversation(Conversation):
    def __init__(self, agent: str, session: str, thread: str) -> None:
        super().__init__(agent)
        self.session, self.thread = session, thread
        self.live: LiveRun | None = None
        self.tools = ""
        """A digest of its tools, or empty if it has none."""
        self.is_side_call = False
        """Whether this is a helper request that is not part of an agent's work, such as one for a session's title."""
        self.is_working = False
        """Whether it has a request in flight, or the model is waiting for a result."""
        self.awaits_retry = False
        """Whether its latest request failed in a way that clients try again after a wait."""
        self.written_action: str | None = None
        """The latest reply, if it may hold an action written as text."""


class Delegation(NamedTuple):
    """A recent tool call with an argument that could be the task of a sub-agent."""

    agent: str
    tasks: list[str]
    sub_agent: str


class LiveRun:
    def __init__(self, recorder: Recorder, *, is_named: bool) -> None:
        self.recorder: Recorder | None = recorder
        """`None` once the run has ended, which frees its guard."""
        self.is_named = is_named
        self.conversations: dict[ProxiedConversation, None] = {}
        self.in_flight = 0
        self.last_active = time.monotonic()
        self.error: BaseException | str | None = None
        """What the run ends with if nothing more comes."""
        self.stop_reason: str | None = None
        self.answered: dict[tuple[str | None, int], None] = {}
        """The latest results, by call id and hash, which a branch of a conversation will repeat."""
        self._delegations: deque[Delegation] = deque(maxlen=_MAX_RECENT_CALLS)

    def join(self, conversation: ProxiedConversation) -> Recorder:
        assert self.recorder
        conversation.live, conversation.scope = self, RunScope(self.recorder, joined=True)
        keep_latest(self.conversations, conversation, None, _MAX_AGENTS)
        return self.recorder

    def note_call(self, agent: str, call: Event) -> None:
        arguments = as_value(call.args)
        if isinstance(arguments, dict):
            texts = {name: value.strip() for name, value in arguments.items() if isinstance(value, str)}
            if tasks := [text for text in texts.values() if len(text) in _TASK_CHARS]:
                named = (text for name, text in texts.items() if "agent" in name.lower() and text.isidentifier())
                self._delegations.append(Delegation(agent, tasks, next(named, call.tool or "")))

    def note_result(self, result: Event) -> bool:
        """Return whether the result is new to the run."""
        key = result.call_id, hash(result.result)
        is_new = key not in self.answered
        keep_latest(self.answered, key, None, _MAX_ANSWERED)
        return is_new

    def delegation_of(self, task: str) -> Delegation | None:
        """Return the recent tool call that delegated this task to a sub-agent, if any.

        A client may put its own context before the task, or a template around it. A summary of the session also quotes
        arguments, so an argument in the middle must make up at least a third of the text.
        """
        task = task.rstrip()
        for delegation in reversed(self._delegations):
            if any(task.endswith(each) or (3 * len(each) >= len(task) and each in task) for each in delegation.tasks):
                return delegation
        return None

    def free_name(self, name: str) -> str:
        """Return a name that no working agent has. Otherwise concurrent agents of one kind would look like a single
        agent.
        """
        taken = {each.agent for each in self.conversations if each.is_working}
        numbered = (f"{name} {number}" for number in range(2, _MAX_AGENTS + 3))
        return next(each for each in (name, *numbered) if each not in taken)

    def is_over(self, now: float) -> bool:
        quiet = now - self.last_active
        if self.in_flight or quiet < (NAMED_SECONDS if self.is_named else ANSWERED_SECONDS):
            return False
        if quiet < RETRY_SECONDS and any(each.awaits_retry for each in self.conversations):
            return False
        return quiet >= WAITING_SECONDS or not any(each.is_working for each in self.conversations)

    def end(self) -> None:
        recorder, self.recorder = self.recorder, None
        for conversation in self.conversations:
            conversation.leave_run()
        self.conversations, self.answered = {}, {}
        self._delegations.clear()
        if recorder:
            recorder.end(self.error)
        self.error = None


class Runs:
    """Everything that the proxy remembers between requests. It is used from one thread."""

    def __init__(self, name: str) -> None:
        self.name = name
        """The name of each run and of its agent, unless headers give others."""
        self.conversations: Conversations[Conversation] = Conversations(MAX_CONVERSATIONS)
        self.counts: Counter[str] = Counter()
        self.on_model_call: Callable[[Event], object] | None = None
        self.on_refusal: Callable[[str, str], None] | None = None
        """Called with the reason and a digest of the task, each time that a request is refused."""
        self._open: Table[LiveRun, None] = Table(MAX_RUNS)
        self._sessions: Table[str, LiveRun] = Table(2 * MAX_RUNS)

    def __len__(self) -> int:
        return len(self._open)

    def open(self, recorder: Recorder, *, is_named: bool) -> LiveRun:
        self.counts["runs"] += 1
        live = LiveRun(recorder, is_named=is_named)
        self.touch(live)
        return live

    def touch(self, live: LiveRun) -> None:
        live.last_active = time.monotonic()
        if live.recorder and (evicted := self._open.put(live, None)):
            self.counts["runs_ended_early"] += 1
            evicted[0].end()

    def of_session(self, session: str) -> LiveRun | None:
        """Return the session's open run, or the one that was stopped a short while ago."""
        live = self._sessions.get(session)
        if live and (live.recorder or (live.stop_reason and time.monotonic() - live.last_active < NAMED_SECONDS)):
            return live
        return None

    def set_session(self, session: str, live: LiveRun) -> None:
        self._sessions.put(session, live)

    def stop(self, live: LiveRun, stop: RunStopped) -> None:
        if live.stop_reason is None:
            self.counts["runs_stopped"] += 1
            live.stop_reason, live.error, live.last_active = stop.reason, stop, time.monotonic()
            self._end(live)

    def end_quiet(self, now: float) -> None:
        for live, _ in self._open.items():
            if live.is_over(now):
                self._end(live)

    def end_all(self) -> None:
        for live, _ in self._open.items():
            self._end(live)

    def _end(self, live: LiveRun) -> None:
        self._open.pop(live)
        live.end()
