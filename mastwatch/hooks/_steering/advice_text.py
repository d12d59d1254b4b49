"""The text of advice. Advice is what is added to a model's input: a nudge from the guard, or an operator's note."""

from __future__ import annotations

import json
from collections.abc import Callable

from mastwatch.events import Event
from mastwatch.findings import SECOND_OPINION, Finding
from mastwatch.hooks._safety.faults import logger
from mastwatch.providers.advice import SEPARATOR

DEFAULT_NUDGE = (
    "[Loop warning] You have repeated {what} {count} times, and nothing new has come of it. {outcome} "
    "Doing it again will not help. Try a different approach, or give up and say what is blocking you. {warning}"
)
_LAST_WARNING = "This is the last warning: if you go on, the run will be stopped."
_QUOTED_CHARS = 200
_STEPS_NAMED = 6
_VARIED = ("reworded_call", "failing_variations")


def remove(text: str, advice: str) -> str:
    """Undo `providers.advice.append`, also where the text has since been put into JSON."""
    for piece in (SEPARATOR + advice, advice):
        for spelling in (piece, json.dumps(piece)[1:-1], json.dumps(piece, ensure_ascii=False)[1:-1]):
            text = text.replace(spelling, "")
    return text


def from_operator(note: str) -> str:
    return f"[Note from the operator] {note}"


class NudgeText:
    """Writes nudges from the default template, or from the user's template or function."""

    def __init__(self, custom: str | Callable[[Finding], str] | None) -> None:
        self._function = custom if callable(custom) else None
        self._template = DEFAULT_NUDGE if custom is None or callable(custom) else custom
        try:
            self._template.format(what="", count=0, outcome="", warning="")
        except (LookupError, ValueError, AttributeError, TypeError):
            fields = "{what}, {count}, {outcome} and {warning}"
            raise ValueError(f"nudge must be a function, or text whose only fields are {fields}") from None

    def write(self, loop: Finding, step: Event, *, last: bool) -> str:
        """Return the nudge for a loop whose latest step is `step`. `last` says that no further nudge will follow."""
        if self._function:
            try:
                return str(self._function(loop) or "")
            except Exception:
                logger.exception("the nudge function failed; the default text is used")
        warning = _LAST_WARNING if last else ""
        if loop.detector == SECOND_OPINION:
            what, outcome = "the same kind of step", f'A reviewer of your steps says: "{loop.reasoning}"'
        else:
            what, outcome = _describe_repeat(loop, step), _describe_outcome(step)
        return self._template.format(what=what, count=loop.count, outcome=outcome, warning=warning).strip()


def _describe_repeat(loop: Finding, step: Event) -> str:
    if len(loop.cycle) > 1:
        return f"the steps ({'; '.join(loop.cycle[:_STEPS_NAMED])})"
    if step.kind == "tool":
        call = f"{step.tool}({_cut(step.args or '')})"
        return f"variations of the call {call}" if loop.pattern in _VARIED else f"the call {call}"
    if step.kind == "model":
        return "a reply that is cut off at the output limit"
    return "this handoff" if step.kind == "handoff" else "the same message"


def _describe_outcome(step: Event) -> str:
    if step.kind == "tool" and step.result is not None:
        return f'{step.tool} keeps {"failing with" if step.error else "returning"}: "{_cut(step.result)}".'
    return f'The latest was: "{_cut(step.text)}".' if step.text else "The task has not moved."


def _cut(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _QUOTED_CHARS else text[: _QUOTED_CHARS - 1] + "…"
