"""Read loosely typed values, and keep numbers in a range that the store can add up."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

_decode = msgspec.json.Decoder().decode

MAX_COUNT = 10**9
"""No call reads this many tokens or characters, and a billion such counts still fit in 64 bits."""
MAX_TIME = 2**63 / 1e9
"""The last moment that signed 64-bit nanoseconds can hold, in the year 2262."""


def count(value: object) -> int:
    """Return a count of tokens or characters, or 0 for anything that is not one."""
    if type(value) is int and 0 <= value <= MAX_COUNT:
        return value
    if not isinstance(value, int | float | str):
        return 0
    try:
        return max(0, min(int(float(value)), MAX_COUNT))
    except (ValueError, OverflowError):
        return 0


def amount(value: object) -> float | None:
    """Return seconds or dollars, or `None` for anything that is not a plausible number."""
    return float(value) if isinstance(value, int | float) and 0 < value <= MAX_COUNT else None


def objects(value: object) -> list[dict[str, Any]]:
    """Return the objects in a list, and none for any other value."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def digest(*parts: str) -> str:
    """Return a fast hash for comparing texts. Use `stable_id` for an id that is shown or used for routing."""
    return xxh3_64_hexdigest("\x1f".join(parts).encode("utf-8", "surrogatepass"))


def label(value: object) -> str:
    """Return a name or id as text, or "" for anything that is not one."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    # A data frame writes the id 12 as 12.0.
    return str(int(value)) if type(value) is int or (isinstance(value, float) and value.is_integer()) else ""


def tags(value: object) -> tuple[str, ...]:
    """Return tags from a list, an object (as `key=value`), the JSON of either, or a single name."""
    listed = parsed(value)
    if isinstance(listed, dict):
        listed = [f"{key}={item}" for key, item in listed.items()]
    return tuple(filter(None, map(label, listed if isinstance(listed, list) else [value])))


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether the name fits any of these shell-style patterns."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def parsed(value: object) -> Any:
    """Parse JSON text. Any other text or value is returned as it is."""
    if isinstance(value, str):
        try:
            return _decode(value)
        except ValueError:
            # Only the standard parser accepts NaN, and the unpaired surrogates that JavaScript's `slice` leaves.
            if value.lstrip().startswith(("[", "{", '"')):
                with contextlib.suppress(ValueError, RecursionError):
                    return json.loads(value)
        except RecursionError:
            pass
    return value


def dig(value: object, *path: str | int) -> Any:
    """Follow keys and indexes into a JSON value, giving `None` where they lead nowhere."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def field(item: object, name: str) -> Any:
    """Return a mapping's value or an object's attribute, or `None` if it has none of this name."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def first(mapping: dict[str, Any], *keys: str) -> Any:
    """Return the value of the first of these keys that has one."""
    for key in keys:
        if key in mapping and (value := mapping[key]) is not None:
            return value
    return None
