"""Prepare events to be sent and stored: remove secrets, limit the length of text, and repair invalid Unicode."""

from __future__ import annotations

import hashlib
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, product
from operator import attrgetter
from typing import Any

from mastwatch.events import MAX_TAGS, Event
from mastwatch.privacy.markers import credential_marker, pseudonym

MAX_NAME_CHARS = 200

# These fields are limited in length but not redacted here. The sender and the service both compute a run's id from some
# of them, and must get the same id.
_NAME_FIELDS = (
    "run",
    "service",
    "execution",
    "release",
    "conversation",
    "trace_id",
    "id",
    "agent",
    "to",
    "tool",
    "call_id",
    "model",
    "response_model",
    "stop_reason",
)
_names_of = attrgetter(*_NAME_FIELDS)

_SURROGATE = re.compile("[\ud800-\udfff]")
_MARKER = re.compile(r"\[redacted:[0-9a-f]{8}\]|\n\[cut:[a-z]{6}\]\n")
# When a text is cut, this many characters are left free for the `[cut:...]` marker and a redaction on each side.
_CUT_ROOM = 64


def _tag(text: str, letters: int = 6) -> str:
    """Return a short hash of the text in letters. It replaces real content, so the detectors must see it as a word."""
    digest = hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=letters).digest()
    return "".join(chr(ord("g") + byte % 20) for byte in digest)


