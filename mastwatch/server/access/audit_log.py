"""Copy the audit log's new entries to the service's own log."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict

from mastwatch.store import Store, audit
from mastwatch.wording import moment

logger = logging.getLogger("mastwatch")

LOG_SECONDS = 1


def log_new_entries(store: Store) -> None:
    """They are read back from the store, so the log has committed changes only, and those of `mastwatch token` too."""
    for entry in audit.take_unlogged(store):
        # JSON keeps an entry on one line, whatever a name or a comment holds.
        logger.info("audit %s", json.dumps(asdict(entry) | {"time": moment(entry.time, "%Y-%m-%dT%H:%M:%SZ")}))
