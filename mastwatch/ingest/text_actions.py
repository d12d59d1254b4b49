"""Agents that write their actions in a reply's text, and get each result back as a `user` turn.

A person can answer a reply that holds code, too. So a turn is a result only if the reply holds an action, and either
the turn is laid out as a program's output or the system prompt showed the model how to write that action.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from mastwatch.events import Event, canonical_args
from mastwatch.values import first, label, parsed

_SEARCHED_CHARS = 100_000
_MAX_BLOCKS = 16
_FENCE = re.compile(r"```([\w+-]{0,40})[ \t]*\r?\n")
_FENCE_END = re.compile(r"\n[ \t]*```(?![\w`+-])")
_CLOSING_TAG = re.compile(r"</([A-Za-z_][\w-]{0,60})>\Z")
_FUNCTION = re.compile(r"""(?:=| name=["'])([\w.-]{1,100})""")
_ACTION_LINE = re.compile(r"^(?:Action|Act)(?: \d{1,6})?:[ \t]*([\w.-]{0,100})", re.MULTILINE)
_ACTION_INPUT = re.compile(r"\A\s*Action Input:")
_OUTPUT = re.compile(
    r"\s*(?:<[\w-]{0,30}(?:return|exit|output|result|response|observation)"
    r"|[\[{]?\s*\"?(?:observation|execution result|(?:tool|code) (?:output|result)|(?:exit|return)[ _]?code)"
    r"(?: \d+| of \[[^\]\n]{1,100}\])?[\]\"]?(?::|\r?\n))",
    re.IGNORECASE,
)
_COUNTED_OBSERVATION = re.compile(r"\A\s*Observation \d+:\s*")
_EXIT_CODE = re.compile(r"(?:(?:exit|return)[ _]?code|exited with code)\W{1,4}(\d+)", re.IGNORECASE)
_EXIT_CODE_WITHIN = 120


class Action(NamedTuple):
    tool: str
    args: object
    marker: str
    """The text that a system prompt would contain if it told the model to write actions this way."""
    prose: str
    """The reply without the action."""
    alone: bool
    """Whether the reply ends with this action and has no other, as when a model stops to wait for the result."""


def answered_action(
    reply: str | None, turn: str | None, system_prompt: str | None, *, unattended: bool = False
) -> tuple[str, Event] | None:
    """If the user `turn` is the result of an action in `reply`, return the reply's prose and the finished call.

    In an `unattended` run there is no person whose answer it could be.
    """
    prompt = system_prompt or ""
    if not reply or turn is None or (action := _find_action(reply, prompt)) is None:
        return None
    if not (unattended or _OUTPUT.match(turn) or (action.alone and action.marker in prompt)):
        return None
    # A step's number would make equal results differ.
    result = _COUNTED_OBSERVATION.sub("", turn)
    call = Event(kind="tool", tool=action.tool, args=canonical_args(action.args), result=result, error=failed(result))
    return action.prose, call


def failed(result: str) -> bool:
    """Say whether a command's output opens with an exit code other than zero."""
    code = _EXIT_CODE.search(result, 0, _EXIT_CODE_WITHIN)
    return code is not None and bool(code[1].strip("0"))


def _find_action(reply: str, prompt: str) -> Action | None:
    reply = reply[:_SEARCHED_CHARS].rstrip()
    return _tagged(reply) or _fenced(reply, prompt) or _labelled(reply) or _bare(reply)


def _tagged(reply: str) -> Action | None:
    """`<execute_bash>ls</execute_bash>`, or `<function=bash>...</function>`."""
    closing = _CLOSING_TAG.search(reply, max(0, len(reply) - 64))
    opening = closing and re.search(rf"<{closing[1]}([ =][^<>]{{0,200}})?>", reply)
    if not closing or not opening:
        return None
    named = _FUNCTION.match(opening[1] or "")
    call = _call(named[1] if named else closing[1], reply[opening.end() : closing.start()])
    return Action(*call, f"<{closing[1]}", reply[: opening.start()].strip(), alone=True)


def _fenced(reply: str, prompt: str) -> Action | None:
    """The last fenced block, of those in the language that the prompt shows if there are any."""
    blocks: list[tuple[re.Match[str], re.Match[str]]] = []
    at = 0
    while (opening := _FENCE.search(reply, at)) and (closing := _FENCE_END.search(reply, opening.end() - 1)):
        blocks.append((opening, closing))
        at = closing.end()
        del blocks[:-_MAX_BLOCKS]
    if not blocks:
        return None
    opening, closing = max(reversed(blocks), key=lambda block: f"```{block[0][1]}\n" in prompt)
    prose = (reply[: opening.start()] + reply[closing.end() :]).strip()
    call = _call(opening[1] or "command", reply[opening.end() : closing.start()])
    return Action(*call, f"```{opening[1]}", prose, alone=len(blocks) == 1 and at == len(reply))


def _labelled(reply: str) -> Action | None:
    """ReAct's `Action: search[Oslo]`, or `Action: search` and then `Action Input: Oslo`."""
    line = _ACTION_LINE.search(reply)
    if line is None:
        return None
    rest = _ACTION_INPUT.sub("", reply[line.end() :]).partition("\nObservation")[0]
    return Action(*_call(line[1] or "action", rest), "Action:", reply[: line.start()].strip(), alone=True)


def _bare(reply: str) -> Action | None:
    """A reply that is one JSON object. Unless it names a tool and its arguments, it may be an answer to a person."""
    value = parsed(reply)
    if not isinstance(value, dict) or not value:
        return None
    tool, args = _call("action", reply)
    return Action(tool, args, f'"{next(iter(value))}"', "", alone=args != value)


def _call(tool: str, body: str) -> tuple[str, object]:
    value = parsed(body.strip())
    if not isinstance(value, dict):
        return tool, {"command": body.strip()}
    name = label(first(value, "name", "tool", "tool_name", "action"))
    args = first(value, "arguments", "args", "parameters", "input", "tool_input", "action_input")
    return (name, args) if name and args is not None else (tool, value)
