"""API keys that can be recognised by their format alone. The patterns come from Gitleaks (see gitleaks.LICENSE).

To update them: `python -m mastwatch.privacy.known_keys path/to/gitleaks/config/gitleaks.toml`.
"""

from __future__ import annotations

import math
import re
import sys
import tomllib
from collections import Counter
from pathlib import Path

import msgspec

_DATA = Path(__file__).with_name("gitleaks.json")


class KnownKey(msgspec.Struct, omit_defaults=True):
    id: str
    regex: str
    keywords: list[str]
    """The pattern is tried only on a text that contains one of these, in upper or lower case."""
    entropy: float = 0.0
    unless: list[str] = []
    """Patterns for strings that match `regex` but are not keys."""

    def is_key(self, candidate: str) -> bool:
        shares = [count / len(candidate) for count in Counter(candidate).values()]
        entropy = -sum(share * math.log2(share) for share in shares)
        return entropy > self.entropy and not any(re.search(shape, candidate) for shape in self.unless)


def load() -> list[KnownKey]:
    return msgspec.json.decode(_DATA.read_bytes(), type=list[KnownKey])


def convert(config: str) -> list[KnownKey]:
    """Return the Gitleaks rules that match a key's format. `secrets.py` covers those that rely on a name or context."""
    keys = []
    for rule in tomllib.loads(config)["rules"]:
        if "path" in rule or ":{1,3}=" in rule["regex"] or rule["id"].startswith(("curl-", "private-key")):
            continue
        # Gitleaks reads source files. In agents' text a key may follow an escaped line break, or end at a comma.
        regex = re.sub(r"^(\(\?i\))?\\b", r"\1(?:\\b|\\\\[nrt])", rule["regex"])
        regex = regex.replace(r"""(?:[\x60'"\s;]|\\[nr]|$)""", r"(?:\W|$)")
        shapes = [
            shape for allowed in rule.get("allowlists", ()) for shape in allowed.get("regexes", ()) if "{" in shape
        ]
        keys.append(KnownKey(rule["id"], regex, rule["keywords"], rule.get("entropy", 0.0), shapes))
    return keys


if __name__ == "__main__":
    converted = convert(Path(sys.argv[1]).read_text(encoding="utf-8"))
    _DATA.write_bytes(b"[\n" + b",\n".join(map(msgspec.json.encode, converted)) + b"\n]\n")
