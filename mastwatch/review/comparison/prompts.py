"""An agent's prompt and tools as lines of text, and which parts of that text stay the same from run to run."""

from __future__ import annotations

import calendar
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, pairwise

from mastwatch.events import as_text, as_value

VARIES = "⟨…⟩"
"""Stands for a date, a time, or words that differ from run to run."""

# Text is fixed if at least this share of the runs have it.
FIXED_SHARE = 0.75
# A phrase ends after about one word in this many.
_PHRASE_WORDS = 3
_LONGEST_LINE_CHARS = 300
# Nearly all lines of a prompt recur in every run, so their hashes are cached.
_CACHED_LINES = 4_096
_LONGEST_CACHED_CHARS = 500

_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+|(?<=[。！？])")
# A word is a run of characters with no space in it. Chinese and Japanese have no spaces, so each character is one.
_WORD = re.compile(r"\s*(?:[\u3000-\u9fff]|[^\s\u3000-\u9fff]+)")
# A date stays the same all day, so comparing runs with each other cannot show that it varies. Dates are recognised by
# their format instead.
_YEAR = re.compile(r"(?<!\d)20(?:1[5-9]|[23]\d)(?!\d)")
_TIME_OR_DAY = re.compile(rf"\d:\d\d|\d/\d+/\d|\b(?:{'|'.join(calendar.day_name)})\b")
_DAY_NUMBER = re.compile(r"\s*\d\d?\D{0,4}")
# The day of the month can be this many words from the year, as in "3 de marzo de 2026" and "2026年3月3日".
_WORDS_AROUND_YEAR = 4


def tools_as_text(definitions: str | None) -> str:
    """Write the tools of an `instructions` event with a line for each tool and for each of its parameters."""
    tools = as_value(definitions)
    if not isinstance(tools, list):
        return definitions or ""
    return "\n".join(line for tool in sorted(map(_tool_lines, tools)) for line in tool)


def _tool_lines(tool: object) -> list[str]:
    if not isinstance(tool, dict):
        return [as_text(tool) or ""]
    name, schema = tool.get("name"), tool.get("parameters")
    lines = [f"{name}: {tool['description']}" if tool.get("description") else str(name)]
    if isinstance(schema, dict) and isinstance(parameters := schema.get("properties"), dict):
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        for parameter, about in sorted(parameters.items()):
            lines.append(f"  {name}.{parameter}{' (required)' * (parameter in required)}: {as_text(about)}")
        schema = {key: value for key, value in schema.items() if key not in ("type", "properties", "required")}
    if schema:
        lines.append(f"  {name}: {as_text(schema)}")
    return lines


def phrases(text: str) -> set[int]:
    """Hash each sentence, and each phrase of a few words in it.

    Where a phrase ends depends only on its last word. So an edit changes only the phrases that it touches, and
    can be seen even in a sentence that also holds a customer's name.
    """
    return set().union(
        *((_cached_phrases if len(line) <= _LONGEST_CACHED_CHARS else _phrases)(line) for line in _lines(text))
    )


def name_as_phrase(name: str) -> int:
    """Hash a model's name whole. A date in it is part of the name."""
    return zlib.crc32(name.encode(errors="replace"))


def _phrases(line: str) -> tuple[int, ...]:
    found = []
    for sentence in _SENTENCE_END.split(line):
        whole = phrase = 0
        for word in _words(sentence):
            encoded = word.strip().encode(errors="replace") + b" "
            whole, phrase = zlib.crc32(encoded, whole), zlib.crc32(encoded, phrase)
            if zlib.crc32(encoded) % _PHRASE_WORDS == 0:
                found.append(phrase)
                phrase = 0
        found += phrase, whole
    return tuple(filter(None, found))


_cached_phrases = lru_cache(_CACHED_LINES)(_phrases)


def _words(line: str) -> list[str]:
    """Split a line into words, each with the space before it, and put `VARIES` in the place of dates and times."""
    words: list[str] = _WORD.findall(line)
    if not (_YEAR.search(line) or _TIME_OR_DAY.search(line)):
        return words
    dated = {place for place, word in enumerate(words) if _TIME_OR_DAY.search(word)}
    for year in (place for place, word in enumerate(words) if _YEAR.search(word)):
        around = range(max(0, year - _WORDS_AROUND_YEAR), min(len(words), year + _WORDS_AROUND_YEAR + 1))
        parts = [year, *(place for place in around if _DAY_NUMBER.fullmatch(words[place]))]
        first = min(parts)
        # The month's name may come first, as in "March 3, 2026" and "March 2026".
        if first and words[first - 1].strip().isalpha() and (first < year or words[year].strip(" .,").isdigit()):
            first -= 1
        dated.update(range(first, max(parts) + 1))
    return _hide(words, dated)


