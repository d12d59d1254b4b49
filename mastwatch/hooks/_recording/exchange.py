"""Report a model client's requests and replies as runs, where no framework says when a run begins and ends.

The hooks for the providers' own clients and the proxy both report through this.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from mastwatch.bounded import keep_latest
from mastwatch.events import Event
from mastwatch.hooks._recording.content import size
from mastwatch.hooks._recording.current_run import RunScope, begin, current
from mastwatch.hooks._recording.invocation import report_delegation, report_instructions
from mastwatch.hooks._recording.recorder import Call, Recorder
from mastwatch.hooks._safety.faults import RunStopped
from mastwatch.hooks._safety.table import CappedTable, note_eviction
from mastwatch.hooks._safety.values import shorten
from mastwatch.providers.api import Reply, Request
from mastwatch.providers.conversations import Conversations, Position, hash_of, locate

# An application may never send the results that a reply asked for, so waiting conversations can pile up. Each one may
# keep a run open.
MAX_CONVERSATIONS = 5_000
_MAX_BACKGROUND_REPLIES = 1_000
_MAX_CALLS = 256
_MAX_ADVICE = 32

_sending: ContextVar[bool] = ContextVar("mastwatch_sending", default=False)


def is_reported() -> bool:
    """Whether another hook already reports the current call: a second hook on this client, or a framework's hook."""
    run = current()
    return _sending.get() or bool(run and run.is_calling(None))


@contextmanager
def sending() -> Iterator[None]:
    """Mark the calls made inside the block as already reported."""
    token = _sending.set(True)
    try:
        yield
    finally:
        _sending.reset(token)


def _calling_context() -> Hashable:
    try:
        return id(asyncio.current_task())
    except RuntimeError:
        return threading.get_ident()


class PendingToolCall(NamedTuple):
    """A tool call that a model asked for, and that has no result yet."""

    event: Event
    call: Call | None = None
    """`None` if its start was not reported."""


class Conversation:
    """The sequence of requests from one agent. It can span several runs, as a chat spans several turns."""

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self.scope: RunScope | None = None
        self.pending_calls: list[PendingToolCall] = []
        self.served: dict[str, Event] = {}
        """By id, the calls that the provider is running itself."""
        self.advice: dict[int, tuple[str, str]] = {}
        """By position in the history: the digest of the message that carries a nudge or note, and its text."""
        self.length = 0
        """The number of messages in the latest request."""
        self.instructions = ""
        """A digest of the system prompt and the tools that were last reported."""
        self.sender: Hashable = None
        """The thread, task or connection that sent the latest request."""
        self.run_serial = -1
        """The `serial` of the run in which the latest request was reported."""

    @property
    def run(self) -> Recorder | None:
        return self.scope.run if self.scope and not self.scope.run.ended else None

    def abandon_calls(self) -> None:
        """End the tool calls that will get no result, so that they are not reported as hung while the run goes on."""
        for each in self.pending_calls:
            if each.call:
                each.call.abandon()
        # Remember the calls all the same. If a result comes after all, and the provider stores the history, this is the
        # only record of which call the result belongs to.
        self.pending_calls = [PendingToolCall(each.event) for each in self.pending_calls]

    def leave_run(self, error: BaseException | str | None = None) -> None:
        """End the conversation's run, unless the conversation only joined a run that was already open."""
        self.abandon_calls()
        scope, self.scope, self.instructions = self.scope, None, ""
        if scope:
            scope.end(error)


