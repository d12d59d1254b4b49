"""Split text of any language into tokens.

Text is first respelled in ASCII. Bytes can then be split and hashed by functions written in C, which is several
times faster than a regular expression.
"""

from __future__ import annotations

import re
import unicodedata

# These scripts are written without spaces, so each character is taken as a word: Thai to Tibetan, Myanmar, Khmer,
# kana and the ideographs.
_UNSPACED = ((0x0E00, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF), (0xF900, 0xFAFF))
_SPELLINGS_KEPT = 20_000
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_JSON_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
# A table for `bytes.translate` that lower-cases letters, keeps digits and turns all else into spaces.
_LETTERS_AND_DIGITS = bytes(ord(chr(byte).lower()) if byte < 128 and chr(byte).isalnum() else 32 for byte in range(256))


class _Spellings(dict[int, str]):
    """A table for `str.translate` that gives each character an ASCII spelling. It fills as characters are met."""

    def __missing__(self, point: int) -> str:
        char = chr(point)
        category = unicodedata.category(char)
        if category == "Nd":
            spelling = str(unicodedata.digit(char))
        elif category[0] not in "LM" and category != "So":
            spelling = " "
        else:
            # The code point is written in base 20, with the letters g to z as its digits.
            spelling = "".join(chr(ord("g") + ord(char.lower()[0]) // 20**place % 20) for place in range(4))
            if category == "So" or point > 0xFFFF or any(low <= point <= high for low, high in _UNSPACED):
                spelling = f" {spelling} "
        if len(self) < _SPELLINGS_KEPT:
            self[point] = spelling
        return spelling


_SPELLINGS = _Spellings()


def unescaped(text: str) -> str:
    """Remove a terminal's colour codes and decode JSON's escapes, since a tool's result is often one or the other."""
    if "\\" in text:
        if "\\u" in text:
            text = _JSON_ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else "\n", text)
        else:
            text = text.replace("\\n", "\n").replace("\\t", "\t")
    return _TERMINAL_CODE.sub("", text) if "\x1b" in text else text


def as_ascii(text: str) -> bytes:
    text = unescaped(text)
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: match[0].translate(_SPELLINGS), text)
    return text.encode()


def tokenize(text: str) -> list[bytes]:
    """Return the runs of letters and digits in a text, in lower case."""
    return as_ascii(text).translate(_LETTERS_AND_DIGITS).split()