def _storable(text: str) -> str:
    """Replace unpaired surrogates, which UTF-8 cannot encode, and NUL, which PostgreSQL cannot store."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            text = _SURROGATE.sub("\ufffd", text)
    return text.replace("\0", "\ufffd")


def clean_name(name: str) -> str:
    """Return a name that is short enough and valid to store. Different names stay different."""
    storable = _storable(name)
    if len(name) <= MAX_NAME_CHARS and storable == name:
        return name
    return f"{storable[: MAX_NAME_CHARS - 13]}~{_tag(name, letters=12)}"


class Redactor:
    """Redacts the built-in kinds of secret, and whatever the regular expressions in `patterns` match."""

    def __init__(self, patterns: Sequence[str] = (), max_chars: int = 16_000, key: bytes | None = None) -> None:
        """`key` is the key for markers that are hashes of their text. Without it, the default key is used."""
        # RE2 is loaded here, so that importing the package stays light.
        from mastwatch.privacy.secrets import shared_finder
        from mastwatch.privacy.user_patterns import user_pattern

        # Keep the cached functions and not their results, because a fork clears the caches. Calling them now reports an
        # invalid pattern at once.
        self._finder, self._compiled, self._patterns = shared_finder, user_pattern, tuple(patterns)
        self._finder()
        for pattern in self._patterns:
            self._compiled(pattern)
        self._max_chars, self._key = max_chars, key

    def clean(self, event: Event) -> None:
        """Redact, cut and repair the event in place. Cleaning it again changes nothing."""
        if event.text:
            event.text = self._clean_text(event.text)
        if event.args:
            event.args = self._clean_text(event.args)
        if event.result:
            event.result = self._clean_text(event.result)
        self._clean_names([event])

    def clean_all(self, events: Sequence[Event]) -> None:
        """Like `clean`, but faster for many events: one search through all their texts finds the few that need
        changing.
        """
        prefilters = [self._finder().any_candidate, *(self._compiled(pattern).in_lines for pattern in self._patterns)]
        texts = list({text: None for event in events for text in (event.text, event.args, event.result) if text})
        to_clean = texts if None in prefilters else _texts_to_clean(texts, prefilters, self._max_chars)
        cleaned = {text: self._clean_text(text) for text in to_clean}
        for event in events if cleaned else ():
            event.text = event.text and cleaned.get(event.text, event.text)
            event.args = event.args and cleaned.get(event.args, event.args)
            event.result = event.result and cleaned.get(event.result, event.result)
        self._clean_names(events)

    def _clean_names(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.user or event.tags:
                event.user = clean_name(self.redact_name(event.user))
                event.tags = tuple(clean_name(self.redact_name(tag)) for tag in event.tags[:MAX_TAGS])
        # Names rarely need changing, so all of them are checked together before any is handled singly.
        names = list(filter(None, chain.from_iterable(map(_names_of, events))))
        joined = "".join(names)
        if max(map(len, names), default=0) > MAX_NAME_CHARS or _storable(joined) != joined:
            for event, field in product(events, _NAME_FIELDS):
                if name := getattr(event, field):
                    setattr(event, field, clean_name(name))

    def _clean_text(self, text: str) -> str:
        # Redact before cutting, because a secret that has been cut in half is not recognised.
        text = self.redact(_storable(text))
        return text if len(text) <= self._max_chars else self._cut(text)

    def redact(self, text: str) -> str:
        """Return `text` with each secret replaced by `[redacted:TAG]`."""
        return self._redact(text, is_name=False)

    def redact_name(self, name: str) -> str:
        """Like `redact`, for the name of a user or a run.

        The marker is the same in every process that has the same key.
        """
        return self._redact(name, is_name=True)

    def _redact(self, text: str, *, is_name: bool) -> str:
        credentials = self._finder().find(text)
        spans = list(credentials)
        for pattern in map(self._compiled, self._patterns):
            spans += [match.span() for match in pattern.regex.finditer(_storable(text))]
        if not spans:
            return text
        credential_starts = sorted(start for start, _ in credentials)
        pieces, done = [], 0
        for start, end in _outside_markers(_merged(spans), text):
            holds_credential = bisect_left(credential_starts, start) < bisect_left(credential_starts, end)
            hidden = text[start:end]
            is_numbered = not is_name and (holds_credential or not self._patterns)
            pieces += [text[done:start], credential_marker(hidden) if is_numbered else pseudonym(hidden, self._key)]
            done = end
        return "".join([*pieces, text[done:]])

    def _cut(self, text: str) -> str:
        keep = (self._max_chars - _CUT_ROOM) // 2
        if keep <= 0:
            return text[: self._max_chars]
        head_end, tail_start = keep, len(text) - keep
        for marker in _MARKER.finditer(text, max(0, head_end - _CUT_ROOM), head_end + _CUT_ROOM):
            if marker.start() < head_end < marker.end():
                head_end = marker.start()
        for marker in _MARKER.finditer(text, tail_start - _CUT_ROOM, tail_start + _CUT_ROOM):
            if marker.start() < tail_start < marker.end():
                tail_start = marker.end()
        # The tag keeps two texts distinct if they differ only in the part that is cut. The result is redacted again,
        # because the text next to the cut may now look like a secret.
        cut = f"{text[:head_end]}\n[cut:{_tag(text[head_end:tail_start])}]\n{text[tail_start:]}"
        return self.redact(cut)[: self._max_chars]


def _texts_to_clean(texts: list[str], prefilters: list[Any], max_chars: int) -> list[str]:
    """Return the texts that are too long or not storable, or that match one of the RE2 patterns in `prefilters`."""
    found = {text for text in texts if len(text) > max_chars or _storable(text) != text}
    searched = [text for text in texts if text not in found]
    lines = [text.encode() for text in searched]
    joined = b"\n".join([b"", *lines])
    # Each text's range includes the line break before it, because a match at the start of the text may include that.
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    for prefilter in prefilters:
        at = 0
        while at < len(joined) and (match := prefilter.search(joined, at)):
            # A match at the very end, which can only be empty, counts for the last text.
            number = min(bisect_right(starts, match.start()), len(searched))
            found.add(searched[number - 1])
            at = starts[number]
    # Secrets are numbered in the order in which they are met, so that must be the order of the events.
    return [text for text in texts if text in found]


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return merged


def _outside_markers(spans: list[tuple[int, int]], text: str) -> Iterator[tuple[int, int]]:
    """Leave existing markers out of `spans`. Text is redacted in the hook, and then again in the service."""
    markers = _MARKER.finditer(text)
    marker = next(markers, None)
    for start, end in spans:
        while marker and marker.start() < end:
            if start < marker.start():
                yield start, marker.start()
            start = max(start, marker.end())
            if marker.end() > end:
                break
            marker = next(markers, None)
        if start < end:
            yield start, end
