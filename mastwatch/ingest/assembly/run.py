"""Emit each step of one run once, although a tool call appears in a reply, in its own span and in every later input."""

from __future__ import annotations

from collections import Counter

import msgspec
from xxhash import xxh3_64_digest

from mastwatch.bounded import keep_latest
from mastwatch.events import Event
from mastwatch.handoffs import is_handoff_name, mark_handoff
from mastwatch.ingest.assembly import duplicates
from mastwatch.ingest.assembly.duplicates import Report
from mastwatch.ingest.assembly.naming import Naming
from mastwatch.ingest.observation import Observation

_DIGEST_BYTES = 6
_SEEN_BYTES = 192 * _DIGEST_BYTES
_MAX_OPEN_CALLS = 64
_MAX_STALE_CALLS = 8
_MAX_TASKS = 8
_MAX_INSTRUCTED = 32
_HUMAN_SECONDS = 2.0
"""User text that follows a reply sooner than this is taken to come from the framework, not from a person."""
_ASKS_FOR_TOOLS = ("tool_call", "tool_calls", "tool-calls", "tool_use", "function_call")


class Output(msgspec.Struct):
    events: list[Event] = []
    blind_spots: Counter[str] = msgspec.field(default_factory=Counter)


class OpenCall(msgspec.Struct, array_like=True, gc=False):
    """A call that the model asked for, and that is not yet an event."""

    event: Event
    ran: bool = False
    """Its span has come without a result, which the next model input should show."""


