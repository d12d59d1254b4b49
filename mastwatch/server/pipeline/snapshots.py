"""Save a long run's detector state, so that resuming it does not mean replaying all of it."""

from __future__ import annotations

import functools
import hashlib
import logging
from pathlib import Path

import msgspec

import mastwatch
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.suite import Suite

logger = logging.getLogger("mastwatch")


def dump(suite: Suite) -> bytes:
    return _code_digest() + suite.dump()


def load(body: bytes, config: DetectionConfig) -> Suite | None:
    """Return the suite, or `None` if another version of the code wrote it or a custom detector needs the events."""
    version = _code_digest()
    if config.custom or not body.startswith(version):
        return None
    try:
        return Suite.load(body[len(version) :])
    except msgspec.DecodeError as error:
        logger.warning("a snapshot could not be read, so its run is replayed instead: %s", error)
        return None


@functools.cache
def _code_digest() -> bytes:
    """Hash the detectors' code and the loop model, since saved state is valid only for the versions that built it."""
    root = Path(mastwatch.__file__).parent
    paths = (path for folder in ("detectors", "progress") for path in (root / folder).rglob("*"))
    sources = sorted(path for path in paths if path.suffix in (".py", ".json"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()
