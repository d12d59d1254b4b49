"""Remove deleted text from SQLite's files.

SQLite overwrites a deleted row in place (`secure_delete`), but copies of it stay in three other places: the
write-ahead log, the search index, and the unused space of a page from which SQLite once moved the row.
"""

from __future__ import annotations

import time

from mastwatch.store.database import LOCK_WAIT_SECONDS, Store

# Writers wait while the log is emptied, so this gives up quickly if a long read is using it.
LOG_WAIT_MILLISECONDS = 200
INDEX_PAGES_PER_STEP = 200
YIELD_SECONDS = 0.02


def empty_log(store: Store) -> bool:
    """Copy the write-ahead log into the file and truncate it. Return false if a reader prevented that."""
    with store.read() as connection:
        # This does nearly all of the copying, and blocks nobody.
        connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
    with store.sole_writer() as connection:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={LOG_WAIT_MILLISECONDS}")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={LOCK_WAIT_SECONDS * 1000}")


def merge_search_index(store: Store) -> None:
    """The index only marks a deleted run's words as gone, until its segments are merged. This merges all of them."""
    # A negative number of pages starts a merge of every segment, and a positive one carries it on.
    pages = -INDEX_PAGES_PER_STEP
    while True:
        with store.write() as connection:
            before = connection.exec_driver_sql("SELECT total_changes()").scalar_one()
            connection.exec_driver_sql("INSERT INTO run_trigrams (run_trigrams, rank) VALUES ('merge', ?)", (pages,))
            # The command itself counts as one change.
            if connection.exec_driver_sql("SELECT total_changes()").scalar_one() - before < 2:
                return
        pages = INDEX_PAGES_PER_STEP
        time.sleep(YIELD_SECONDS)


def rewrite(store: Store, *, in_memory: bool) -> None:
    """Rebuild the file from its live rows. Every writer waits until that is done."""
    with store.sole_writer() as connection:
        connection.exec_driver_sql(f"PRAGMA temp_store={'MEMORY' if in_memory else 'FILE'}")
        connection.exec_driver_sql("VACUUM")
