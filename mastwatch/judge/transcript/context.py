"""The sections that come before the events: the task, the instructions, earlier turns, findings and examples."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from mastwatch.judge.case import Case, Placed, is_action, is_from_user, rule_findings
from mastwatch.judge.transcript.lines import Item, event_item, name

_TOOLS_PER_TURN = 12
_EXCERPTS_PER_EXAMPLE = 3


def task_of(events: Sequence[Placed]) -> list[Item]:
    stated = [placed for placed in events if placed[1].kind == "run_start" and placed[1].text]
    asked = [placed for placed in events if is_from_user(placed[1])]
    return [Item(index, {"event": index}, {"text": event.text or ""}) for index, event in (stated or asked)[:1]]


class Instructions:
    """Each agent's system prompt and tools."""

    def __init__(self, events: Sequence[Placed]) -> None:
        self._versions: dict[str, list[Placed]] = {}
        self._system_messages: dict[tuple[str, str], Placed] = {}
        self._actors = {event.agent for _, event in events if is_action(event)}
        acted: set[str] = set()
        for index, event in events:
            if event.kind == "instructions":
                self._versions.setdefault(event.agent, []).append((index, event))
            elif is_action(event):
                acted.add(event.agent)
            elif event.kind == "message" and event.role == "system" and event.text:
                # A system message that comes once the work has begun is read in its place, as one more event.
                begun = event.agent in acted if event.agent in self._actors else bool(acted)
                if not begun:
                    self._system_messages.setdefault((event.agent, event.text), (index, event))

    @property
    def change(self) -> bool:
        return any(len(versions) > 1 for versions in self._versions.values())

    def at(self, position: int, agents: Collection[str] | None = None) -> list[Item]:
        """Return the instructions in force at an event for these agents.

        Those that name no acting agent apply to all.
        """
        in_force = [
            next((placed for placed in reversed(versions) if placed[0] <= position), versions[0])
            for versions in self._versions.values()
        ]
        return [
            event_item(index, event)
            for index, event in sorted((*self._system_messages.values(), *in_force), key=lambda placed: placed[0])
            if agents is None or event.agent in agents or event.agent not in self._actors
        ]


def earlier_turns_of(case: Case) -> Iterator[Item]:
    """Yield, latest first, what the user said in each turn, the tools that were called and the last reply."""
    for back, events in enumerate(reversed(case.earlier_turns), 1):
        replies = [event for event in events if event.kind == "message" and event.role == "assistant" and event.text]
        for event in replies[-1:]:
            yield Item(-1, {"turn": -back, "agent": name(event.agent)}, {"text": event.text or ""})
        if tools := list(dict.fromkeys(name(event.tool) for event in events if event.tool)):
            yield Item(-1, {"turn": -back, "called": tools[:_TOOLS_PER_TURN]}, {})
        asked = (event.text for event in events if event.kind == "run_start" or is_from_user(event))
        for text in reversed(dict.fromkeys(filter(None, asked))):
            yield Item(-1, {"turn": -back, "role": "user"}, {"text": text})


def examples_of(case: Case) -> Iterator[Item]:
    for example in case.examples:
        finding = example.finding
        texts = {"finding": finding.reasoning or finding.summary}
        if excerpts := [evidence.excerpt for evidence in finding.evidence if evidence.excerpt]:
            texts["evidence"] = " | ".join(excerpts[:_EXCERPTS_PER_EXAMPLE])
        yield Item(-1, {"mode": finding.mode, "marked": "right" if example.right else "wrong"}, texts)


def findings_of(case: Case) -> Iterator[Item]:
    for finding in rule_findings(case.findings):
        fields = {"event": finding.event, "mode": finding.mode, "severity": finding.severity}
        cites = {"cites": [evidence.event for evidence in finding.evidence]} if finding.evidence else {}
        yield Item(-1, {**fields, **cites}, {"summary": finding.summary})
