"""An observation: what one span or log record says about a run, whichever dialect it came in."""

from __future__ import annotations

from typing import Literal

import msgspec

from mastwatch.events import Event
from mastwatch.providers.conversations import Position
from mastwatch.values import matches

Kind = Literal["hook", "tool", "tool_detail", "model", "scope", "log", "hook_claim", "runtime_claim"]
LogPart = Literal["whole", "input", "earlier_reply", "reply"]


def in_scope(service: str, sender_scope: tuple[str, ...]) -> bool:
    """Whether a sender with this `Observation.sender_scope` may affect the service's runs.

    A trace can pass through several teams' services, and one team must neither see nor change another's steps.
    """
    return not sender_scope or matches(service, sender_scope)


class Continuation(msgspec.Struct, gc=False):
    """What joins a request that a gateway reports to the other requests of its conversation."""

    owner: str
    """A digest of the service, API key and user. Requests with different owners are never joined."""
    position: Position
    keys: list[str]
    """The keys that will identify the conversation's next request."""


class Observation(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """A stored format: add fields with defaults, and never rename one.

    Whatever a sender wrote is inside `events`, where it is redacted. Every other string of theirs is a hex id
    or a hash.

    | Kind          | Its events                                                                            |
    |---------------|---------------------------------------------------------------------------------------|
    | hook          | One, complete                                                                         |
    | tool          | The call                                                                              |
    | tool_detail   | More about a call that a `tool` observation with the same `call_key` reports          |
    | model         | In order: results and messages that went in, the call, its reply and its tool calls   |
    | log           | Some of a model call's, for the span whose id it has                                  |
    | scope         | For a span around others: a `run_end` if it names an agent or is a framework's root   |
    |               | span, else a `run_start` if it names a conversation, a user or tags                   |
    | hook_claim    | None. Our hook reports the calls in this trace.                                       |
    | runtime_claim | None. The framework's runtime reports the calls in this trace, with more detail.      |
    """

    route: str
    """The routing key. It is the same for all of a run's observations, so that they reach the same worker."""
    kind: Kind = "hook"
    events: list[Event] = []
    trace: str = ""
    span: str = ""
    parent: str = ""
    start: float = 0.0
    end: float = 0.0
    emitter: str = ""
    """A hash of the instrumentor's name, which tells apart two instrumentors that report the same call."""
    session: str = ""
    """Names the run, where the dialect has something better than the trace."""
    final: bool = False
    """On a root scope: the run is over, even if the model's last reply asked for a tool."""

    has_content: bool = False
    awaits_log: bool = False
    """The emitter always follows this model span with a log record."""
    part: LogPart = "whole"
    response: str = ""
    instructions: str = ""
    opening: str = ""
    """A digest of the conversation's first user message."""
    earlier_reply: str = ""
    """A digest of the last reply in the input. Empty on the first call of a conversation."""
    reply: str = ""
    first_call: str = ""
    """A digest of the id of the conversation's first tool call. It is set when the reply may be missing."""

    channel: Literal["", "logs", "spans"] = ""
    """Whether this step came as a log record or a span, for a sender that may report the same step both ways."""
    awaits_other_channel: bool = False
    """Whether the sender is known to report this step in the other channel too."""
    call_key: str = ""
    """The same in each report of one tool call."""
    continuation: Continuation | None = None

    sender_scope: tuple[str, ...] = ()
    """The service patterns of the token that sent it, or none if that may send for every service."""

    inherited_since: float | None = None
    """If the agent's name was taken from an ancestor span, the time at which that span began."""

    def results(self) -> list[Event]:
        """Return a tool call's result, or the results in a model call's input, without those of provider-run tools."""
        found = []
        for event in self.events:
            if event.kind == "model":
                break
            if event.kind == "tool":
                found.append(event)
        return found
