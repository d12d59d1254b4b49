"""The order of releases: by version number where their names have one, and otherwise by when they were first seen."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.version import InvalidVersion, Version


def version_of(name: str) -> Version | None:
    try:
        version = Version(name)
    except InvalidVersion:
        return None
    # A commit's hash such as 1234567 or 12345a6 is a valid version too, and says nothing about order.
    return version if len(version.release) > 1 or name.lower().startswith("v") else None


def is_older(name: str, other: str) -> bool | None:
    """Return `None` where the names do not tell, as when they differ only in a build's hash after a `+`."""
    one, another = version_of(name), version_of(other)
    if one is None or another is None:
        return None
    if one != another and Version(one.public) == Version(another.public):
        return None
    return one < another


def known_spelling(name: str, known: Sequence[str]) -> str | None:
    """Return the known release that the name means. `V2.0.0` means `2.0`."""
    if name in known:
        return name
    version = version_of(name)
    same = (
        other for other in known if other.casefold() == name.casefold() or (version and version_of(other) == version)
    )
    return next(same, None)


def in_order(seen: Sequence[str]) -> list[str]:
    """Sort the names that are version numbers among themselves. The others keep the order in which they were seen."""
    versions = {name: version for name in seen if (version := version_of(name))}
    by_version = iter(sorted(versions, key=lambda name: Version(versions[name].public)))
    return [next(by_version) if name in versions else name for name in seen]


def previous(name: str, ordered: Sequence[str]) -> str | None:
    place = ordered.index(name) if name in ordered else 0
    return ordered[place - 1] if place else None
