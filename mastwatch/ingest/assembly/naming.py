"""Work out which agent made a call, when its name is only on an enclosing span that ends later."""

from __future__ import annotations

import msgspec

from mastwatch.ingest.observation import Observation

_MAX_KNOWN = 16


class Naming(msgspec.Struct, array_like=True):
    acting: str = ""
    """The agent that was last named, or handed to."""
    by_instructions: dict[str, str] = {}
    nameless_until: float = 0.0

    def agent(self, observed: Observation, named: str) -> str:
        if observed.inherited_since is not None:
            if observed.instructions and len(self.by_instructions) < _MAX_KNOWN:
                self.by_instructions[observed.instructions] = named
            # A turn that began without a name stays unnamed, or one agent's loop would look like two agents' work.
            if observed.inherited_since > self.nameless_until:
                return named
        elif named:
            self.acting = named
            return named
        elif known := self.by_instructions.get(observed.instructions):
            return known
        if not self.acting:
            self.nameless_until = max(self.nameless_until, observed.end)
        return self.acting
