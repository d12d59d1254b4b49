"""Find where a secret value ends, given where it starts. Every search here has a length limit."""

from __future__ import annotations

import re

Span = tuple[int, int]

_MAX_VALUE_CHARS = 8000
_SHORTEST_PASSWORD = 7
_FIELD_NAME = re.compile("(?i:password)[0-9]")
# A quote that is followed by a comma and a space closes a string, as in `print("Password:", value)`.
_OPENING_QUOTE = re.compile(r"""[bfru@]?(\\{0,15})("{3}|'{3}|["'](?!, )|`(?![ .,]))""")
_QUOTE_OR_BREAK = re.compile(r"""(?<!\\)(\\*+)(["'`\n])""")
_CODE = re.compile(r"[\w.]{1,80}[(\[]|(?:none|null|true|false|str|string|self|this)\b|[$<{\[(*`]", re.IGNORECASE)
# Punctuation belongs to the value unless it ends the word or leads to the next `name=`. Chinese and Japanese put no
# space after their commas and full stops, so those always end it.
_BARE = re.compile(
    r"""(?:[^\s"'\\,;&)}\]<\u3001\u3002\uff0c\uff1b]|\\(?![nrt"'\\])"""
    r"""|[,;&)}\]<](?![\s"'\\,;&)}\]/]|$|[\w. -]{1,40}=))++""",
)
_REST_OF_LINE = re.compile(r"""[^\r\n"'\\]*+""")
_BRACED = re.compile(r"""\{([^{}"'\s]{1,200})\}""")
_INSIDE_BRACKETS = re.compile(r"""[\[\]{}()]|(?<!\\)\\*+["']|[:=] *""")
_KEY_END = re.compile(r"\s*:")
_SCHEMA = re.compile(r"""\{[\s\\n"']*(?:type|title|description|anyOf|default|\$ref)\\*["']""")
_PLAIN_WORDS = re.compile(r"(?:(?:[A-Z]?[a-z]++|[A-Z]++)(?![A-Za-z])|[\s_.,:!?()-])*+")
_CHANGE_OF_CLASS = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[a-z0-9])|[0-9](?=[A-Za-z])")


def values_at(text: str, at: int, *, whole_line: bool = False) -> list[Span]:
    """Return the value that starts at `at`, without its quotes, or each value in a list or an object.

    An empty span only says how far the text has been read.
    """
    if text.startswith("[redacted:", at):
        return []
    if string := quoted(text, at):
        return [string[0]]
    if (braced := _BRACED.match(text, at)) and not is_plain(braced[1]):
        return [braced.span(1)]
    if text.startswith(("[", "{", "('", '("'), at):
        return [] if _SCHEMA.match(text, at) else _values_inside(text, at)
    if unclosed := _OPENING_QUOTE.match(text, at):
        at = unclosed.end()
    bare = None if _CODE.match(text, at) else (_REST_OF_LINE if whole_line else _BARE).match(text, at)
    return [bare.span()] if bare else []


def is_plain(value: str) -> bool:
    """Whether the value consists only of ordinary words, as prose and field names do."""
    return _PLAIN_WORDS.fullmatch(value) is not None


def is_random(value: str) -> bool:
    """Whether the value looks random: it switches between lower case, upper case and digits more than names do."""
    changes = len(_CHANGE_OF_CLASS.findall(value))
    return changes >= len(value) * (0.25 if any(map(str.isdigit, value)) else 0.5)


def could_be_password(word: str) -> bool:
    """Say whether a word with a digit could be a password, as `hunter2` could and `sha256` or `password2` could not."""
    return len(word) >= _SHORTEST_PASSWORD and sum(map(str.isalpha, word)) > 2 and not _FIELD_NAME.fullmatch(word)


def quoted(text: str, at: int) -> tuple[Span, int] | None:
    """Return a string's content and where the string ends, in JSON within JSON to any usual depth."""
    opening = _OPENING_QUOTE.match(text, at)
    if opening is None:
        return None
    escapes, quote, start = len(opening[1]), opening[2], opening.end()
    for mark in _QUOTE_OR_BREAK.finditer(text, start, start + _MAX_VALUE_CHARS):
        if mark[2] == "\n" and len(quote) == 1:
            break
        # Each level of nesting doubles the backslashes before a quote that does not close, and adds one.
        if text.startswith(quote, mark.start(2)) and len(mark[1]) % (2 * escapes + 2) == escapes:
            return (start, mark.start(2) - escapes), mark.start(2) + len(quote)
    return None


def _values_inside(text: str, at: int) -> list[Span]:
    spans: list[Span] = []
    depth, limit = 0, at + _MAX_VALUE_CHARS
    while mark := _INSIDE_BRACKETS.search(text, at, limit):
        at = mark.end()
        if mark[0] in "[{(":
            depth += 1
        elif mark[0] in ")}]":
            depth -= 1
        elif mark[0][0] in ":=":
            if not _CODE.match(text, at) and not _OPENING_QUOTE.match(text, at) and (bare := _BARE.match(text, at)):
                spans.append(bare.span())
                at = bare.end()
        elif string := quoted(text, mark.start()):
            span, at = string
            if not _KEY_END.match(text, at):
                spans.append(span)
        else:
            break
        if depth <= 0:
            break
    return [*spans, (at, at)]
