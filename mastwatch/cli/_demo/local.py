"""The demo's own service, which runs in this process and shares no settings or data with a real one."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mastwatch.cli._demo.history import DAYS, write_history
from mastwatch.cli._demo.judge import scripted_judge
from mastwatch.cli._demo.pages import Webhook, open_webhook
from mastwatch.cli._demo.team import MODEL
from mastwatch.config import load_settings
from mastwatch.server.service import serve
from mastwatch.store import Store

HOST = "127.0.0.1"
# So that a demo left running for weeks does not fill the temporary folder's disk.
STORE_MEGABYTES = 200
SIGNAL_SECONDS = 1.0


def choose_port(wanted: int) -> int:
    """Return `wanted` if it is free, else any port that is."""
    try:
        listener = socket.create_server((HOST, wanted))
    except OSError:
        listener = socket.create_server((HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


def serve_during(show: Callable[[str, Webhook], None], port: int, closing: threading.Event) -> None:
    """Serve while `show` runs with the service's URL, or until a signal, which sets `closing`."""
    # These variables configure a real service, so the demo must not use its store, alert targets or judge budget.
    for name in [name for name in os.environ if name.upper().startswith("MASTWATCH_")]:
        del os.environ[name]
    os.environ.update(no_proxy="*", NO_PROXY="*")
    logging.basicConfig(level=logging.ERROR, format="%(levelname)s %(message)s")
    with (
        tempfile.TemporaryDirectory(prefix="mastwatch-demo-") as folder,
        open_webhook() as webhook,
        scripted_judge() as judge,
        ThreadPoolExecutor(1) as pool,
    ):
        settings = load_settings(
            host=HOST,
            port=port,
            grpc_port=0,
            data_dir=Path(folder),
            webhook=webhook.url,
            detection={"prices": [{"model": MODEL, "input": 3, "output": 15}]},
            second_opinion=True,
            judge=judge,
            retention={"days": 2 * DAYS, "max_megabytes": STORE_MEGABYTES},
        )
        if hasattr(signal, "SIGHUP"):
            # A closed terminal must not leave the store behind.
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
        with contextlib.closing(Store.open(settings)) as store:
            write_history(store, settings, time.time())
        stopped = threading.Event()

        def show_then_stop() -> None:
            try:
                show(f"http://{HOST}:{port}", webhook)
            except Exception:
                # Ctrl-C stops the service first, which makes the demo's requests fail. That is not an error.
                if not stopped.wait(SIGNAL_SECONDS):
                    raise
            finally:
                # The service ignores the signal until it has started, so the signal is repeated.
                while not stopped.is_set():
                    signal.raise_signal(signal.SIGTERM)
                    stopped.wait(SIGNAL_SECONDS)

        showing = pool.submit(show_then_stop)
        try:
            serve(settings, lambda: settings)
        finally:
            closing.set()
            stopped.set()
        showing.result()
