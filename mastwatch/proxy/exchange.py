"""Decide which run and which agent a proxied request belongs to.

A request that continues a conversation stays in its run. Any other begins a run, unless its session has one open. In
that case it is a side call (such as one to generate a title), a sub-agent, or an agent that continues after its history
was compacted.
"""

from __future__ import annotations

import copy

from mastwatch.events import Event
from mastwatch.hooks._recording.current_run import begin
from mastwatch.hooks._recording.exchange import Exchange, PendingToolCall
from mastwatch.hooks._recording.recorder import Call, Recorder
from mastwatch.hooks._safety.faults import RunStopped
from mastwatch.ingest.command_output import read_gemini_footer, read_report
from mastwatch.ingest.text_actions import answered_action
from mastwatch.providers.api import Reply, Request, is_retried
from mastwatch.providers.conversations import hash_of
from mastwatch.providers.history import json_size
from mastwatch.proxy.callers import Caller
from mastwatch.proxy.runs import LiveRun, ProxiedConversation, Runs

SIDE_CALL_AGENT = "helper"
_SUB_AGENT = "sub-agent"
_MAX_ACTION_CHARS = 32_000


class ProxiedExchange(Exchange):
    conversation: ProxiedConversation

    def __init__(self, request: Request, caller: Caller, runs: Runs) -> None:
        request.user, request.session = caller.user or request.user, caller.session or request.session
        super().__init__(request, caller.agent or runs.name, caller.key, caller.connection)
        self.conversations = runs.conversations
        self.owner = f"{self.owner} {caller.service} {caller.run}"
        self._caller, self._runs = caller, runs
        self._session = request.session
        # A named run is one session, whatever sessions the client has within it.
        self._session_key = f"{self.owner} {'' if caller.run else self._session}" if caller.run or self._session else ""
        self.status = 0
        """The status of the upstream's response, or 0 if none came."""
        self._live: LiveRun | None = None
        self._is_branch = False
        """Whether it joins its session's run without continuing a conversation. Its results may be duplicates."""
        self._is_new_agent = False
        """It is a sub-agent's first request."""
        self._repeats_results = False
        """It has results that were reported from an earlier request."""

    def find(self, request: Request) -> ProxiedConversation:
        identity = self._session, self._caller.thread
        found = self.take(
            lambda each: isinstance(each, ProxiedConversation) and (each.session, each.thread) == identity
        )
        conversation = found if isinstance(found, ProxiedConversation) else ProxiedConversation(self.agent, *identity)
        conversation.agent = self._caller.agent or conversation.agent
        conversation.tools = hash_of(request.tools) if request.has_tools else ""
        return conversation

    def enter_run(self, request: Request, user_text: str) -> Recorder:
        conversation, own = self.conversation, self.conversation.live
        live = own if own and (own.recorder or own.stop_reason) else self._runs.of_session(self._session_key)
        if live and live.stop_reason is not None:
            conversation.live = live
            stop = RunStopped(live.stop_reason)
            self.fail(stop)
            raise stop
        if live is None:
            live = self._open_run(request, user_text)
        elif live is own:
            self.run = live.join(conversation)
            self._report_input(request, "" if self.is_resent else user_text, conversation)
        else:
            self._join_session(live, request, user_text)
        # A first request with no tools may be a side call that precedes the agent's, so its run is not the session's.
        if self._session_key and (conversation.tools or self._caller.run or not self.position.is_first):
            self._runs.set_session(self._session_key, live)
        self._live, conversation.is_working, conversation.written_action = live, True, None
        conversation.awaits_retry = False
        live.in_flight += 1
        if not conversation.is_side_call:
            live.error = None
        self._runs.touch(live)
        return live.join(conversation)

    def _open_run(self, request: Request, user_text: str) -> LiveRun:
        recorder = Recorder(self._caller.run or self._runs.name, service=self._caller.service or None)
        recorder.identify(conversation=self._session or request.conversation, user=request.user)
        recorder.start(user_text or None)
        self.conversation.leave_run()
        self.conversation.is_side_call = False
        return self._runs.open(recorder, is_named=bool(self._caller.run))

    def _join_session(self, live: LiveRun, request: Request, user_text: str) -> None:
        conversation, is_unnamed = self.conversation, not self._caller.agent
        agents = [each for each in reversed(live.conversations) if not each.is_side_call]
        in_thread = [each for each in agents if each.thread == conversation.thread]
        alike = (each for each in in_thread if each.tools == conversation.tools)
        earlier = next((each for each in alike if is_unnamed or each.agent == conversation.agent), None)
        delegation = live.delegation_of(user_text) if user_text else None
        has_tools = any(each.tools for each in agents)
        conversation.leave_run()
        self.run, self._is_branch = live.join(conversation), True
        if is_unnamed and has_tools and not conversation.tools and self.position.is_first:
            conversation.is_side_call, conversation.agent = True, SIDE_CALL_AGENT
        elif agents and (delegation or not in_thread):
            self._is_new_agent = True
            if is_unnamed:
                conversation.agent = live.free_name(delegation.sub_agent if delegation else _SUB_AGENT)
            self.run.handoff(
                delegation.agent if delegation else agents[-1].agent, conversation.agent, reason=user_text or None
            )
        else:
            if earlier:
                # It may be a branch of that conversation. Advice is kept only where its message is the same.
                conversation.agent, conversation.advice = earlier.agent, dict(earlier.advice)
            self._report_input(request, user_text, earlier)

    def _report_input(self, request: Request, user_text: str, earlier: ProxiedConversation | None) -> None:
        """Report a user's turn, which for an agent that writes its actions as text is the result of one."""
        action = self.conversation.written_action
        if user_text and action and (matched := answered_action(action, user_text, request.prompt())):
            self.report_tool(PendingToolCall(matched[1]), matched[1])
        elif earlier and self.position.length < earlier.length and not request.is_partial:
            # The history was compacted. Its summary is not input from a person, which would excuse a repeat.
            earlier.is_working = False
            if user_text:
                self.run.message(self.conversation.agent, user_text, role="system")
        elif user_text and not self.conversation.is_side_call:
            begin(self.run.name, user_text, within=self.run)

    def input_size(self, request: Request) -> int | None:
        """The size of the JSON, since the messages are not parsed."""
        if self.conversation.is_side_call:
            return None
        return sum(map(json_size, request.history.items)) + json_size(request.system)

    def advice(self, request: Request) -> dict[int, str]:
        return {} if self.conversation.is_side_call else super().advice(request)

    def place_for_advice(self, request: Request) -> int | None:
        """Give no advice on a branch from an earlier step, such as a summary: the agent would not read it."""
        return None if self._repeats_results else super().place_for_advice(request)

    def report_instructions(self, request: Request) -> None:
        if not self.conversation.is_side_call:
            super().report_instructions(request)

    def report_text(self, text: str) -> None:
        if self.conversation.is_side_call:
            return
        super().report_text(text)
        # An agent that has tools uses them to act, so code in its reply is not treated as an action.
        may_be_action = not self.conversation.tools and len(text) <= _MAX_ACTION_CHARS
        if may_be_action and answered_action(text, "", None, unattended=True):
            self.conversation.written_action = text

    def start_tool(self, call: Event) -> Call | None:
        """Time the call without reporting its start.

        The proxy cannot tell a tool that hangs from a client that has quit, or from a final answer given as a call.
        """
        if self.is_extraction:
            return None
        if self._live and self._session_key:
            self._live.note_call(self.conversation.agent, call)
        timed = Call(self.run, inner=True)
        timed.agent, timed.tool, timed.args = self.conversation.agent, call.tool or "", call.args
        timed.call_id = call.call_id or ""
        return timed

    def report_tool(self, pending: PendingToolCall, result: Event) -> None:
        live = self.conversation.live
        is_known = bool(live and self._session_key and not live.note_result(result))
        # The results in a sub-agent's first request are from its parent's history.
        if self._is_new_agent or (self._is_branch and is_known):
            self._repeats_results = True
            return
        result = copy.copy(result)
        if not read_report(result):
            read_gemini_footer(result)
        self._runs.counts["tool_calls"] += 1
        super().report_tool(pending, result)

    def end_model(self, reply: Reply) -> None:
        super().end_model(reply)
        self._runs.counts["model_calls"] += 1
        if self._runs.on_model_call:
            self._runs.on_model_call(reply.usage.event(model=self.model or None, response_model=reply.model or None))

    def finish(self, error: BaseException | str | None) -> None:
        conversation, live = self.conversation, self.conversation.live
        conversation.is_working = conversation.written_action is not None and error is None
        if live and isinstance(error, RunStopped):
            self._runs.stop(live, error)
            if self._runs.on_refusal:
                self._runs.on_refusal(error.reason, self.position.opening)
        elif live and not conversation.is_side_call:
            live.error = error if isinstance(error, str) else None
            is_final = self.status >= 400 and not is_retried(self.status)
            conversation.awaits_retry = live.error is not None and not is_final

    def expect(self, reply: Reply | None, *, failed: bool) -> None:
        self.leave()
        live = self.conversation.live
        # A refused first request is not remembered, or the same task would be refused in later sessions too.
        if not (live and live.stop_reason is not None and self.position.is_first):
            super().expect(reply, failed=failed)

    def leave(self) -> None:
        """The request is no longer in flight."""
        live, self._live = self._live, None
        if live:
            live.in_flight -= 1
            self._runs.touch(live)
