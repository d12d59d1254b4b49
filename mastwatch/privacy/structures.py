"""Find secrets in JSON, or in a Python or JavaScript literal, whose name is in another field or a header row.

The text may be invalid or truncated, and one structure may be inside a string of another, so no JSON library is used.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mastwatch.privacy.names import is_secret_under, mentions_password, names_secret
from mastwatch.privacy.values import Span, is_plain, quoted

_OPENING = re.compile(r"[\[{(]")
_TOKEN = re.compile(r"""[\[\]{}(),:=]|(?<!\\)\\*+["']|\\++[nrt]|[\w.+-]++""")
_MAX_DEPTH = 64
_MAX_STRING_DEPTH = 3
# A browser tool or a form says in one field which input is meant, and in another what goes into it.
_LABEL_KEY = re.compile(r"(?i:name|label|element|selector|locator|xpath|field|placeholder|target|type|id|key)\Z")
_VALUE_KEY = re.compile(r"(?i:\w*value|val|keys|input|(?:\w+_)?text)|[a-z]+Text")
_LONGEST_TYPED_VALUE = 256


@dataclass(slots=True)
class _Container:
    """A list, tuple or object. Each item is a key, which is empty in a list, and a container or a value's span."""

    items: list[tuple[str, _Container | Span]] = field(default_factory=list)
    key: str = ""
    """The key of the item that comes next."""

    def add(self, value: _Container | Span) -> None:
        self.items.append((self.key, value))
        self.key = ""


def secrets_in_structures(text: str) -> Iterator[Span]:
    for container in _containers(text, 0, len(text), _MAX_STRING_DEPTH):
        yield from _labelled_values(text, container)
        yield from _column_values(text, container)


def _containers(text: str, at: int, end: int, string_depth: int) -> Iterator[_Container]:
    """Yield every container between the two positions, also those inside strings and those that are never closed."""
    stack: list[_Container] = []
    while token := (_TOKEN if stack else _OPENING).search(text, at, end):
        mark, at = token[0], token.end()
        if mark in "[{(":
            inner = _Container()
            if stack:
                stack[-1].add(inner)
            stack.append(inner)
            if len(stack) > _MAX_DEPTH:
                yield stack.pop(0)
        elif mark in ")}]":
            yield stack.pop()
        elif mark in ":=":
            if stack[-1].items and isinstance(key := stack[-1].items[-1][1], tuple):
                stack[-1].items.pop()
                stack[-1].key = text[slice(*key)]
        elif mark[-1] in "\"'":
            if string := quoted(text, token.start()):
                span, at = string
                stack[-1].add(span)
                if string_depth and _OPENING.search(text, *span):
                    yield from _containers(text, span[0], min(span[1], end), string_depth - 1)
        elif mark[0] not in ",\\":
            stack[-1].add(token.span())
    yield from stack


def _labelled_values(text: str, container: _Container) -> Iterator[Span]:
    """Yield each value whose sibling field names a secret, as in `{"element": "Password input", "text": "..."}`."""
    fields = [(key, value) for key, value in container.items if key and isinstance(value, tuple)]
    labels = (text[slice(*span)] for key, span in fields if _LABEL_KEY.search(key))
    label = next((label for label in labels if mentions_password(label) or names_secret(label)), None)
    if label is None:
        return
    for key, (start, end) in fields:
        if _VALUE_KEY.fullmatch(key) and end - start <= _LONGEST_TYPED_VALUE:
            value = text[start:end]
            is_caption = " " in value and is_plain(value) and mentions_password(value)
            if is_secret_under(label, value) and not is_caption:
                yield start, end


def _column_values(text: str, container: _Container) -> Iterator[Span]:
    """Yield the cells of secret columns, in `{"columns": [...], "rows": [...]}` or in rows under a header row."""
    lists = [value for _, value in container.items if isinstance(value, _Container)]
    if len(lists) < 2:
        return
    is_object = bool(container.items[0][0])
    for heading in lists[:_MAX_DEPTH] if is_object else lists[:1]:
        columns = {at: name for at, name in enumerate(_column_names(text, heading)) if names_secret(name)}
        if not columns:
            continue
        others = [each for each in lists if each is not heading]
        rows = [row for each in others for _, row in each.items] if is_object else others
        for row in rows:
            if isinstance(row, _Container) and len(row.items) == len(heading.items):
                for at, name in columns.items():
                    key, cell = row.items[at]
                    if not key and isinstance(cell, tuple) and is_secret_under(name, text[slice(*cell)]):
                        yield cell


def _column_names(text: str, heading: _Container) -> Iterator[str]:
    """A heading is a list of names, or of objects that each have a `name`."""
    for key, value in heading.items:
        name = dict(value.items).get("name") if isinstance(value, _Container) else value
        yield text[slice(*name)] if isinstance(name, tuple) and not key else ""
