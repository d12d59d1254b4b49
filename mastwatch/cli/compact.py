"""`mastwatch compact`"""

from __future__ import annotations

import typer

from mastwatch.cli._shared import ConfigOption, DataDirOption, fail, settings_or_exit
from mastwatch.cli._stored import store_or_exit


def command(data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Rewrite the SQLite store, so that no fragment of deleted text stays in it and its free space is given back.

    A running service returns 503 to senders meanwhile. It needs free disk space of twice the store's size.
    """
    from mastwatch.store import scrubbing

    settings = settings_or_exit(config, data_dir=data_dir)
    if settings.database_url:
        fail("database_url is set: rewrite a PostgreSQL store with VACUUM FULL")
    with store_or_exit(settings) as store:
        scrubbing.merge_search_index(store)
        scrubbing.rewrite(store, in_memory=False)
        if not scrubbing.empty_log(store):
            fail("the store is rewritten, but another program is reading its log; run this again when it is done", 1)
    typer.echo(f"Rewrote {store.location}.")
