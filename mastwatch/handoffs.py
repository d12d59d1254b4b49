"""Tell a handoff from a tool call. Frameworks report both as tool calls, and a handoff follows a naming convention."""

from __future__ import annotations

import re

from mastwatch.events import Event, as_text, as_value

_NAME = re.compile(r"(?:transfer|transfer_back|handoff)_to_(.+)", re.DOTALL)
_NOTES = {"context", "instructions", "message", "reason", "summary", "task", "task_description"}
"""What a handoff passes on. Any other argument marks a real tool, such as `transfer_to_savings(amount)`."""


def is_handoff_name(tool: str | None) -> bool:
    """Say whether a tool is named like a handoff, as `transfer_to_billing` and `handoff_to_agent` are."""
    return _NAME.fullmatch(tool or "") is not None


def mark_handoff(event: Event) -> None:
    """Turn a finished `tool` event into a `handoff` if its name and arguments show that it was one.

    An event with a fingerprint has no arguments to check, so its sender must call this before it removes them.
    """
    named = _NAME.fullmatch(event.tool or "")
    if named is None or event.error or event.kind != "tool" or event.fingerprint:
        return
    args = as_value(event.args) or {}
    if not isinstance(args, dict):
        return
    target = args.pop("agent_name", None) if named[1] == "agent" else named[1]
    if named[1] == "agent" or args.keys() <= _NOTES:
        hand_off(event, as_text(target), as_text(args) if args else None)


def hand_off(event: Event, to: str | None, reason: str | None = None) -> None:
    """Turn a `tool` event into a `handoff`, where the framework itself says that it was one."""
    event.kind, event.to, event.text = "handoff", to, reason
    event.args = event.result = None
