"""How the demo learns of an alert: from its own webhook, or from the API when it uses an existing service."""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

from mastwatch.alerts.alert import LOOPING_ALERT
from mastwatch.cli._probe import Probe, ProbeError


class Page(NamedTuple):
    run_id: str
    firing: bool
    summary: str
    mode: str = ""
    fix: str = ""


class Webhook:
    def __init__(self) -> None:
        self.url = ""
        self.received: deque[Page] = deque(maxlen=1_000)

    def take(self) -> list[Page]:
        return [self.received.popleft() for _ in range(len(self.received))]


@contextmanager
def open_webhook() -> Iterator[Webhook]:
    webhook = Webhook()

    class Receive(BaseHTTPRequestHandler):
        timeout = 5

        def do_POST(self) -> None:
            try:
                alerts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
                for alert in alerts:
                    labels, notes = alert["labels"], alert["annotations"]
                    if labels["alertname"] != LOOPING_ALERT:
                        continue
                    firing, mode = alert["status"] == "firing", labels.get("mode", "")
                    webhook.received.append(
                        Page(labels["run_id"], firing, notes["summary"], mode, notes.get("fix", ""))
                    )
                self.send_response(204)
            except (KeyError, TypeError, ValueError):
                self.send_response(400)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Receive) as server:
        webhook.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield webhook
        finally:
            server.shutdown()


class PageList:
    def __init__(self, probe: Probe, service: str) -> None:
        self._probe, self._service = probe, service
        self._seen: set[str] = set()

    def take(self) -> list[Page]:
        try:
            found = self._probe.api("findings", service=self._service, severity="page")["findings"]
        except ProbeError as error:
            if error.passing:
                return []
            raise
        earlier, self._seen = self._seen, {page["id"] for page in found}
        return [
            Page(page["run_id"], True, f"Run {page['run']}: {page['summary']}", page["mode"] or "", page["fix"])
            for page in reversed(found)
            if page["id"] not in earlier
        ]
