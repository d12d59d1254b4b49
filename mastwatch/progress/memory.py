"""What a run has seen so far, in a fixed amount of memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from struct import Struct

import msgspec

from mastwatch.progress.sketch import CODES

# The places where a token can be seen. Each is one bit of the token's byte in the vocabulary.
IN_INPUT = 1
"""In a tool's result or a user's message."""
IN_ARGUMENTS = 2
IN_MESSAGES = 4
AS_PAIR = 8
"""The code is that of a pair of tokens, in a message."""

# The low four bits of a byte are for the current generation, and the high four for the one before it.
_BOTH_GENERATIONS = 0x11
_AS_TOKEN = (IN_INPUT | IN_ARGUMENTS | IN_MESSAGES) * _BOTH_GENERATIONS
_NEXT_GENERATION = bytes(places << 4 & 0xFF for places in range(256))
# A generation ends after this many new codes. In a fuller table, more new tokens would collide with old ones.
_GENERATION_SIZE = 1200

STEPS_KEPT = 128
_HASH = Struct("<q")
_HASHES_PER_STEP = 12
_ROW = Struct(f"<6If{_HASHES_PER_STEP}q")
_PADDING = (0,) * _HASHES_PER_STEP


class Vocabulary(msgspec.Struct, gc=False):
    """The tokens of the run. One that is not seen for one to two generations is forgotten."""

    places: bytearray = msgspec.field(default_factory=lambda: bytearray(CODES))
    """For each code, the places where it was seen."""
    added: int = 0

    def add(self, codes: Collection[int], place: int) -> tuple[int, int]:
        """Record codes as seen in `place`.

        Returns how many are new to the run, and how many the run had been given as input but not yet used in `place`.
        """
        places, new, supplied = self.places, 0, 0
        here, as_input = place * _BOTH_GENERATIONS, IN_INPUT * _BOTH_GENERATIONS
        anywhere = here if place == AS_PAIR else _AS_TOKEN
        for code in codes:
            before = places[code]
            places[code] = before | place
            if not before & anywhere:
                new += 1
            elif not before & here and before & as_input:
                supplied += 1
        self.added += new
        if self.added > _GENERATION_SIZE:
            self.places, self.added = places.translate(_NEXT_GENERATION), 0
        return new, supplied


class Totals(msgspec.Struct, array_like=True, gc=False):
    """Running totals for a run. The difference between two of them is what happened in between."""

    event: int = 0
    """The index of the latest step's event."""
    action_words: int = 0
    result_words: int = 0
    new_calls: int = 0
    numbered_calls: int = 0
    agent_changes: int = 0
    trend: float = 0.0


class History(msgspec.Struct, gc=False):
    """The hashes by which each of the latest steps can be recognised.

    A step is one row of numbers: the run's totals after it, then its hashes. Keeping the rows in one array of
    bytes takes a tenth of the memory of a dict, and a search is still a single call.
    """

    rows: bytearray = bytearray()

    def count(self, key: int) -> int:
        return self.rows.count(_HASH.pack(key))

    def latest(self, key: int) -> tuple[int, Totals] | None:
        """Find the latest step with this hash. Return how many steps have come since, and the run's totals after it."""
        position = self.rows.rfind(_HASH.pack(key))
        if position < 0:
            return None
        row = position // _ROW.size
        totals = Totals(*_ROW.unpack_from(self.rows, row * _ROW.size)[: len(Totals.__struct_fields__)])
        return len(self.rows) // _ROW.size - row - 1, totals

    def add(self, totals: Totals, keys: Sequence[int]) -> None:
        self.rows += _ROW.pack(*msgspec.structs.astuple(totals), *keys, *_PADDING[len(keys) :])
        if len(self.rows) > STEPS_KEPT * _ROW.size:
            del self.rows[: _ROW.size]