class Exchange:
    """One request to a model, and its reply.

    This class decides where runs begin and end for a hook: a reply with no tool calls ends its run, and inside
    `mastwatch.run()` every request is part of that run. The proxy has no such block, and overrides those methods.
    """

    conversations: Conversations[Conversation] = Conversations(MAX_CONVERSATIONS)
    in_background: CappedTable[tuple[str, str], Exchange] = CappedTable(_MAX_BACKGROUND_REPLIES)
    """By owner and response id, the exchanges whose reply the client will fetch later."""

    conversation: Conversation
    run: Recorder

    def __init__(self, request: Request, agent: str, key: str, sender: Hashable = None) -> None:
        """`key` is a digest of the API key. Requests with different keys or users are never of one conversation.

        `sender` helps to tell identical conversations apart. By default it is the calling thread and task.
        """
        self._sender = sender or _calling_context()
        self.agent, self.key = agent, key
        self.position: Position = locate(request)
        self.is_resent = self.is_over = False
        self.owner = f"{key} {request.user}"
        self.model, self._stored_as = request.model, request.conversation
        self.is_extraction = self._is_forced = request.forces_tool
        self._call: Call | None = None

    def begin(self, request: Request) -> dict[int, str]:
        """Report what the request adds to its conversation, or raise `RunStopped` if the run must stop.

        Return the advice that the model must read, by the position of the message that carries it.
        """
        position = self.position
        self.conversation = conversation = self.find(request)
        new = [request.history.message(at) for at in range(position.new_at, position.length)]
        results = [result for message in new for result in message.results]
        user_text = (
            "" if results else "\n".join(message.text for message in new if message.role == "user" and message.text)
        )
        self.run = self.enter_run(request, user_text)
        if results and not (self.is_resent and conversation.run_serial == self.run.serial):
            self._report_results(request, results)
        conversation.abandon_calls()
        conversation.pending_calls, conversation.sender = [], self._sender
        conversation.length, conversation.run_serial = position.length, self.run.serial
        # A request that forces a tool call usually wants structured output, and no result will follow. If the client
        # has just sent a tool result, it is running real tools.
        self.is_extraction = self._is_forced and not results
        try:
            self.run.check()
        except RunStopped as stop:
            self.fail(stop)
            raise
        advice = self.advice(request)
        self.report_instructions(request)
        # A background reply may take an hour or never be fetched, so its start is not reported. It would look like a
        # hung call.
        if not request.in_background:
            input_size = None if request.is_partial else self.input_size(request)
            self._call = self.run.start_model(conversation.agent, self.model, input_size=input_size, inner=True)
        return advice

    def find(self, request: Request) -> Conversation:
        """Return the conversation that the request continues, or a new one."""
        around = current()
        found = self.take(lambda known: around is None or known.run in (None, around))
        conversation = found or Conversation(self.agent)
        conversation.agent = self.agent
        return conversation

    def take(self, accepts: Callable[[Conversation], bool] = lambda _: True) -> Conversation | None:
        """Remove and return the waiting conversation that this request continues, if `accepts` allows it."""
        found = self.conversations.take(self.owner, self.position, accepts, lambda each: each.sender == self._sender)
        if found is None:
            return None
        conversation, self.is_resent = found
        return conversation

    def enter_run(self, request: Request, user_text: str) -> Recorder:
        """Return the conversation's run, which is begun if there is none. `user_text` is the user's new text."""
        if run := self.conversation.run:
            return run
        self.conversation.leave_run()
        scope = self.conversation.scope = begin(self.agent, user_text or None)
        scope.run.identify(conversation=request.conversation, user=request.user)
        report_delegation(self.agent, user_text or None)
        return scope.run

    def finish(self, error: BaseException | str | None) -> None:
        """Handle the end of a turn: the model has given its answer, or the request has failed for good."""
        self.conversation.leave_run(error)

    def input_size(self, request: Request) -> int | None:
        return size(request.history.items) + size(request.system)

    def reply(self, reply: Reply) -> None:
        """Report the reply, or as much of it as came before the client stopped reading."""
        if self.is_over:
            return
        if reply.is_pending and self._call is None:
            self.in_background[self.key, reply.id] = self
            return
        self.is_over = True
        conversation, calls, text = self.conversation, reply.calls[:_MAX_CALLS], reply.text
        self._report_served(reply.served)
        self.end_model(reply)
        if self.is_extraction:
            text = "\n".join(filter(None, [text, *(call.args for call in calls)]))
        if text and not text.isspace():
            self.report_text(text)
        # The calls of a reply that was cut off are not made.
        is_whole = not (reply.is_cut or reply.is_pending or reply.error)
        for call in calls:
            shorten(call)
        conversation.pending_calls = [
            PendingToolCall(call, self.start_tool(call) if is_whole else None) for call in calls
        ]
        if reply.awaits_approval and not self.run.open_calls:
            self.run.pause(conversation.agent)
        if not (is_whole and ((calls and not self.is_extraction) or reply.is_unfinished or reply.awaits_approval)):
            self.finish(reply.error)
        self.expect(reply, failed=not is_whole)

    def fail(self, error: BaseException | str, *, will_retry: bool = False) -> None:
        """Report that no reply came. A call that was cancelled has not failed."""
        if self.is_over:
            return
        self.is_over = True
        if self._call and isinstance(error, str):
            self._call.end_model(error=error)
        elif self._call and isinstance(error, BaseException):
            self._call.interrupt(error)
        if not will_retry:
            self.finish(error)
        self.expect(None, failed=True)

    @classmethod
    def fetched(cls, key: str, reply: Reply) -> None:
        """Report a reply that was fetched by its id, if it completes a request that was made in the background."""
        if not reply.is_pending and (exchange := cls.in_background.pop((key, reply.id))):
            exchange.reply(reply)

    def expect(self, reply: Reply | None, *, failed: bool) -> None:
        """Store the conversation, so that the request which follows this reply can be joined to it."""
        forgotten = self.conversations.expect(
            self.owner, self.position, reply, self.conversation, names=[self._stored_as], failed=failed
        )
        if forgotten and forgotten.run:
            note_eviction(MAX_CONVERSATIONS)

    def end_model(self, reply: Reply) -> None:
        outcome = {
            "response_model": reply.model if reply.model != self.model else None,
            "stop_reason": reply.stop_reason,
            "output_size": reply.size,
            "error": reply.error,
            **reply.usage.counts(),
        }
        if self._call:
            self._call.end_model(model=self.model or reply.model, **outcome)
        else:
            self.run.model(self.conversation.agent, self.model or reply.model, **outcome)

    def report_text(self, text: str) -> None:
        self.run.message(self.conversation.agent, text)

    def start_tool(self, call: Event) -> Call | None:
        # A forced call may never get a result, so its start is not reported. It would look like a hung call.
        if self._is_forced:
            return None
        return self.run.start_tool(self.conversation.agent, call.tool, call.args, call_id=call.call_id)

    def _report_served(self, events: list[Event]) -> None:
        served = self.conversation.served
        for event in events:
            if event.kind == "call_start":
                keep_latest(served, event.call_id or "", event, _MAX_CALLS)
            elif call := served.pop(event.call_id or "", None):
                self.report_tool(PendingToolCall(call), event)

    def _report_results(self, request: Request, results: list[Event]) -> None:
        position, history = self.position, request.history
        pending = self.conversation.pending_calls
        if len(pending) > len(results) and not request.is_partial:
            # Some clients put each result straight after its call, so the earlier ones come before the latest reply.
            earlier = range(self.conversation.length, position.reply_at)[-2 * _MAX_CALLS :]
            results = [*(result for at in earlier for result in history.message(at).results), *results]
        # If this process did not see the reply, its calls can still be read from the request's history.
        replied = map(history.message, range(position.reply_at, position.new_at))
        in_history = [PendingToolCall(call) for message in replied for call in message.calls]
        for result in results[:_MAX_CALLS]:
            if matched := _take_call_for(pending, result) or _take_call_for(in_history, result):
                self.report_tool(matched, result)

    def report_tool(self, pending: PendingToolCall, result: Event) -> None:
        call, text = pending.event, result.result or ""
        if pending.call and pending.call.run is self.run:
            pending.call.end_tool(text, error=result.error)
        else:
            agent = self.conversation.agent
            self.run.tool(agent, call.tool, args=call.args, result=text, error=result.error, call_id=call.call_id)

    def report_instructions(self, request: Request) -> None:
        digest = f"{self.position.prompt} {hash_of(request.tools)} {self.conversation.agent}"
        if digest != self.conversation.instructions:
            self.conversation.instructions = digest
            report_instructions(self.run, self.conversation.agent, request.prompt(), request.tool_definitions())

    def advice(self, request: Request) -> dict[int, str]:
        """Return the advice to add, by position. Earlier advice stays in place, so that the prompt cache still hits."""
        history, position, given = request.history, self.position, self.conversation.advice
        sent_before = position.length if self.is_resent else 0 if request.is_partial else position.new_at
        for at, (digest, _) in list(given.items()):
            if at >= sent_before or history.summary(at).digest != digest:
                del given[at]
        place = self.place_for_advice(request)
        if place is not None and place not in given and (advice := self.run.advice(self.conversation.agent)):
            keep_latest(given, place, (history.summary(place).digest, advice), _MAX_ADVICE)
        return {at: advice for at, (_, advice) in given.items()}

    def place_for_advice(self, request: Request) -> int | None:
        """Return the position of the latest tool result among the new messages, or else of the user's latest."""
        if request.is_compaction:
            return None
        new = {at: request.history.message(at) for at in range(self.position.new_at, self.position.length)}
        with_results = [at for at, message in new.items() if message.results]
        return max(with_results or [at for at, message in new.items() if message.role == "user"], default=None)


def _take_call_for(pending: list[PendingToolCall], result: Event) -> PendingToolCall | None:
    """Remove and return the call that a result belongs to. Calls with no id, as from Gemini, are matched in order."""
    calls = [each.event for each in pending]
    by_id = [at for at, call in enumerate(calls) if call.call_id and call.call_id == result.call_id]
    found = by_id or [at for at, call in enumerate(calls) if not call.call_id and result.tool in (None, call.tool)]
    return pending.pop(found[0]) if found else None
