"""A sketch is the set of hashes that stands for one text when it is compared with others.

Every process computes the same sketch for a text, so sketches can be stored and sent.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Collection, Iterable
from itertools import filterfalse
from struct import pack
from zlib import crc32

import msgspec

from mastwatch.events import as_value
from mastwatch.progress.numbers import Number, numbers_in
from mastwatch.progress.tokens import tokenize, unescaped

CODES = 1 << 14
"""A token's code is its hash modulo this, so that a run's vocabulary fits in a table of this many bytes."""
_MASK = CODES - 1

# Up to these lengths a text is hashed word by word. A longer one is hashed in chunks, which is much faster.
SHORT_CHARS = 600
SHORT_MESSAGE_CHARS = 1200
# Of a long text, only the chunks with the smallest hashes are kept (MinHash), so that similar texts keep similar ones.
_CHUNKS_KEPT = 64
_FEW_CHUNKS = 5
# The service stores this much of each end of a text. Reading no more makes the guard see what the service sees.
_END_CHARS = 8_000
_CUT_MARKER = re.compile(r"\[cut:\w+\]")
# Content of which only a hash is known counts as this many words.
_STAND_IN_WORDS = 32
_FIELDS_KEPT = 16

# A chunk ends at a given character, so the same content gives the same chunks wherever it stands in a text. The
# bytes 0x87 and 0xB5 do for other scripts what "u" does for Latin text.
_CHUNK_ENDS = bytes.maketrans(b"U\n\x87\xb5", b"uuuu")
# Chunks of words leave out punctuation, digits and the letters a to f, so that numbers and hex ids do not change them.
_NOT_IN_WORDS = bytes(byte for byte in range(128) if not "g" <= chr(byte).lower() <= "z" and byte != ord("\n"))
_NOT_DIGITS = bytes(byte for byte in range(256) if not ord("0") <= byte <= ord("9"))
_EMPTY: set[int] = set()


class Details(msgspec.Struct, array_like=True, gc=False):
    """What is read from a text only on demand. A fingerprint carries these in place of the text."""

    numbers: list[Number] = []
    fields: dict[int, tuple[int, int]] = {}
    question: set[int] = set()
    hints: int = 0
    stutter: int = 0


class Sketch(msgspec.Struct, array_like=True, gc=False):
    exact: int
    """A hash of the whole text."""
    shape: int
    """A hash of `words`. It is equal for texts that differ only in their values, or in their order."""
    size: int
    """About how many tokens the text has."""
    words: set[int]
    """The codes of the tokens that are all letters or, for a long text, of its chunks of words."""
    values: set[int]
    """The codes of the tokens with a digit, such as numbers, ids and times or, for a long text, of chunks of digits."""
    pairs: set[int]
    """For a short message, the codes of its pairs of neighbouring tokens."""
    long: bool
    source: str | Details

    @property
    def has_text(self) -> bool:
        """It was made from a text in this process, and did not arrive as a fingerprint."""
        return isinstance(self.source, str)

    def numbers(self) -> list[Number]:
        if not isinstance(self.source, str):
            return self.source.numbers
        return numbers_in(self.source) if self.values else []

    def fields(self) -> dict[int, tuple[int, int]]:
        """For a JSON object, return the hash and the length of each field's value, by the hash of its name."""
        if not isinstance(self.source, str):
            return self.source.fields
        value = as_value(self.source)
        if not isinstance(value, dict) or len(value) > _FIELDS_KEPT:
            return {}
        return {hash_text(name): (hash_text(text := str(item)), len(text)) for name, item in value.items()}


def sketch(text: str, *, message: bool = False) -> Sketch:
    if len(text) > (SHORT_MESSAGE_CHARS if message else SHORT_CHARS):
        chunked = _sketch_in_chunks(text)
        if len(chunked.words) + len(chunked.values) > _FEW_CHUNKS:
            return chunked
        # The text is long only because it says a few things over and over, so its two ends show all its words.
        tokens = tokenize(f"{text[: SHORT_CHARS // 2]} {text[-SHORT_CHARS // 2 :]}")
    else:
        tokens = tokenize(text)
    exact = hash_text(text.strip())
    if b"".join(tokens).isalpha():
        words, values = _codes(tokens), _EMPTY
    else:
        words, values = _codes(filter(bytes.isalpha, tokens)), _codes(filterfalse(bytes.isalpha, tokens))
    if len(text) > 12 * len(tokens) and not values and not text.isspace():
        # In a text that is mostly symbols, such as a progress bar or a game board, the symbols are the content.
        words.add(exact & _MASK)
    if "[cut:" in text:
        words |= _words_cut_out(text)
    # Each token's hash is continued with the next token, which gives a hash of the pair.
    pairs = {code >> 8 & _MASK for code in map(crc32, tokens[1:], map(crc32, tokens))} if message else _EMPTY
    return Sketch(exact, shape_of(words), len(tokens), words, values, pairs, False, text)


def opaque_sketch(content: bytes) -> Sketch:
    """Return a sketch for content that cannot be read. It matches only the sketch of identical content."""
    exact = crc32(content)
    return Sketch(exact, exact, _STAND_IN_WORDS, _stand_in_words(exact), _EMPTY, _EMPTY, True, Details())


def _sketch_in_chunks(text: str) -> Sketch:
    exact, size = hash_text(text), len(text) // 6
    if len(text) > 2 * _END_CHARS:
        unread = _stand_in_words(hash_text(text[_END_CHARS:-_END_CHARS]))
        text = text[:_END_CHARS] + text[-_END_CHARS:]
    else:
        unread = _words_cut_out(text) if "[cut:" in text else _EMPTY
    encoded = unescaped(text).encode("utf-8", "replace")
    words = _codes(encoded.translate(_CHUNK_ENDS, _NOT_IN_WORDS).split(b"u"))
    digits = encoded.translate(None, _NOT_DIGITS)
    values = _sample(_codes(digits.split(b"7"))) if digits else _EMPTY
    if unread:
        return Sketch(exact, shape_of(words | unread), size, _sample(words) | unread, values, _EMPTY, True, text)
    return Sketch(exact, shape_of(words), size, _sample(words), values, _EMPTY, True, text)


def _words_cut_out(text: str) -> set[int]:
    """The marker of a cut holds a hash of what was removed. Two web pages may differ in nothing but that part."""
    marker = _CUT_MARKER.search(text)
    return _stand_in_words(hash_text(marker[0])) if marker else _EMPTY


def _stand_in_words(content_hash: int) -> set[int]:
    return {hash((content_hash, number)) & _MASK for number in range(_STAND_IN_WORDS)}


def _codes(tokens: Iterable[bytes]) -> set[int]:
    return {crc32(token) & _MASK for token in tokens}


def _sample(codes: set[int]) -> set[int]:
    if len(codes) <= _CHUNKS_KEPT:
        return codes
    # Ordering by the low bits spreads the sample over all codes, so that it does not crowd one end of the vocabulary.
    return set(sorted(codes, key=(0xFF).__and__)[:_CHUNKS_KEPT])


def hash_text(text: str) -> int:
    return crc32(text.encode("utf-8", "replace"))


def shape_of(words: set[int]) -> int:
    return hash(frozenset(words)) & 0xFFFFFFFF


def codes_in(text: str) -> set[int]:
    """Return the codes of all the tokens of a text, however long it is."""
    return _codes(tokenize(text))


def packed(codes: Collection[int]) -> bytes:
    """Return codes in a form to keep. A set of them takes forty times the memory."""
    return pack(f"{len(codes)}H", *codes)


def unpacked(codes: bytes) -> set[int]:
    return set(array("H", codes))
