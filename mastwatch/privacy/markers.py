"""The markers that replace redacted text, such as `[redacted:7c41e09b]`.

Different texts get different markers, or three calls with different passwords would look like one call repeated. A job
gets the same markers each time that it is launched, or a job that keeps being relaunched would look like new work. A
marker must not let its reader confirm a guess at the text. It looks like an id, because the detectors ignore ids but
would count a new word as progress.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger("mastwatch")

KEY_VARIABLE = "MASTWATCH_FINGERPRINT_KEY"
_KEY_BYTES = 32
_MAX_NUMBERED_SECRETS = 1_024

_PROCESS_KEY = os.urandom(_KEY_BYTES)
_numbers: dict[str, int] = {}
_next_number = itertools.count()


def credential_marker(secret: str) -> str:
    """Return a marker made from the order in which this process first saw the secret.

    Nothing in it depends on the secret's text, so nobody can use it to test a guess. Once too many secrets have been
    numbered, the marker is a hash under a random key that never leaves the process.
    """
    digest = _digest(secret, _PROCESS_KEY, size=16)
    if digest not in _numbers and len(_numbers) < _MAX_NUMBERED_SECRETS:
        _numbers.setdefault(digest, next(_next_number))
    number = _numbers.get(digest)
    return _marker(digest, _PROCESS_KEY) if number is None else _marker(str(number), b"")


def pseudonym(text: str, key: bytes | None = None) -> str:
    """Return a marker that identifies the text, such as a user's address, in every process that has the same key."""
    return _marker(text, key or default_key())


def key_from(passphrase: str) -> bytes:
    return hashlib.sha256(os.fsencode(passphrase)).digest()


def default_key() -> bytes:
    """Return the key that the environment gives, or else one that this account keeps on this machine."""
    if passphrase := os.environ.get(KEY_VARIABLE):
        return key_from(passphrase)
    return _stored_key(os.environ.get("XDG_STATE_HOME") or "~/.local/state")


@functools.cache
def _stored_key(state_home: str) -> bytes:
    try:
        path = Path(state_home).expanduser() / "mastwatch" / "key"
        if not path.exists():
            _create(path)
        if len(key := path.read_bytes()) == _KEY_BYTES:
            return key
        problem = f"{path} does not hold a key"
    except (OSError, RuntimeError) as error:
        problem = str(error)
    logger.warning(
        "mastwatch cannot keep a key (%s), so what it redacts will look different in each process; set %s",
        problem,
        KEY_VARIABLE,
    )
    return _PROCESS_KEY


def _create(path: Path) -> None:
    """Write the key to a temporary file and link that into place, so that processes which start together agree."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(os.urandom(_KEY_BYTES))
        draft.flush()
        os.link(draft.name, path)


def _marker(text: str, key: bytes) -> str:
    return f"[redacted:{_digest(text, key, size=4)}]"


def _digest(text: str, key: bytes, *, size: int) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=size, key=key).hexdigest()