class Run(msgspec.Struct, array_like=True):
    """Stored in checkpoints: add fields at the end, with defaults."""

    key: str
    service: str
    name: str
    execution: str
    release: str
    began_after: float = 0.0
    """When the previous run on the same trace or session ended."""
    latest: float = 0.0
    latest_model: float = 0.0
    ended: float | None = None
    muted: bool = False
    """Whether our own hook reports this run, in which case these events are not emitted."""
    seen: bytes = b""
    """Digests of its latest spans and texts."""

    first_agent: str = ""
    naming: Naming = msgspec.field(default_factory=Naming)
    enclosing: Event | None = None
    """The end of the latest agent span. It is kept because a root span may name no agent, or hide its failure."""

    tasks: dict[str, tuple[str, str, bool]] = {}
    """For each agent: its first task's instructions and opening, and whether its latest call was for that task."""

    calls: list[OpenCall] = []
    has_tool_spans: bool = False
    unmatched_tool_spans: int = 0
    expects_more: bool = False
    last_model: Report | None = None
    last_tool: Report | None = None

    offers: list[str] = []
    """The keys by which a call in another trace may continue this run."""
    siblings: list[str] = []
    """Other conversations in the same trace."""

    reply_missing: bool = False
    """The latest model call came without its reply, so the calls that it asked for are not open."""

    trace: str = ""
    conversation: str = ""
    user: str = ""
    tags: tuple[str, ...] = ()
    introduced: bool = False
    """Whether the trace, conversation, user and tags have been put on an event since they last changed."""
    instructed: dict[str, bytes] = {}
    """A digest of each agent's latest instructions."""
    model_failed: bool = False
    """The latest model call failed, so the next input repeats its input."""
    reported: dict[str, int] = {}
    """How many model calls and tool calls have come in each channel. See `is_first_report`."""

    def is_first_report(self, observed: Observation) -> bool:
        """Count a step from a sender with two channels, and return whether the other has not reported it yet.

        The two reports share no id, but the nth step in each channel is the same step.
        """
        kind = observed.events[0].kind
        most = max(self.reported.get(f"{kind} {channel}", 0) for channel in ("logs", "spans"))
        key = f"{kind} {observed.channel}"
        self.reported[key] = self.reported.get(key, 0) + 1
        return self.reported[key] > most

    def learn_whose(self, head: Event) -> None:
        """Move the conversation, user and tags from an event to the run. The first value of each is kept."""
        if head.conversation or head.user or head.tags:
            whose = self.conversation or head.conversation, self.user or head.user, self.tags or head.tags
            if whose != (self.conversation, self.user, self.tags):
                (self.conversation, self.user, self.tags), self.introduced = whose, False
            head.conversation, head.user, head.tags = "", "", ()

    def knows(self, key: str) -> bool:
        return _digest(key) in self.seen

    def is_new(self, key: str) -> bool:
        """Remember `key`, and return whether it was unknown."""
        digest = _digest(key)
        if digest in self.seen:
            return False
        self.seen = self.seen[-_SEEN_BYTES:] + digest
        return True

    def add_tool(self, observed: Observation, out: Output) -> None:
        event = observed.events[0]
        report = Report(
            observed.span,
            observed.parent,
            observed.start,
            observed.end,
            observed.emitter,
            event.call_id or "",
            event.tool or "",
        )
        if self.last_tool and observed.start < self.last_tool.end and duplicates.same_tool_call(self.last_tool, report):
            return
        self.last_tool, self.has_tool_spans = report, True
        call = self._find_call(event) if self.calls else None
        if call is not None and not event.agent:
            event.agent = call.event.agent
        else:
            event.agent = self.naming.agent(observed, event.agent)
        self.latest = max(self.latest, observed.end)
        if call is None:
            if self.last_model and event.call_id and self.knows(f"inferred {event.call_id}"):
                return
            self.unmatched_tool_spans += 1
        else:
            event.call_id = call.event.call_id or event.call_id
            event.tool = event.tool or call.event.tool
            if event.kind == "tool" and event.args is None:
                event.args = call.event.args
            if event.kind == "tool" and event.result is None and event.args is not None and self.ended is None:
                call.event, call.ran = event, True
                return
            self._remove(call)
        self._emit_call(event, out)

    def add_model(self, observed: Observation, report: Report, out: Output, duplicate: Report | None) -> None:
        """Add a model call. If it duplicates an earlier report, it is not counted again and only adds content."""
        if duplicate is None and self.last_model and duplicates.same_model_call(self.last_model, report):
            duplicate = self.last_model
        if duplicate is not None and (duplicate.has_content or not observed.has_content):
            return
        late, mid_task = observed.end < self.latest_model, self.expects_more
        named = observed.events[0].agent
        agent = "" if observed.session else self.naming.agent(observed, named)
        if not late:
            self._take_results(observed, agent, out)
            self.expects_more = False
        elif not observed.session:
            out.blind_spots["late"] += 1
        if not observed.has_content:
            out.blind_spots["content_missing"] += 1

        replied = False
        for number, event in _numbered(observed):
            event.agent = event.agent if observed.session else agent
            event.id, event.time = f"{observed.span}.{number}", observed.end or None
            if event.kind == "model":
                replied, event.id = True, observed.span
                self.expects_more |= not late and event.stop_reason in _ASKS_FOR_TOOLS
                if event.input_size and not self._same_task(agent, observed, mid_task):
                    # A new task's short input would look like the old one's history shrinking.
                    event.input_size = None
                if duplicate is None:
                    self.model_failed = event.error
                    self._emit(event, out)
            elif event.kind == "instructions":
                if not late and self._instructions_changed(named if observed.inherited_since is None else "", event):
                    event.time = observed.start or None
                    self._emit(event, out)
            elif event.kind == "call_start":
                if not late:
                    self._open(event, out)
            elif event.kind == "tool":
                # A tool event before the model event is a result in the input. One after it was run by the provider.
                if replied:
                    self._emit_call(event, out)
            elif replied or observed.session:
                self._emit(event, out)
            elif not late:
                self._add_input(event, observed, out)
        if not late:
            self.latest_model, self.last_model = observed.end, report
            self.reply_missing = not observed.reply
        self.latest = max(self.latest, observed.end)

    def end(self, observed: Observation, out: Output) -> None:
        for call in self.calls:
            self._give_up(call, out)
        event = msgspec.structs.replace(observed.events[0]) if observed.events else Event(kind="run_end")
        event.id, event.time = observed.span, observed.end or None
        if self.enclosing is not None and not event.agent:
            event.agent = self.enclosing.agent
            if self.enclosing.error and not event.error and (self.enclosing.time or 0) >= self.latest:
                event.error, event.result = True, self.enclosing.result
        self._emit(event, out)
        self.calls, self.last_tool, self.ended = [], None, observed.end

    def flush(self, out: Output, until: float) -> None:
        """Stop waiting for the results of calls that had run by the event time `until`."""
        for call in [call for call in self.calls if call.ran and (call.event.time or 0) <= until]:
            self._remove(call)
            self._emit_call(call.event, out)

    def _same_task(self, agent: str, observed: Observation, mid_task: bool) -> bool:
        """Whether this input continues the agent's first conversation, even if that has been compacted."""
        if agent not in self.tasks and len(self.tasks) >= _MAX_TASKS:
            return False
        # Only their instructions tell nameless agents apart.
        instructions = "" if agent else observed.instructions
        first_instructions, opening, current = self.tasks.get(agent, (instructions, observed.opening, True))
        if instructions != first_instructions:
            return False
        current = observed.opening == opening or (mid_task and current)
        self.tasks[agent] = (instructions, observed.opening if current else opening, current)
        return current

    def _instructions_changed(self, agent: str, told: Event) -> bool:
        digest = instructions_digest(told)
        # Only their instructions tell nameless agents apart.
        key = agent or digest.hex()
        changed = self.instructed.get(key) != digest
        keep_latest(self.instructed, key, digest, _MAX_INSTRUCTED)
        return changed

    def _add_input(self, event: Event, observed: Observation, out: Output) -> None:
        is_new = self.is_new(f"said {event.text}")
        typed = self.last_model is None or observed.start - self.latest >= _HUMAN_SECONDS
        if event.role == "user" and not typed:
            event.role = "system"
        if is_new or event.role == "user":
            event.agent, event.to, event.time = event.role, event.agent or None, observed.start or None
            self._emit(event, out)

    def _find_call(self, event: Event) -> OpenCall | None:
        """Find a tool span's request. The span may have no call id, or one that the framework made up."""
        for call in self.calls:
            if event.call_id and call.event.call_id == event.call_id and not call.ran:
                return call
        waiting = [call for call in self.calls if not call.ran]
        if event.call_id and event.args is not None:
            waiting = [call for call in waiting if not call.event.call_id or call.event.args == event.args]
        if event.kind == "handoff" and not event.tool:
            return next((call for call in waiting if is_handoff_name(call.event.tool)), None)
        named = [call for call in waiting if call.event.tool == event.tool]
        return next((call for call in named if call.event.args == event.args), named[0] if named else None)

    def _take_results(self, observed: Observation, agent: str, out: Output) -> None:
        for number, result in _numbered(observed):
            if result.kind == "model":
                break
            if result.kind != "tool":
                continue
            written = result.args is not None and result.call_id is None
            if not written and (call := self._find_asker(result)):
                self._remove(call)
                event = call.event
                event.result, event.error = result.result, event.error or result.error
                if call.ran:
                    self._emit_call(event, out)
                elif self.unmatched_tool_spans:
                    # A span has reported it, under an id or a name that did not match.
                    self.unmatched_tool_spans -= 1
                else:
                    self.is_new(f"inferred {event.call_id}")
                    event.time = max(event.time or 0, observed.start) or None
                    self._emit_call(event, out)
            elif not (self.model_failed or self.has_tool_spans) if written else self._only_in_history(result):
                event = msgspec.structs.replace(result, id=f"{observed.span}.{number}", agent=agent)
                event.time = observed.start or None
                self._emit_call(event, out)
        if not self.calls:
            return
        for call in [call for call in self.calls if call.ran and call.event.agent == agent]:
            if (call.event.time or 0) <= observed.start:
                self._remove(call)
                self._emit_call(call.event, out)
        if self.has_tool_spans:
            for call in [call for call in self.calls if not call.ran][:-_MAX_STALE_CALLS]:
                self._remove(call)

    def _only_in_history(self, result: Event) -> bool:
        # An input that was cut at the attribute limit may end in the same old result every time.
        unreported = self.reply_missing and not self.has_tool_spans and result.args is not None
        return unreported and self.is_new(f"inferred {result.call_id}")

    def _find_asker(self, result: Event) -> OpenCall | None:
        for call in self.calls:
            asked = call.event
            if result.call_id and asked.call_id:
                if result.call_id == asked.call_id:
                    return call
            elif (call.ran or not self.has_tool_spans) and result.tool in (None, asked.tool):
                return call
        return None

    def _open(self, event: Event, out: Output) -> None:
        event.kind, self.expects_more = "tool", True
        self.calls.append(OpenCall(event))
        if len(self.calls) > _MAX_OPEN_CALLS:
            self._give_up(self.calls.pop(0), out)

    def _give_up(self, call: OpenCall, out: Output) -> None:
        # Where tools have spans, a call without one never ran.
        if call.ran or not self.has_tool_spans:
            self._emit_call(call.event, out)

    def _remove(self, call: OpenCall) -> None:
        self.calls = [other for other in self.calls if other is not call]

    def _emit_call(self, event: Event, out: Output) -> None:
        if event.kind == "tool":
            if event.args is None and (event.result is None or event.error):
                out.blind_spots["content_missing"] += 1
            mark_handoff(event)
        self._emit(event, out)

    def _emit(self, event: Event, out: Output) -> None:
        event.run, event.service, event.execution, event.release = self.name, self.service, self.execution, self.release
        if event.kind == "handoff" and event.to:
            self.naming.acting = event.to
        elif event.kind == "message" and event.role == "assistant":
            # Another agent will get this reply as its input, which must not be emitted as a new message.
            self.is_new(f"said {event.text}")
        if not self.introduced:
            event.conversation, event.user, event.tags = self.conversation, self.user, self.tags
            event.trace_id, self.introduced = self.trace, True
        if not self.muted:
            out.events.append(event)


def _numbered(observed: Observation) -> enumerate[Event]:
    """Number the events so that their ids are the same whether or not repeated instructions were dropped."""
    return enumerate(observed.events, -1 if observed.events[0].kind == "instructions" else 0)


def instructions_digest(event: Event) -> bytes:
    return _digest(f"{event.text} {event.args}")


def _digest(key: str) -> bytes:
    return xxh3_64_digest(key.encode("utf-8", "surrogatepass"))[:_DIGEST_BYTES]
