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
    """Log each audit entry that has not been logged yet.

    The entries are read back from the store, so that the log shows only committed changes, and also shows those that
    `mastwatch token` made directly in the store.
    """
    for entry in audit.take_unlogged(store):
        # JSON keeps an entry on one line, whatever a name or a comment holds.
        logger.info("audit %s", json.dumps(asdict(entry) | {"time": moment(entry.time, "%Y-%m-%dT%H:%M:%SZ")}))
