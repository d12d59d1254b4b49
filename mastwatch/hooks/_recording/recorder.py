"""Turn what happens in one run into events. The only exception that leaves this module is a stop."""

from __future__ import annotations

import itertools
import os
import random
import time
from collections.abc import Hashable
from typing import Any

from mastwatch.bounded import keep_latest
from mastwatch.events import DEFAULT_SERVICE, Event, Role, run_id
from mastwatch.handoffs import mark_handoff
from mastwatch.hooks._recording import nested_calls, process
from mastwatch.hooks._recording.third_party_reader import ThirdPartyReader
from mastwatch.hooks._safety.faults import catch_faults, catches_faults, log_once, stop_in
from mastwatch.hooks._safety.table import CappedTable
from mastwatch.hooks._safety.values import (
    as_count,
    as_name,
    as_tags,
    failure,
    is_failure,
    outcome_of,
    shorten,
    snapshot,
)
from mastwatch.hooks._steering.run_steering import Steering
from mastwatch.privacy.redact import clean_name

MAX_OPEN_CALLS = 1_000
MAX_ANCESTORS = 16
# The most tool names, and the most agent names, that one run keeps track of.
_MAX_NAMES = 256

_ROLES = ("assistant", "user", "system")
_serial = itertools.count()
# Call ids come from here because `os.urandom` releases the GIL, and the calling thread could wait up to 5 ms to get it
# back from a busy thread.
_random_ids = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random_ids.seed)


