import shutil
import socket
import threading
from contextlib import ExitStack, closing

import pytest
import uvicorn

from mastwatch.server.app import create_app
from mastwatch.store import Store
from tests.support.rig import Rig


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import chromium

    with chromium() as launched:
        yield launched


@pytest.fixture
def start(browser, tmp_path, empty_sqlite):
    """Serve a new rig with these settings, and return it with a tab on it."""
    from tests.support.browser import tab

    with ExitStack() as stack:

        def started(**settings):
            store = stack.enter_context(closing(Store.at(shutil.copy(empty_sqlite, tmp_path))))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            rig = Rig(store, external_url=url, **settings)
            app = create_app(rig.context, rig.intake, lambda: True)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return rig, stack.enter_context(tab(browser, url))

        yield started
