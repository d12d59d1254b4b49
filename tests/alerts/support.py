import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from starlette.testclient import TestClient

from mastwatch.server.app import create_app
from tests.support.rig import Rig

on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@contextmanager
def delivering(rig):
    rig.context.notifier.start()
    try:
        yield
    finally:
        rig.context.notifier.stop(time.monotonic() + 10)


def live_rig(store, **settings):
    """A rig on the real clock, whose alerts wait for nothing unless `alerts` is given."""
    rig = Rig(store, **{"alerts": {"group_interval_seconds": 0, "hold_seconds": 0}, **settings})
    rig.now = time.time()
    return rig


class _Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.heard.append((self.path, self.headers, body))
        status, headers = self.server.answer(body)
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def scripted_receiver(answer=lambda _: (200, {}), address=("127.0.0.1", 0), tls=None):
    """`answer` gives a body's status and headers. `heard` keeps each request's path, headers and body."""
    with ThreadingHTTPServer(address, _Scripted) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answer, server.heard, server.url = answer, [], f"http://{address[0]}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def api_of(rig):
    return TestClient(create_app(rig.context, rig.intake, bool), base_url="http://localhost/api/v1/")