class Recorder:
    """Records the part of one run that happens in this process. Any thread may use it."""

    def __init__(
        self,
        name: object,
        parent: Recorder | None = None,
        *,
        service: str | None = None,
        execution: str | None = None,
        ancestors: tuple[str, ...] = (),
    ) -> None:
        """Given an `execution`, continue a run that another process began and will end."""
        client = process.active
        self.serial = next(_serial)
        self.name = "run"
        self.service = clean_name(service or (client.service if client else DEFAULT_SERVICE))
        self.execution = execution or os.urandom(16).hex()
        self.parent = parent
        self.ended = False
        self.can_stop = True
        """Cleared by a hook that has no way to call `check` in this run."""
        self.in_block = False
        """Whether the run is inside a `mastwatch.run()` or `mastwatch.resume()` block."""
        self.hooked = False
        """Whether a framework's hook reports the run's calls. If so, third-party spans are not read as well."""
        self._third_party: ThirdPartyReader | None = None
        self.last_agent = ""
        self.last_text: str | None = None
        self.decorated_tools: set[str] = set()
        self._reported_directly: set[object] = set()
        self.open_calls: CappedTable[Call, None] = CappedTable(MAX_OPEN_CALLS)
        self.conversation = ""
        self.user: str = parent.user if parent else ""
        self.tags: tuple[str, ...] = parent.tags if parent else ()
        self._identity_is_new = True
        self._process = os.getpid()
        self._began_elsewhere = execution is not None
        self._started = time.monotonic()
        self._deferred_start: list[Event] = []
        self._instructions: dict[str, int] = {}
        self._has_reported_end = self._is_paused = self._was_resumed = self._reports_models = False
        self.request: Hashable = (self.service, execution)
        """Identifies what the run was asked to do. Runs with the same request may be waiting for each other."""
        self.replied_from = 0.0
        """The time at which the model started its latest reply in this run."""
        with catch_faults:
            # The id must be the one that the service computes, so the name takes its final form here.
            text = as_name(name).strip()
            self.name = clean_name(client.redactor.redact_name(text) if client and not execution else text) or "run"
        self.ids: tuple[str, ...] = (
            run_id(self.service, self.name, self.execution),
            *(parent.ids[:MAX_ANCESTORS] if parent else ancestors),
        )
        """The id of this run, then of each run that it is nested in."""
        sources = (client.guard, client.stops, client.settings) if client else (None, None, None)
        self.steering: Steering = Steering(
            self.name, self.service, self.ids, parent.steering if parent else None, *sources
        )
        if execution:
            self.steering.inherit_stop(nested_calls.stop_for(self.request, time.time()))
        if client is None:
            log_once("unwatched", "mastwatch.watch() has not been called, so runs are not reported")

    @catches_faults
    def identify(self, conversation: object = None, user: object = None, tags: object = None) -> None:
        """Set the run's conversation, user and tags. The first conversation and user are kept, and tags accumulate."""
        known = self.conversation, self.user, self.tags
        self.conversation = self.conversation or as_name(conversation)
        self.user = self.user or as_name(user)
        if tags:
            self.tags = as_tags((*self.tags, *as_tags(tags)))
        self._identity_is_new |= known != (self.conversation, self.user, self.tags)

    @catches_faults
    def start(self, task: object = None, *, lazy: bool = False) -> None:
        """Report the run's start. With `lazy`, that waits for its first event, so an empty run is never reported."""
        event = Event(kind="run_start", role="user", text=snapshot(task), time=time.time())
        self.request = self.service, self.user, hash(event.text)
        if event.text:
            self.steering.inherit_stop(nested_calls.stop_for(self.request, time.time()))
        if lazy:
            self._deferred_start.append(event)
        else:
            self.emit(event)

    @catches_faults
    def end(self, error: object = None) -> None:
        if self.ended:
            return
        self.ended = True
        for call, _ in self.open_calls.items():
            call.abandon()
        if self._third_party:
            with catch_faults:
                self._third_party.close()
        self.steering.stop_listening(keep_polling=self._began_elsewhere)
        # A forked child shares its parent's run, and must not end it.
        if not self._began_elsewhere and self._process == os.getpid() and not self._deferred_start:
            event = Event(kind="run_end", result=snapshot(error), error=error is not None, resumed=self._was_resumed)
            event.duration = None if self._has_reported_end else time.monotonic() - self._started
            self._has_reported_end = True
            self._is_paused &= error is None
            if stop := self.steering.raised or stop_in(error):
                event.stopped_by = "guard" if stop.finding else "operator"
            # Repeat the conversation, user and tags, in case the event that first carried them was dropped.
            self._identity_is_new = True
            self.emit(event)
        if (client := process.active) and client.sender:
            client.sender.wait_if_killable()

    @catches_faults
    def reopen(self) -> None:
        """Continue a run that has ended, because its work is still going on. The caller must end it again."""
        self.ended = False
        self.steering.listen()

    @catches_faults
    def resume(self) -> None:
        """End the pause. If the run has already ended, report that again, so that the service stops waiting."""
        if self._is_paused:
            self._is_paused, self._was_resumed = False, True
            if self.ended:
                self.reopen()
                self.end()

    @catches_faults
    def pause(self, agent: object = "", reason: object = None) -> None:
        """Say that the run waits for a person. Its next event ends the pause."""
        self.emit(Event(kind="pause", agent=as_name(agent), role="system", text=snapshot(reason)))
        self._is_paused, self._was_resumed = True, False
        self.steering.stop_listening(keep_polling=True, paused=True)

    def check(self) -> None:
        """Raise `RunStopped` if this run, or one that it is nested in, must stop. Never waits."""
        self.steering.check()

    def enforce(self, max_swallowed: int = 2) -> None:
        """Like `check`, for places where a framework may swallow `RunStopped`.

        Inside a `mastwatch.run()` block, a stop that follows `max_swallowed` swallowed ones is a `ForcedStop`.
        """
        if self.in_block and not self.ended:
            self.steering.enforce(max_swallowed)
        else:
            self.steering.check()

    @catches_faults
    def advice(self, agent: str | None = None) -> str | None:
        """Return any waiting advice, and report it as delivered. The caller must add it to the model's input."""
        nudges = self.steering.take_advice(agent)
        if not nudges:
            return None
        text = "\n\n".join(nudge.text or "" for nudge in nudges)
        for nudge in nudges:
            nudge.agent = agent or self.last_agent
            self.emit(nudge)
        return text

    @catches_faults
    def instructions(self, agent: object, prompt: object, tools: object = None) -> None:
        """Report an agent's system prompt and its list of tools, if they are new or have changed."""
        name, text, listed = as_name(agent), snapshot(prompt) or None, snapshot(tools or None)
        digest = hash((text, listed))
        if self._instructions.get(name) != digest:
            # Imported here so that `import mastwatch` stays quick.
            from mastwatch.ingest.instructions import instructions_event

            keep_latest(self._instructions, name, digest, _MAX_NAMES)
            if event := instructions_event(text, listed):
                event.agent = name
                self.emit(event)

    def is_calling(self, tool: str | None) -> bool:
        """Whether a framework's hook has a call open to this tool, or for `None` to a model."""
        return any(call.tool == tool and not call.inner for call, _ in self.open_calls.items())

    @catches_faults
    def message(self, agent: object, text: object, *, to: object = None, role: Role = "assistant") -> None:
        event = Event(
            kind="message",
            agent=as_name(agent),
            text=snapshot(text),
            to=as_name(to) or None,
            role=role if role in _ROLES else "assistant",
        )
        if event.role == "assistant":
            self.last_text = event.text
        self.emit(event)

    @catches_faults
    def tool(
        self,
        agent: object,
        tool: object,
        *,
        args: object = None,
        result: object = None,
        error: object = False,
        call_id: object = None,
        duration: float | None = None,
    ) -> None:
        """Report a finished tool call. `error` is a flag, or an exception whose text replaces a missing result."""
        self.emit(
            Event(
                kind="tool",
                agent=as_name(agent),
                tool=as_name(tool),
                args=snapshot(args, as_args=True),
                result=outcome_of(result, error),
                error=is_failure(error),
                call_id=as_name(call_id) or None,
                duration=duration,
            )
        )

    @catches_faults
    def model(
        self,
        agent: object,
        model: object = None,
        *,
        response_model: object = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cache_write_1h_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        input_size: int | None = None,
        output_size: int | None = None,
        stop_reason: object = None,
        error: object = False,
        call_id: object = None,
        duration: float | None = None,
    ) -> None:
        self.emit(
            Event(
                kind="model",
                agent=as_name(agent),
                model=as_name(model) or None,
                response_model=as_name(response_model) or None,
                input_tokens=as_count(input_tokens) or 0,
                output_tokens=as_count(output_tokens) or 0,
                cache_read_tokens=as_count(cache_read_tokens) or 0,
                cache_write_tokens=as_count(cache_write_tokens) or 0,
                cache_write_1h_tokens=as_count(cache_write_1h_tokens) or 0,
                reasoning_tokens=as_count(reasoning_tokens) or 0,
                input_size=as_count(input_size),
                output_size=as_count(output_size),
                stop_reason=as_name(stop_reason) or None,
                result=outcome_of(None, error),
                error=is_failure(error),
                call_id=as_name(call_id) or None,
                duration=duration,
            )
        )

    @catches_faults
    def handoff(
        self, agent: object, to: object, *, reason: object = None, call_id: object = None, duration: float | None = None
    ) -> None:
        self.emit(
            Event(
                kind="handoff",
                agent=as_name(agent),
                to=as_name(to),
                text=snapshot(reason),
                call_id=as_name(call_id) or None,
                duration=duration,
            )
        )

    def start_tool(
        self, agent: object, tool: object, args: object = None, *, call_id: object = None, inner: bool = False
    ) -> Call:
        """Report the start of a tool call.

        `inner` marks a call that a decorator or a model client's hook reports, as opposed to a framework's hook.
        """
        call = Call(self, inner)
        with catch_faults:
            call.tool, call.args = as_name(tool), snapshot(args, as_args=True)
            call.report_start(agent, call_id)
        return call

    def start_model(
        self, agent: object, model: object = None, *, input_size: int | None = None, inner: bool = False
    ) -> Call:
        call = Call(self, inner)
        with catch_faults:
            call.model, call.input_size = as_name(model) or None, input_size
            call.report_start(agent, None)
        return call

    def third_party_reader(self) -> ThirdPartyReader:
        """Return the reader that reports other instrumentors' spans as steps of this run."""
        self._third_party = self._third_party or ThirdPartyReader(self._report_third_party)
        return self._third_party

    def _report_third_party(self, event: Event, claims_trace: int) -> None:
        self.identify(event.conversation, event.user, event.tags)
        self.emit(event, third_party=True, claims_trace=claims_trace)

    def emit(self, event: Event, *, third_party: bool = False, claims_trace: int | None = None) -> None:
        """Complete an event, show it to the guard, and queue it for sending.

        `third_party` marks an event that was read from another instrumentor's span. `claims_trace` is the id of the
        application's own trace, whose reports of the same calls the service then ignores. It defaults to the current
        trace, and 0 names none.
        """
        client = process.active
        if client is None:
            return
        # What the user reports, such as a decorated tool, must not count again from another instrumentor's span.
        subject = event.tool or ("model" if event.kind == "call_start" else event.kind, event.role)
        if third_party and subject in self._reported_directly:
            return
        if not third_party and len(self._reported_directly) < _MAX_NAMES:
            self._reported_directly.add(subject)
        if self._deferred_start:
            deferred, self._deferred_start = self._deferred_start, []
            for start in deferred:
                self.emit(start)
        event.run, event.service, event.execution = self.name, self.service, self.execution
        event.release, event.stoppable = client.release, self.can_stop and self.steering.is_stoppable
        event.time = event.time or time.time()
        if self._identity_is_new:
            self._identity_is_new = False
            event.conversation, event.user, event.tags = self.conversation, self.user, self.tags
        if event.agent and event.role == "assistant":
            self.last_agent = event.agent
        if event.kind == "model":
            self.replied_from, self._reports_models = event.time - (event.duration or 0.0), True
        elif event.kind == "message" and event.role == "assistant" and not self._reports_models:
            self.replied_from = event.time
        mark_handoff(event)
        shorten(event)
        self.steering.observe(event)
        if client.sender:
            client.sender.put(event, claims_trace)
            # A pool's worker normally waits for its events to be sent when its run ends. A forked worker never ends the
            # run that it inherited, so it waits after each step.
            if client.sender.is_killable and self._process != os.getpid() and event.kind != "call_start":
                client.sender.wait_if_killable()


