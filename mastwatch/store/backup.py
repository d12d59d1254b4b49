"""Copy an SQLite store while it is in use."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from mastwatch.config import Settings
from mastwatch.store.database import STORE_FILE, Store, StoreError


def back_up(settings: Settings, destination: Path) -> None:
    if settings.database_url:
        raise StoreError("database_url is set: back a PostgreSQL store up with pg_dump")
    # The store is not migrated here, because a backup made just before an upgrade must still open in the old release.
    with closing(Store.at(settings.data_dir / STORE_FILE, create=False)) as store:
        try:
            destination.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise StoreError(f"cannot create {destination}: {error.strerror}") from None
        try:
            # VACUUM INTO reads one consistent snapshot and, with the write-ahead log, blocks no writer.
            with store.read() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(destination),))
        except StoreError:
            destination.unlink()
            raise
