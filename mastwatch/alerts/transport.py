"""One HTTP request to a target, sent to every replica of it."""

from __future__ import annotations

import socket
import ssl
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import Literal

import httpx

from mastwatch.config.urls import EVERY_ADDRESS
from mastwatch.hosts import is_loopback

# The timeout is long because giving up on a slow receiver would only send it the same alert again.
TIMEOUT = httpx.Timeout(30, connect=5)
LONGEST_PAUSE_SECONDS = 3600
NO_ANSWER = "no answer in time"

Blame = Literal["body", "receiver", "either"]
# Any other status may be caused by the body or by the receiver. For example, a firewall may return 403 for a large body
# or for words in it.
_BLAME_BY_STATUS: dict[int, Blame] = {400: "body", 413: "body", 422: "body", 429: "receiver", 503: "receiver"}


@dataclass(frozen=True, slots=True)
class SendResult:
    error: str | None = None
    """A description of the failure. It leaves out the URL, which may be a secret."""
    blame: Blame | None = None
    pause: float = 0
    """The seconds to wait that the `Retry-After` header asked for."""
    missed: str | None = None
    """The error of a replica that failed while another accepted."""


@cache
def _tls() -> ssl.SSLContext:
    """Return a shared TLS context, since loading CA certificates for each target takes tens of milliseconds."""
    return httpx.create_ssl_context()


class HttpTransport:
    def __init__(self, urls: Sequence[str]) -> None:
        """There is one URL for each replica."""
        self._urls = urls
        self._client = httpx.Client(timeout=TIMEOUT, verify=_tls())
        # This client bypasses any HTTP proxy, which would connect to its own loopback address and not to ours.
        self._direct = httpx.Client(timeout=TIMEOUT, transport=httpx.HTTPTransport(verify=_tls()))

    def send(self, body: object) -> SendResult:
        responses: list[SendResult] = []
        senders = []
        for url in self._urls:
            try:
                requests = self._requests(url, body)
            except (OSError, ValueError, httpx.InvalidURL) as error:
                responses.append(SendResult(type(error).__name__, "receiver"))
                continue
            # A thread pool would keep the process from exiting while a replica hangs, so daemon threads are used.
            senders += [threading.Thread(target=self._send, args=(each, responses), daemon=True) for each in requests]
        for sender in senders:
            sender.start()
        for sender in senders:
            sender.join()
        failures = [response for response in responses if response.error]
        if len(failures) < len(responses):
            return SendResult(missed=failures[0].error if failures else None)
        # An alert is given up only if every replica refuses it.
        mildest = min(failures, key=lambda response: response.blame == "body")
        return replace(mildest, pause=min(response.pause for response in failures))

    def _requests(self, url: str, body: object) -> list[httpx.Request]:
        named = httpx.URL(url.removeprefix(EVERY_ADDRESS))
        if not url.startswith(EVERY_ADDRESS):
            return [self._client.build_request("POST", named, json=body)]
        addresses = {str(found[4][0]) for found in socket.getaddrinfo(named.host, None, type=socket.SOCK_STREAM)}
        headers, tls = {"Host": named.netloc.decode()}, {"sni_hostname": named.host}
        return [
            self._client.build_request("POST", named.copy_with(host=at), json=body, headers=headers, extensions=tls)
            for at in addresses
        ]

    def _send(self, request: httpx.Request, responses: list[SendResult]) -> None:
        direct = is_loopback(request.url.host) or "sni_hostname" in request.extensions
        try:
            # The response is streamed so that its body is never read.
            reply = (self._direct if direct else self._client).send(request, stream=True)
            reply.close()
        except httpx.ReadTimeout:
            responses.append(SendResult(NO_ANSWER, "either"))
        except Exception as error:
            unreachable = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            responses.append(SendResult(type(error).__name__, "receiver" if unreachable else "either"))
        else:
            responses.append(_read(reply))


def _read(reply: httpx.Response) -> SendResult:
    if reply.is_success:
        return SendResult()
    retry_after = reply.headers.get("Retry-After", "")
    try:
        pause = mktime_tz(date) - time.time() if (date := parsedate_tz(retry_after)) else float(retry_after)
    except (ValueError, OverflowError):
        pause = 0
    blame = _BLAME_BY_STATUS.get(reply.status_code, "either")
    return SendResult(f"it answered {reply.status_code}", blame, min(max(0, pause), LONGEST_PAUSE_SECONDS))