def _hide(words: Sequence[str], places: set[int]) -> list[str]:
    """Replace each group of consecutive words at these positions with one `VARIES`."""
    result: list[str] = []
    for place, word in enumerate(words):
        if place not in places and word.strip() != VARIES:
            result.append(word)
        elif not result or result[-1].strip() != VARIES:
            result.append(word.removesuffix(word.lstrip()) + VARIES)
    return result


class Template:
    """The lines that nearly all of some runs' texts share, with `VARIES` where they differ."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._count = len(texts)
        split = {text: list(_lines(text)) for text in set(texts)}
        texts_as_lines = [split[text] for text in texts]
        # Most lines are in every text, so each distinct line is worked on once.
        words = {line: _words(line) for line in set(chain.from_iterable(split.values()))}
        undated = {line: "".join(of_line) for line, of_line in words.items()}
        self._texts = [{undated[line].strip() for line in lines} for lines in texts_as_lines]
        verbatim = self._common(self._texts)
        pairs = {line: _pairs(of_line) for line, of_line in words.items() if undated[line].strip() not in verbatim}
        common_pairs = self._common(
            (pair for line in lines for pair in pairs.get(line, ())) for lines in texts_as_lines
        )
        outline = undated | {line: _outline(words[line], of_line, common_pairs) for line, of_line in pairs.items()}
        outlines = [[outline[line] for line in lines] for lines in texts_as_lines]
        fixed = self._common(outlines)
        fullest = max(outlines, key=lambda lines: len(fixed.intersection(lines)), default=[])
        self.lines = _without_repeated_gaps(line if line in fixed else VARIES for line in fullest)
        self._patterns = [line for line in self.lines if VARIES in line]

    def sometimes_has(self, line: str) -> bool:
        """Whether a line of another template is in enough of these texts that the two may differ only by chance."""
        if any(fits(line, pattern) for pattern in self._patterns):
            return True
        if VARIES in line:
            having = sum(any(fits(own, line) for own in text) for text in self._texts)
        else:
            having = sum(line.strip() in text for text in self._texts)
        return having > (1 - FIXED_SHARE) * self._count

    def _common(self, texts: Iterable[Iterable[str]]) -> set[str]:
        counts = Counter(chain.from_iterable(map(set, texts)))
        return {part for part, count in counts.items() if count >= FIXED_SHARE * self._count}


def _lines(text: str) -> Iterator[str]:
    """Yield the lines that are not blank. A long paragraph gives a line for each sentence."""
    for line in text.splitlines():
        yield from filter(str.strip, _SENTENCE_END.split(line) if len(line) > _LONGEST_LINE_CHARS else [line])


def _outline(words: Sequence[str], pairs: Sequence[str], common_pairs: set[str]) -> str:
    """Keep each word that usually has the same neighbour on at least one side, and replace the others with `VARIES`."""
    usual = [pair in common_pairs for pair in pairs]
    return "".join(_hide(words, {place for place, sides in enumerate(pairwise(usual)) if not any(sides)}))


def fits(line: str, pattern: str) -> bool:
    """Whether the line is the pattern, with anything in the place of each `VARIES`."""
    first, *rest = pattern.strip().split(VARIES)
    line = line.strip()
    if not rest or not pattern.replace(VARIES, "").strip():
        return line == pattern.strip()
    if not (line.startswith(first) and line.endswith(rest[-1])):
        return False
    at = len(first)
    for part in rest[:-1]:
        if (at := line.find(part, at)) < 0:
            return False
        at += len(part)
    return at <= len(line) - len(rest[-1])


def words_of(line: str) -> list[str]:
    """Split a line into words that keep their leading spaces, so that joining them gives the line again."""
    return _WORD.findall(line)


def _pairs(words: Sequence[str]) -> list[str]:
    """Return each pair of adjacent words, counting the start and the end of the line as words."""
    return list(map("\n".join, pairwise(["", *(word.strip() for word in words), ""])))


def _without_repeated_gaps(lines: Iterable[str]) -> list[str]:
    groups = groupby(lines, lambda line: line.strip() == VARIES)
    return [line for is_gap, group in groups for line in ([VARIES] if is_gap else group)]
