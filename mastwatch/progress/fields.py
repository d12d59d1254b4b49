"""Recognise a call that has come before with one field of its arguments changed, such as a request id."""

from __future__ import annotations

import msgspec

from mastwatch.progress.features import Features
from mastwatch.progress.memory import History

_NAMES_KEPT = 32
# Of a call's fields, this many of the most widely used are each tried as the one that changed.
_FIELDS_TRIED = 4


class _FieldUse(msgspec.Struct, array_like=True, gc=False):
    shortest: int
    longest: int
    calls: int = 0
    beside_others: bool = False
    """It has been one of several fields of a call."""


class FieldTracker(msgspec.Struct, gc=False):
    calls: int = 0
    uses: dict[int, _FieldUse] = {}
    """By the hash of the field's name."""

    def measure(
        self, features: Features, fields: dict[int, tuple[int, int]], route: int, history: History, keys: list[int]
    ) -> int | None:
        """Set the features about fields, and add to `keys` a hash of the call without each field.

        Returns the one of those hashes that has come most often, if that is more often than the whole call.
        """
        features.argument_count, found = len(fields), None
        earlier_calls = self.calls
        self._count(fields)
        names = [name for name in fields if name in self.uses and self.uses[name].beside_others]
        if not names:
            # A call's only field is what the call is about, unless calls with more fields have had it too.
            return None
        if len(names) > _FIELDS_TRIED:
            names = sorted(names, key=lambda name: -self.uses[name].calls)[:_FIELDS_TRIED]
        # The fields' hashes are added up, so that subtracting one gives a hash of all the others.
        hashes = {name: hash((name, value)) for name, (value, _) in fields.items()}
        all_fields = sum(hashes.values())
        for name in names:
            use = self.uses[name]
            key = hash((route, name, all_fields - hashes[name]))
            keys.append(key)
            count = history.count(key)
            if count > max(features.same_but_one_field, features.same_action):
                features.same_but_one_field, found = count, key
                features.changed_field_evenness = use.shortest / (use.longest or 1)
                other_calls = earlier_calls - count
                features.changed_field_use = max(use.calls - 1 - count, 0) / other_calls if other_calls > 0 else -1.0
        return found

    def _count(self, fields: dict[int, tuple[int, int]]) -> None:
        self.calls += 1
        for name, (_, length) in fields.items():
            use = self.uses.get(name)
            if use is None:
                if len(self.uses) >= _NAMES_KEPT:
                    del self.uses[min(self.uses, key=lambda name: self.uses[name].calls)]
                use = self.uses[name] = _FieldUse(length, length)
            use.calls += 1
            use.beside_others |= len(fields) > 1
            if length < use.shortest:
                use.shortest = length
            elif length > use.longest:
                use.longest = length
