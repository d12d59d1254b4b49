"""Read a reply from the bytes of an HTTP response, or from the object that an SDK made of them."""

from __future__ import annotations

from typing import Any

from mastwatch.providers import usage
from mastwatch.providers.api import Api, Reply
from mastwatch.values import field, parsed

MAX_REPLY_BYTES = 32 * 2**20
"""Room for the longest reply that a model can stream. What comes after it is not read."""


class ReplyReader:
    """Takes a response's body in pieces of any size, after decompression.

    The body itself shows whether it is JSON or server-sent events. Some servers, such as the one for Codex with a
    ChatGPT account, send a stream with no content type, and clients read it all the same.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._stream = api.stream()
        self._is_streamed: bool | None = None
        self._unread = bytearray()
        self._data: list[bytes] = []
        self._size = 0

    @property
    def is_complete(self) -> bool:
        return self._stream.is_complete

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            return
        self._unread += chunk
        if self._is_streamed is None and (start := chunk.lstrip()):
            self._is_streamed = not start.startswith((b"{", b"["))
        if self._is_streamed and (end := chunk.rfind(b"\n")) >= 0:
            end += len(self._unread) - len(chunk) + 1
            lines = bytes(self._unread[:end]).splitlines()
            del self._unread[:end]
            self._read_lines(lines)

    def reply(self) -> Reply:
        """Return the reply, or as much of it as has come."""
        if self._is_streamed:
            self._read_lines([*bytes(self._unread).splitlines(), b""])
        else:
            body = parsed(self._unread.decode(errors="replace"))
            if isinstance(body, dict):
                return self._api.read_reply(body)
            # Unless it is asked for server-sent events, Gemini streams one JSON list of them.
            for event in body if isinstance(body, list) else ():
                self._stream.add(event)
        self._unread.clear()
        reply = self._api.read_reply(self._stream.body())
        reply.is_cut = not (self.is_complete or reply.stop_reason)
        return reply

    def _read_lines(self, lines: list[bytes]) -> None:
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line and self._data:
                text, self._data = b"\n".join(self._data).strip().decode(errors="replace"), []
                self._stream.add(parsed(text))


def reply_outcome(reply: object) -> dict[str, Any]:
    """Return the model, stop reason and token counts of a provider's reply that a framework passes on untouched.

    The keys are the keywords of `Recorder.model`.
    """
    choice = next(iter(field(reply, "choices") or ()), None)
    return {
        "model": field(reply, "model"),
        "stop_reason": field(choice, "finish_reason")
        or field(reply, "stop_reason")
        or field(field(reply, "incomplete_details"), "reason")
        or field(reply, "status"),
        **usage.token_counts(field(reply, "usage") or field(reply, "usage_metadata")),
    }
