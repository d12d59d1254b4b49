"""Remember across a restart that a target was told of an outage. A file is used because the store may be down."""

from __future__ import annotations

import logging
import os
from pathlib import Path

import msgspec

from mastwatch.alerts.alert import Alert
from mastwatch.events import stable_id

logger = logging.getLogger("mastwatch")

# The file always has this size and is written in place, so that a full disk has room for it.
_FILE_BYTES = 2_048


class OutageFile:
    def __init__(self, data_dir: Path, target: str) -> None:
        self._path = data_dir / f"outage-{stable_id(target)}.json"

    def load(self) -> Alert | None:
        """Return the alert that was firing when the service last stopped. If none was, reserve the room for one."""
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Alert | None)
        except (OSError, msgspec.DecodeError):
            if self._path.parent.is_dir():
                self.save(None)
            return None

    def save(self, alert: Alert | None) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(msgspec.json.encode(alert).ljust(_FILE_BYTES))
                file.truncate()
        except OSError as error:
            if alert:
                logger.warning("the outage alert will not resolve if the service restarts first: %s", error)
