"""Reach a service exactly as a hook in this environment would, and say why when that fails."""

from __future__ import annotations

import json
import ssl
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

import httpx

from mastwatch.hooks._sending.connection import PROTOBUF, TRACES_PATH, Connection


class ProbeError(Exception):
    def __init__(self, what: str, fix: str, *, passing: bool = False, unauthorized: bool = False) -> None:
        super().__init__(f"{what} {fix}")
        self.what, self.fix = what, fix
        self.passing = passing
        """Whether the failure may be temporary, so that trying again may help."""
        self.unauthorized = unauthorized


class Probe:
    def __init__(self, endpoint: str | None, ingest_token: str | None, api_token: str | None) -> None:
        try:
            self._sending = Connection(endpoint, ingest_token)
            self._reading = Connection(endpoint, api_token)
        except ValueError as error:
            raise ProbeError(f"A setting is wrong: {error}.", "Correct the flag or variable.") from None
        self.address = self._sending.address

    def send_nothing(self) -> None:
        """Send an export that holds no spans."""
        self._ask(lambda: self._sending.post(TRACES_PATH, b"", PROTOBUF), "MASTWATCH_INGEST_TOKEN", "ingest_token")

    def api(self, path: str, **query: object) -> dict[str, Any]:
        target = f"/api/v1/{path}?{urlencode(query)}"
        body = self._ask(lambda: self._reading.request("GET", target), "MASTWATCH_API_TOKEN", "api_token")
        try:
            answer = json.loads(body)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise self._stranger("answers")
        return answer

    def _ask(self, request: Callable[[], httpx.Response], variable: str, setting: str) -> bytes:
        try:
            reply = request()
        except httpx.RequestError as error:
            raise self._unanswered(error) from None
        status = f"answers {reply.status_code}"
        if reply.status_code < 300:
            return reply.content
        if reply.status_code == 401:
            raise ProbeError(f"{self.address} {status}.", f"Set {variable} to its {setting}.", unauthorized=True)
        if reply.status_code == 403:
            if b"needs the role" in reply.content:
                raise ProbeError(f"{self.address} {status}.", f"Set {variable} to a token that may read.")
            raise ProbeError(f"{self.address} {status}.", "Add this host name to the service's allowed_hosts.")
        if reply.status_code == 429 or reply.status_code >= 500:
            fix = "The service is overloaded, starting or without its store: read its log."
            raise ProbeError(f"{self.address} {status}.", fix, passing=True)
        raise self._stranger(status)

    def _stranger(self, status: str) -> ProbeError:
        return ProbeError(
            f"{self.address} {status}, but not as mastwatch does.",
            "Another program, such as an OpenTelemetry Collector, may have this port. "
            "Set MASTWATCH_ENDPOINT to the URL that `mastwatch serve` prints.",
        )

    def _unanswered(self, error: Exception) -> ProbeError:
        cause: BaseException = error
        while not isinstance(cause, ssl.SSLError) and (earlier := cause.__cause__ or cause.__context__):
            cause = earlier
        connecting = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
        if self._sending.proxy and connecting and not isinstance(cause, ssl.SSLError):
            return ProbeError(f"The proxy for {self.address} fails.", "Add the host to NO_PROXY.")
        if isinstance(cause, ssl.SSLError):
            if isinstance(cause, ssl.SSLCertVerificationError):
                fix = "Set MASTWATCH_CA_FILE to its authority, and use a host name that the certificate lists."
                return ProbeError(f"The certificate of {self.address} is not trusted.", fix)
            fix = "Use http:// if the service has no TLS. If it wants a client certificate, set MASTWATCH_CLIENT_CERT."
            return ProbeError(f"TLS with {self.address} fails.", fix)
        if isinstance(error, httpx.RemoteProtocolError | httpx.ReadError | httpx.WriteError):
            fix = "Use the HTTP port (4318), not gRPC's (4317). With TLS, use https:// and any client certificate."
            return ProbeError(f"{self.address} hangs up without an HTTP answer.", fix, passing=True)
        fix = "Start `mastwatch serve`, or set MASTWATCH_ENDPOINT to the URL that it prints."
        return ProbeError(f"Nothing answers at {self.address}.", fix, passing=True)
