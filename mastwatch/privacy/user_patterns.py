"""Users' own patterns. They are written for Python's `re` and run on RE2, where no text can make them slow."""

from __future__ import annotations

import functools
import logging
import re
from typing import Any

import re2

logger = logging.getLogger("mastwatch")

_TOKEN = re.compile(r"\\u[0-9a-fA-F]{4}|\\.|\[\^?\]?|\]|\{,(?=\d+\})", re.DOTALL)
# RE2's `\w`, `\d` and `\s` match only ASCII, so they are widened to be like Python's. `\pL` would be exact for `\w`,
# but compiles to a program that is too large when it is repeated.
_CLASSES = {
    r"\w": r"\w\x{C0}-\x{1FFF}\x{2C00}-\x{2DFF}\x{3040}-\x{D7FF}\x{FF10}-\x{FF19}",
    r"\d": r"\p{Nd}",
    r"\s": r"\s\v\p{Z}",
}
_SPELLINGS = {r"\Z": r"\z", "{,": "{0,"}


class UserPattern:
    def __init__(self, pattern: str) -> None:
        """Raises `re.error` for what is not a regular expression."""
        self.regex: Any = re.compile(pattern)
        self.in_lines: Any = None
        """An RE2 pattern for searching many texts joined by line breaks. It finds every text that `regex` would match.
        """
        options = re2.Options()
        options.log_errors = False
        translated = _for_re2(pattern)
        try:
            # RE2 sees no word boundary next to a letter outside ASCII, so it would silently miss such a word.
            if r"\b" in pattern and not pattern.isascii():
                raise re2.error(b"a word boundary beside text outside ASCII")
            self.regex = re2.compile(translated, options)
        except re2.error:
            logger.warning(
                "a pattern to redact needs what RE2 lacks, such as lookaround, so some text may make it slow"
            )
        else:
            if r"\A" not in translated and r"\z" not in translated:
                self.in_lines = re2.compile(f"(?m){translated}", options)


user_pattern = functools.cache(UserPattern)


def _for_re2(pattern: str) -> str:
    in_class = False

    def respell(match: re.Match[str]) -> str:
        nonlocal in_class
        token = match[0]
        if token[0] in "[]":
            in_class = token[0] == "[" and not (in_class and token.endswith("]"))
        elif token in _CLASSES:
            return _CLASSES[token] if in_class else f"[{_CLASSES[token]}]"
        elif token.startswith(r"\u"):
            return rf"\x{{{token[2:]}}}"
        return token if in_class else _SPELLINGS.get(token, token)

    return _TOKEN.sub(respell, pattern)
