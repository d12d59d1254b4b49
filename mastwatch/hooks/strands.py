"""Watch Strands: `Agent(..., hooks=[Hook()])`, or the same on a `Swarm` or `Graph`, which covers its agents.

One outermost invocation is one run. An interrupt pauses it until the same agent or team is invoked again.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

from strands import hooks

from mastwatch.handoffs import is_handoff_name
from mastwatch.hooks._frameworks.input_advice import advised
from mastwatch.hooks._recording.content import result_of, size, text_of
from mastwatch.hooks._recording.invocation import Invocation, end_model, enter, report_instructions
from mastwatch.hooks._recording.recorder import Call
from mastwatch.hooks._safety.faults import catches_faults, stop_in
from mastwatch.hooks._safety.table import CappedTable
from mastwatch.providers.usage import token_counts
from mastwatch.values import field

__all__ = ["Hook"]

_MODEL = object()
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()
"""The registries that have the callbacks, so that a second hook adds none."""
_invocations: CappedTable[int, Invocation] = CappedTable()
"""The open invocations, by the `id` of their agent or team. Each has only one invocation at a time."""
_teams: CappedTable[int, Invocation] = CappedTable()
"""The team's invocation, by the `id` of each member that is taking its turn."""


class Hook(hooks.HookProvider):  # type: ignore[misc]
    def register_hooks(self, registry: hooks.HookRegistry, **_: Any) -> None:
        if registry not in _hooked:
            _hooked.add(registry)
            for event, callback in _CALLBACKS.items():
                registry.add_callback(event, catches_faults(callback))


def _start(owner: Any, name: str, task: object, agent: str | None = None, **identity: Any) -> None:
    team = _teams.get(id(owner))
    # A member's task is only the team's task plus what the others have said, so it is not reported as user input.
    task, within = (None, team.run) if team else (task, None)
    _invocations[id(owner)] = Invocation(name, task, agent=agent, within=within, resumes=weakref.ref(owner), **identity)


def _finish(owner: Any, *, interrupted: bool, error: BaseException | None) -> None:
    if (invocation := _invocations.pop(id(owner))) is None:
        return
    stop = stop_in(error) if error else None
    if not interrupted:
        invocation.end(stop or error)
    elif id(owner) in _teams:
        invocation.suspend(weakref.ref(owner))
    else:
        invocation.pause(weakref.ref(owner))
    # Strands wraps what a hook raises in an error of its own.
    if stop:
        raise stop from None


def _before_agent(event: Any) -> None:
    agent, attributes = event.agent, event.agent.trace_attributes
    task = text_of([text_of(message["content"]) for message in event.messages or () if message["role"] == "user"])
    conversation = attributes.get("session.id") or agent.session_id
    _start(agent, agent.name, task or None, agent.name, conversation=conversation, user=attributes.get("user.id"))


def _after_agent(event: Any) -> None:
    # The event does not carry the error, but it is sent while that error is being handled.
    error = sys.exception() if event.result is None else None
    _finish(event.agent, interrupted=field(event.result, "stop_reason") == "interrupt", error=error)


def _before_team(event: Any) -> None:
    team = event.source
    _start(team, team.id, None, conversation=getattr(team.session_manager, "session_id", None))


def _before_node(event: Any) -> None:
    if invocation := _invocations.get(id(event.source)):
        member = event.source.nodes[event.node_id].executor
        if not (invocation.run.last_agent or invocation.is_resumed):
            invocation.run.message("user", text_of(event.source.state.task), role="user")
        if hasattr(member, "hooks"):
            member.hooks.add_hook(Hook())
            _teams[id(member)] = invocation


def _after_node(event: Any) -> None:
    _teams.pop(id(event.source.nodes[event.node_id].executor))


def _after_team(event: Any) -> None:
    team, error = event.source, sys.exception()
    status = (field(team.state, "completion_status") or team.state.status).value
    if status == "failed" and error is None and (invocation := _invocations.get(id(team))):
        # A swarm turns a member's exception into a failed status. Check whether that exception was a stop.
        try:
            invocation.run.check()
            error = RuntimeError("the team failed")
        except RuntimeError as stop:
            error = stop
    _finish(team, interrupted=status == "interrupted", error=error)


def _before_model(event: Any) -> None:
    agent = event.agent
    if invocation := _invocations.get(id(agent)):
        run = invocation.run
        run.check()
        report_instructions(run, agent.name, agent.system_prompt, agent.tool_registry.get_all_tools_config().values())
        input_size = size(agent.messages) + size(agent.system_prompt)
        # The model gets a copy of the agent's history, so the advice must be put into that history, where it stays.
        if messages := advised(run, agent.name, agent.messages, _append):
            agent.messages[:] = messages
        model = field(agent.model.get_config(), "model_id")
        invocation.calls[_MODEL] = enter(run.start_model(agent.name, model, input_size=input_size))


def _after_model(event: Any) -> None:
    if call := _open_call(event, _MODEL):
        if (reply := event.stop_response) is None:
            call.interrupt(event.exception)
            return
        content, usage = reply.message["content"], field(reply.message.get("metadata"), "usage")
        end_model(
            call, text_of(content), output_size=size(content), stop_reason=reply.stop_reason, **token_counts(usage)
        )


def _before_tool(event: Any) -> None:
    if invocation := _invocations.get(id(event.agent)):
        use = event.tool_use
        enter(invocation.start_tool(event.agent.name, use["name"], use["input"], use["toolUseId"]))


def _after_tool(event: Any) -> None:
    use, failed = event.tool_use, event.result["status"] == "error"
    if call := _open_call(event, use["toolUseId"]):
        if is_handoff_name(use["name"]) and not failed and (to := field(use["input"], "agent_name")):
            call.end_handoff(to, reason=use["input"].get("message"))
        else:
            call.end_tool(result_of(event.result["content"]), error=failed)


def _open_call(event: Any, key: object) -> Call | None:
    invocation = _invocations.get(id(event.agent))
    return invocation.calls.pop(key) if invocation else None


def _append(message: Any, text: str) -> Any:
    if message["role"] != "user" or not message["content"]:
        return None
    *rest, last = message["content"]
    if result := last.get("toolResult"):
        return {
            **message,
            "content": [*rest, {"toolResult": {**result, "content": [*result["content"], {"text": text}]}}],
        }
    return {**message, "content": [*rest, last, {"text": text}]}


_CALLBACKS = {
    hooks.BeforeInvocationEvent: _before_agent,
    hooks.AfterInvocationEvent: _after_agent,
    hooks.BeforeMultiAgentInvocationEvent: _before_team,
    hooks.AfterMultiAgentInvocationEvent: _after_team,
    hooks.BeforeNodeCallEvent: _before_node,
    hooks.AfterNodeCallEvent: _after_node,
    hooks.BeforeModelCallEvent: _before_model,
    hooks.AfterModelCallEvent: _after_model,
    hooks.BeforeToolCallEvent: _before_tool,
    hooks.AfterToolCallEvent: _after_tool,
}
