"""A fingerprint holds an event's sketches, hashed with a secret key, so that it can be sent in place of the text."""

from __future__ import annotations

import hashlib
from array import array
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec

from mastwatch import hints
from mastwatch.events import Event
from mastwatch.progress.numbers import Number
from mastwatch.progress.sketch import CODES, Details, Sketch, codes_in, hash_text, opaque_sketch, sketch

VERSION = 3
"""The first byte of a fingerprint. Raise it whenever the sketch of a text changes."""
_HEADER = bytes([VERSION])
# This is several times the largest that `strip_text` writes. The bytes come from the network, so they need a limit.
_MAX_BYTES = 16_384
_MAX_NUMBERS, _MAX_FIELDS = 20, 16


class Sketches(NamedTuple):
    """`None` is content that was not captured."""

    text: Sketch | None = None
    args: Sketch | None = None
    result: Sketch | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Sketches).decode


def sketches_of(event: Event) -> Sketches:
    """Return the event's sketches. A damaged fingerprint counts as content that was not captured."""
    fingerprint = event.fingerprint
    if fingerprint is None:
        text, args, result = event.text, event.args, event.result
        return Sketches(
            None if text is None else sketch(text, message=True),
            None if args is None else sketch(args),
            None if result is None else sketch(result),
        )
    if is_other_version(fingerprint):
        # Equal content has equal fingerprints in every version, so exact repeats can still be found.
        whole = opaque_sketch(fingerprint)
        return Sketches(None, sketch(""), whole) if event.kind == "tool" else Sketches(whole)
    if len(fingerprint) > _MAX_BYTES:
        return Sketches()
    try:
        sketches = _decode(fingerprint[1:])
    except (ValueError, RecursionError):
        return Sketches()
    return sketches if all(map(_is_valid, sketches)) else Sketches()


def is_other_version(fingerprint: bytes) -> bool:
    """Whether a client from another release wrote the fingerprint, in a format that this one cannot read."""
    return bool(fingerprint) and fingerprint[0] != VERSION


def question_of(text: Sketch) -> set[int]:
    """Return the codes of the words of the question that a message asks, without filler words."""
    if not isinstance(text.source, str):
        return text.source.question
    return codes_in(hints.question(text.source))


def strip_text(event: Event, key: bytes) -> None:
    """Replace the event's text, arguments and result with a fingerprint. All senders of a run need the same key."""
    if event.text is None and event.args is None and event.result is None:
        return
    text, args, result = sketches_of(event)
    parts = (text and _keyed(text, key), args and _keyed(args, key, is_arguments=True), result and _keyed(result, key))
    event.fingerprint = _HEADER + _encode(parts)
    event.text = event.args = event.result = None


@lru_cache(maxsize=4)
def _secrets(key: bytes) -> tuple[bytes, array[int]]:
    """Derive a key for hashes, and a permutation of the codes. Permuting them keeps every comparison as it was."""
    stream = hashlib.shake_256(b"mastwatch fingerprint 3" + key).digest(32 + 8 * CODES)
    ranks = [stream[at : at + 8] for at in range(32, len(stream), 8)]
    return stream[:32], array("H", sorted(range(CODES), key=ranks.__getitem__))


@lru_cache(maxsize=4096)
def _hashed(secret: bytes, value: int) -> int:
    return int.from_bytes(hashlib.blake2s(value.to_bytes(8), key=secret, digest_size=4).digest())


def _keyed(plain: Sketch, key: bytes, *, is_arguments: bool = False) -> Sketch:
    secret, permutation = _secrets(key)
    text = plain.source
    assert isinstance(text, str)
    hashed = partial(_hashed, secret)

    def permuted(codes: set[int]) -> set[int]:
        # A set is encoded in an order that depends on how it was filled, which must not reveal the order of the words.
        return set(sorted(permutation[code] for code in codes))  # noqa: C414

    numbers = [Number(hashed(each.label), hashed(hash_text(repr(each.value))), False) for each in plain.numbers()]
    if is_arguments:
        fields = {hashed(name): (hashed(value), length) for name, (value, length) in plain.fields().items()}
        details = Details(numbers, fields)
    else:
        details = Details(
            numbers,
            question=permuted(question_of(plain)),
            hints=hints.all_in(text),
            stutter=hints.stutter(text),
        )
    words, values, pairs = permuted(plain.words), permuted(plain.values), permuted(plain.pairs)
    return Sketch(hashed(plain.exact), hashed(plain.shape), plain.size, words, values, pairs, plain.long, details)


def _is_valid(part: Sketch | None) -> bool:
    if part is None:
        return True
    details, codes = part.source, (*part.words, *part.values, *part.pairs)
    return (
        isinstance(details, Details)
        and len(details.numbers) <= _MAX_NUMBERS
        and len(details.fields) <= _MAX_FIELDS
        and all(0 <= code < CODES for code in (min(codes, default=0), max(codes, default=0)))
        and 0 <= part.size < 2**32
    )
