"""Turn a conversation's messages into a run's events, for every format that records one."""

from __future__ import annotations

from collections.abc import Callable

from mastwatch.events import Event
from mastwatch.handoffs import mark_handoff
from mastwatch.ingest.instructions import instructions_event
from mastwatch.ingest.text_actions import answered_action
from mastwatch.providers.messages import Message


class Chat:
    """One conversation. Each reply gives one `model` event, then its text, then a `tool` event for each of its calls.

    Logs write a reply in parts, and may write its token counts after its first tool result. So a reply's events, and
    all that follow them, are held until the next reply begins.
    """

    def __init__(self, run: str, emit: Callable[[Event], None], complain: Callable[[str], None]) -> None:
        self.run = run
        self.execution = ""
        self.conversation = ""
        self.time: float | None = None
        """When the message that is read next was written."""
        self.tools: object = None
        self.unattended = False
        """Whether no person types after the task, so that every later `user` turn comes from the agent's harness."""
        self._emit = emit
        self._complain = complain
        self._roles = {"assistant", "reasoning", "system", "tool", "user"}
        self._agent = "assistant"
        self._prompt: str | None = None
        self._replied = False
        self._response_id = ""
        self._unanswered: list[Event] = []
        self._held: list[Event] = []
        """The latest reply's `model` event, and every event since."""
        self._text: Event | None = None
        """The latest reply's text, for as long as it is the last event and so may still grow."""

    @property
    def is_replying(self) -> bool:
        """Say whether the last thing read was part of a reply."""
        return bool(self._held) and (len(self._held) == 1 or self._text is not None)

    def read(self, message: Message) -> None:
        if message.role not in self._roles:
            self._roles.add(message.role)
            self._complain(f"role {message.role[:40]!r} is read as system; expected assistant, user, tool or system")
        if message.role == "assistant":
            self.reply(message)
        elif message.role == "system" and not (self._prompt or self._replied):
            self.instruct(message.text)
        elif message.role != "reasoning" and not self._answers_written_action(message):
            for result in message.results:
                self.answer(result)
            if message.text is not None:
                # Text that comes with a tool result was written by the harness, not by a person.
                outside = message.role == "user" and not message.results and not (self.unattended and self._replied)
                agent = message.name or message.role
                self.add(Event(kind="message", agent=agent, role="user" if outside else "system", text=message.text))

    def instruct(self, prompt: str | None) -> None:
        if prompt != self._prompt and (event := instructions_event(prompt, self.tools)):
            self._prompt, event.agent = prompt, self._agent
            self.add(event)

    def note(self, text: str | None) -> None:
        """Report text that the harness, and not a person, added to the model's input."""
        self.add(Event(kind="message", agent="system", role="system", text=text))

    def reply(self, message: Message, model: Event | None = None, response: str = "", *, more: bool = False) -> None:
        """Take a model's reply, or with `more` or the same `response` id as before, a further part of one."""
        continues = bool(self._held) and (more or (response != "" and response == self._response_id))
        if not continues:
            self.close()
        self._replied, self._agent = True, message.name or self._agent
        if not continues:
            self._response_id = response
            self._held.append(self._placed(model or Event(kind="model")))
        elif model:
            self.set_usage(model)
        if message.text and self._text:
            self._text.text = "\n".join(filter(None, (self._text.text, message.text)))
        elif message.text or not (message.calls or message.served or message.hidden or response or continues):
            self.add(text := Event(kind="message", agent=self._agent, text=message.text or ""))
            self._text = text
        # A tool that the provider runs has its result in the same reply as its call.
        for event in (*message.served, *message.calls, *message.results):
            if event.kind == "call_start":
                event.kind, event.agent, event.time = "tool", self._agent, self.time
                self._unanswered.append(event)
            else:
                self.answer(event)

    def set_usage(self, model: Event) -> None:
        """Replace the latest reply's `model` event with one that has its final token counts."""
        if self._held:
            model.time, model.agent = self._held[0].time, self._held[0].agent
            self._held[0] = self._placed(model)
        else:
            self._held.append(self._placed(model))

    def answer(self, result: Event) -> None:
        """Report a tool's result, together with the call that asked for it."""
        for at, call in enumerate(self._unanswered):
            if call.call_id == result.call_id if call.call_id and result.call_id else result.tool in (None, call.tool):
                call.result, call.error, call.duration = result.result, result.error, result.duration
                if self.time and call.time and self.time > call.time:
                    call.time, call.duration = self.time, call.duration or self.time - call.time
                result = self._unanswered.pop(at)
                break
        self.add(result)

    def add(self, event: Event) -> None:
        """Report an event that is not a message of the conversation."""
        self._text = None
        if self._held:
            self._held.append(self._placed(event))
        else:
            self._emit(self._placed(event))

    def close(self) -> None:
        """Report the latest reply, and the calls that never got a result."""
        for event in (*self._held, *map(self._placed, self._unanswered)):
            self._emit(event)
        self._held, self._unanswered, self._text = [], [], None

    def _answers_written_action(self, turn: Message) -> bool:
        """Take a `user` turn as a tool's result if the reply before it wrote a call in its text."""
        reply = self._text
        if reply is None or turn.role != "user" or turn.results or self._unanswered:
            return False
        answered = answered_action(reply.text, turn.text, self._prompt, unattended=self.unattended)
        if answered:
            reply.text, call = answered
            if not reply.text:
                self._held.pop()
            self.add(call)
        return answered is not None

    def _placed(self, event: Event) -> Event:
        event.run, event.execution, event.conversation = self.run, self.execution, self.conversation
        event.time = event.time or self.time
        if event.kind in ("tool", "handoff", "model"):
            event.agent = event.agent or self._agent
        mark_handoff(event)
        self._agent = event.to or self._agent
        return event
