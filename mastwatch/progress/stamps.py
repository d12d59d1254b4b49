"""Find the stamps on a run's calls. A *stamp* is an argument such as a request id or a short-lived token."""

from __future__ import annotations

import msgspec

# The id of a record can also be on every call, and differ each time, for as long as only one or two tools are used.
_TOOLS_NEEDED = 3


class Stamps(msgspec.Struct, gc=False):
    """Starts with all the first call's fields, and keeps those that each later call has with another value."""

    values: dict[int, int] = {}
    """By the hash of its name, a hash of each remaining field's latest value. Usually none is left after two calls."""
    routes: tuple[int, ...] = ()
    """Those of the first few tools that were called."""

    def hash_without(self, fields: dict[int, tuple[int, int]], route: int) -> int | None:
        """Take a call's fields, and return a hash that is equal for calls which differ only in their stamps.

        Returns `None` if no field is a stamp, or if all are. A stamp's length is part of the hash, because an id keeps
        its length from call to call and free text does not.
        """
        if self.routes and not self.values:
            return None
        self.values = {
            name: value
            for name, (value, _) in fields.items()
            if not self.routes or self.values.get(name, value) != value
        }
        if route not in self.routes and len(self.routes) < _TOOLS_NEEDED:
            self.routes += (route,)
        if len(self.routes) < _TOOLS_NEEDED or not 0 < len(self.values) < len(fields):
            return None
        kept = ((name, length if name in self.values else value) for name, (value, length) in fields.items())
        return hash((route, frozenset(kept)))
