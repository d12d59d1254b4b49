"""A scripted stand-in for the model that gives second opinions. It reads nothing, and knows one scene by its task."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from mastwatch.cli._demo.team import FLAILING_TASK

MODEL = "scripted-judge"
_STUCK = {
    "explanation": "The label printer is unplugged, and the clerk keeps running checks that cannot change that.",
    "verdict": "stuck",
    "since": 3,
}
_UNSURE = {"explanation": "The demo's scripted judge has no answer for this run.", "verdict": "unsure", "since": 0}


class _ChatCompletions(BaseHTTPRequestHandler):
    timeout = 5

    def do_POST(self) -> None:
        question = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_the_scene = FLAILING_TASK.encode() in question and b"Is this run stuck?" in question
        choice = {"message": {"content": json.dumps(_STUCK if is_the_scene else _UNSURE)}, "finish_reason": "stop"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def scripted_judge() -> Iterator[dict[str, Any]]:
    """Serve the script on loopback, and yield the `[judge]` settings that reach it."""
    with HTTPServer(("127.0.0.1", 0), _ChatCompletions) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/v1"
            yield {"backend": "openai", "base_url": url, "model": MODEL, "prices": {MODEL: {"input": 0, "output": 0}}}
        finally:
            server.shutdown()
