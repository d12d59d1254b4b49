"""Compare versions, and say which releases of the client this release of the service supports."""

from __future__ import annotations

from functools import lru_cache

from packaging.version import InvalidVersion, Version

OLDEST_CLIENT = "0.2.0"
"""Raise this when the service stops reading something that an older client sends."""


@lru_cache(maxsize=64)
def is_older(version: str, other: str) -> bool:
    """Compare two versions. A pre-release counts as its release, and a text that is no version is never older."""
    try:
        return Version(Version(version).base_version) < Version(other)
    except InvalidVersion:
        return False
