"""Write events as lines of JSON: whole, shortened, or split over several lines. Sizes are in bytes after escaping."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mastwatch.events import Event

_NAME_BYTES = 60
_CUT_NOTE_BYTES = 50
_SHORTEST_TEXT_BYTES = 120
# These characters are escaped, so that no tag and no line break can occur inside a value.
_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<\x85\u2028\u2029"}

Fields = dict[str, object]


class Line(NamedTuple):
    event: int
    json: str
    size: int
    passages: Sequence[str]
    """The continuous passages of the event's text that the line shows. Only these may be quoted as evidence."""
    whole: bool


class Item(NamedTuple):
    """The content of a line, before its texts are shortened to fit."""

    event: int
    fields: Fields
    texts: dict[str, str]

    def line(self, text_bytes: int | None = None) -> Line:
        """Write the line, taking the middle out of each text that is longer than `text_bytes`."""
        fields = dict(self.fields)
        passages: list[str] = []
        for key, text in self.texts.items():
            kept = [text] if text_bytes is None else _both_ends(text, text_bytes)
            fields[key] = f"[... {len(text) - sum(map(len, kept))} characters left out ...]".join(kept)
            passages += kept
        written = as_json(fields)
        return Line(self.event, written, len(written.encode()) + 1, passages, len(passages) == len(self.texts))

    def lines(self, line_bytes: int, text_bytes: int | None = None) -> list[Line]:
        """Write one line or, if that is too long and its texts are whole, as many as they need."""
        line = self.line(text_bytes)
        if line.size <= line_bytes:
            return [line]
        room = max(line_bytes - _size(self.fields) - _CUT_NOTE_BYTES, _SHORTEST_TEXT_BYTES)
        if text_bytes is not None:
            return [self.line(min(text_bytes, room // max(len(self.texts), 1)))]
        return [
            Item(self.event, self.fields | ({"continued": True} if place else {}), {key: piece}).line()
            for key, text in self.texts.items()
            for place, piece in enumerate(_pieces(text, room))
        ] or [line]


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).translate(_ESCAPES)


def name(text: str) -> str:
    return _start(text, _NAME_BYTES)


def shortened(text: str, limit: int) -> str:
    """Return the text on one line, without its middle if it is longer than about `limit` bytes."""
    return "…".join(_both_ends(" ".join(text.split()), limit, note_bytes=0))


def tagged(sections: Mapping[str, Sequence[str]]) -> str:
    """Write a record: each section that has any lines, between its own tags."""
    bodies = ("\n".join((f"<{tag}>", *lines, f"</{tag}>")) for tag, lines in sections.items() if lines)
    return "\n".join(("<record>", *bodies, "</record>"))


def event_item(index: int, event: Event) -> Item:
    fields: Fields = {"event": index, "kind": event.kind}
    fields |= {
        key: name(text) for key, text in (("agent", event.agent), ("to", event.to), ("tool", event.tool)) if text
    }
    if event.kind == "nudge":
        fields["from"] = "operator" if event.role == "user" else "guard"
    elif event.kind == "message" and event.role != "assistant":
        fields["role"] = event.role
    if event.stopped_by:
        fields["stopped_by"] = event.stopped_by
    elif event.error:
        fields["error"] = True
    texts = {
        "text": event.text,
        "tools" if event.kind == "instructions" else "args": event.args,
        "result": event.result,
    }
    return Item(index, fields, {key: text for key, text in texts.items() if text is not None})


def total_size(lines: Iterable[Line]) -> int:
    return sum(line.size for line in lines)


def within(lines: Iterable[Line], room: int) -> list[Line]:
    """Return the first lines, as many as fit."""
    kept = []
    for line in lines:
        room -= line.size
        if room < 0:
            break
        kept.append(line)
    return kept


def fitted(items: Sequence[Item], room: int) -> list[Line]:
    """Cut the longest texts just enough for all the items to fit. If that cannot be done, leave out the last items."""
    whole = within((item.line() for item in items), room)
    if len(whole) == len(items):
        return whole
    items = items[: len(within((item.line(_SHORTEST_TEXT_BYTES) for item in items), room))]
    limits = range(_SHORTEST_TEXT_BYTES, max(room, _SHORTEST_TEXT_BYTES + 1), _CUT_NOTE_BYTES)
    fitting = bisect_right(limits, room, key=lambda limit: total_size(item.line(limit) for item in items))
    return within((item.line(limits[max(fitting - 1, 0)]) for item in items), room)


def _size(value: object) -> int:
    return len(as_json(value).encode())


def _start(text: str, limit: int) -> str:
    start = text[:limit]
    while (size := _size(start)) > limit:
        start = start[: len(start) * limit // size]
    return start


def _pieces(text: str, limit: int) -> Iterator[str]:
    while len(piece := _start(text, limit)) < len(text):
        # Split at the end of a line or a sentence where possible, so that a quotation is seldom divided.
        end = max(piece.rfind(mark, len(piece) // 2) for mark in ("\n", ". ")) + 1 or len(piece)
        yield text[:end]
        text = text[end:]
    yield text


def _both_ends(text: str, limit: int, note_bytes: int = _CUT_NOTE_BYTES) -> list[str]:
    if len(text) <= limit and _size(text) <= limit:
        return [text]
    half = max(limit - note_bytes, 20) // 2
    middle = len(text) // 2
    return [_start(text[:middle], half), _start(text[:middle:-1], half)[::-1]]