class Call:
    """A tool or model call that has started. The first `end_*` counts, and later ones do nothing.

    An exception that leaves `with call:` ends it.
    """

    __slots__ = ("_signature", "_started", "agent", "args", "call_id", "inner", "input_size", "model", "run", "tool")

    def __init__(self, run: Recorder, inner: bool) -> None:
        self.run, self.inner = run, inner
        self.agent = self.call_id = ""
        self.tool: str | None = None
        self.args: str | None = None
        self.model: str | None = None
        self.input_size: int | None = None
        self._signature: int | None = None
        self._started: float | None = time.monotonic()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self.interrupt(error)

    def report_start(self, agent: object, call_id: object) -> None:
        self.agent, self.call_id = as_name(agent), as_name(call_id) or f"{_random_ids.getrandbits(64):016x}"
        run, now = self.run, time.time()
        run.open_calls[self] = None
        event = Event(kind="call_start", time=now, agent=self.agent, tool=self.tool, model=self.model)
        event.call_id = self.call_id
        # Calls whose arguments are not known cannot be said to be identical.
        if self.args is not None:
            self._signature = hash((self.tool, self.args))
            event.identical_calls_waiting = nested_calls.start_call(run.request, self._signature, run.replied_from, now)
        run.emit(event)
        if event.identical_calls_waiting and (stop := run.steering.guard_stop):
            nested_calls.stop_next_level(run.request, stop, now)

    def end_tool(self, result: object = None, *, error: object = False) -> None:
        if ending := self._close():
            self.run.tool(self.agent, self.tool, args=self.args, result=result, error=error, **ending)

    def end_handoff(self, to: object, *, reason: object = None) -> None:
        """End a tool call that turned out to pass control to another agent."""
        if ending := self._close():
            self.run.handoff(self.agent, to, reason=reason, **ending)

    def end_model(self, *, model: object = None, **outcome: Any) -> None:
        """`outcome` takes the keywords of `Recorder.model`."""
        if ending := self._close():
            self.run.model(self.agent, model or self.model, **{"input_size": self.input_size, **outcome, **ending})

    def interrupt(self, error: BaseException | None) -> None:
        """End a call that raised. One that was cancelled has not failed."""
        if self.tool is None:
            self.end_model(error=failure(error))
        else:
            self.end_tool(error=failure(error))

    def abandon(self) -> None:
        """End a call that was cancelled or paused, so that it counts as neither failed nor hung."""
        self.interrupt(None)

    def _close(self) -> dict[str, Any] | None:
        started, self._started = self._started, None
        self.run.open_calls.pop(self)
        if started is not None and self._signature is not None:
            nested_calls.end_call(self.run.request, self._signature)
        return None if started is None else {"call_id": self.call_id, "duration": time.monotonic() - started}
