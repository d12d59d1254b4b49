"""Find what a gateway, a shell or a framework adds to every result of a run, whatever the call.

Such additions, like a request id, a host's name or a quota, change from call to call without meaning anything.
"""

from __future__ import annotations

import msgspec

from mastwatch.progress.numbers import Number, Trend
from mastwatch.progress.sketch import Sketch, sketch

# What this many unlike results have in common is taken to be boilerplate.
_UNLIKE_RESULTS = 3
# In a long result, boilerplate is looked for this near the two ends.
_EDGE_CHARS = 150


class Boilerplate(msgspec.Struct, gc=False):
    """Starts with all of the first result, and keeps only what each later one has too. Usually nothing is left."""

    unlike_results: int = 0
    words: set[int] = set()
    counters: dict[int, Trend] = {}
    """By label, the numbers that have changed in every result, and always in the same direction."""

    @property
    def known_words(self) -> set[int]:
        return self.words if self.unlike_results >= _UNLIKE_RESULTS else set()

    def add(self, result: Sketch, *, is_unlike: bool) -> None:
        """Take a result. It `is_unlike` the earlier ones if neither its call nor its shape has come before."""
        if self.unlike_results == 0:
            self.words = _edge_words(result)
            self.counters = {label: Trend(value) for label, value in _by_label(result).items()}
        else:
            if self.words and is_unlike:
                self.words = self.words & _edge_words(result)
            if self.counters:
                self._follow_counters(result)
        self.unlike_results += is_unlike

    def without_counters(self, numbers: list[Number]) -> list[Number]:
        """Leave the run-wide counters out of the numbers of the result that was added last."""
        if not self.counters or self.unlike_results < _UNLIKE_RESULTS:
            return numbers
        counters = {(label, trend.value) for label, trend in self.counters.items()}
        return [number for number in numbers if (number.label, number.value) not in counters]

    def _follow_counters(self, result: Sketch) -> None:
        values = _by_label(result)
        for label, trend in list(self.counters.items()):
            value = values.get(label, trend.value)
            # A fingerprint's numbers are hashes, so their direction means nothing.
            turned = result.has_text and (value - trend.value) * trend.change < 0
            if turned or value == trend.value:
                del self.counters[label]
            else:
                trend.move_to(value, seconds=0.0)


def _edge_words(result: Sketch) -> set[int]:
    text = result.source
    if result.long and isinstance(text, str):
        return sketch(f"{text[:_EDGE_CHARS]} {text[-_EDGE_CHARS:]}").words
    return result.words


def _by_label(result: Sketch) -> dict[int, float]:
    """If a label occurs twice, its first number is used."""
    return {number.label: number.value for number in reversed(result.numbers())}
