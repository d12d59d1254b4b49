"""The HTTP connection to the service. It ignores the application's `OTEL_*` settings unless told to use them."""

from __future__ import annotations

import os
import ssl
from collections.abc import Mapping
from contextlib import closing

import httpx
from opentelemetry import context
from opentelemetry.util.re import parse_env_headers

from mastwatch.hosts import http_proxy_for

DEFAULT_ENDPOINT = "http://127.0.0.1:4318"
TRACES_PATH = "/v1/traces"
PROTOBUF = "application/x-protobuf"

_TIMEOUTS = httpx.Timeout(10, connect=2).as_dict()


class Connection:
    """A setting that is not given comes from its `MASTWATCH_*` variable. An invalid setting raises `ValueError`."""

    def __init__(
        self,
        endpoint: str | None = None,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
        use_otel_env: bool = False,
    ) -> None:
        endpoint = endpoint or os.environ.get("MASTWATCH_ENDPOINT")
        self._headers: dict[str, str] = {}
        if use_otel_env:
            endpoint = endpoint or _otel_variable("ENDPOINT")
            self._headers |= parse_env_headers(_otel_variable("HEADERS"), liberal=True)
        if token := (token or os.environ.get("MASTWATCH_INGEST_TOKEN", "")).strip():
            if not (token.isascii() and token.isprintable()):
                raise ValueError("the token must be printable ASCII")
            self._headers["authorization"] = f"Bearer {token}"
        self._base = (endpoint or DEFAULT_ENDPOINT).strip().rstrip("/").removesuffix(TRACES_PATH)
        try:
            url = httpx.URL(self._base)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("the endpoint must be an http:// or https:// URL")
        self.address = f"{url.scheme}://{url.netloc.decode()}"
        """The scheme and host alone, for log messages. The rest of the URL may hold a credential."""
        self.proxy = http_proxy_for(url.scheme, url.host)
        # The system's certificate authorities take tens of milliseconds to load, so plain HTTP skips them.
        self._tls = tls or _tls_from_environment() or (url.scheme == "https" and ssl.create_default_context())
        self.reopen()

    def reopen(self) -> None:
        """Start with no sockets. A forked child must not share its parent's."""
        # A bare transport is used because `httpx.Client` would write every request to the application's log.
        try:
            self._transport = httpx.HTTPTransport(verify=self._tls, proxy=self.proxy)
        except (ValueError, ImportError, httpx.InvalidURL):
            raise ValueError("the proxy must be an http:// or https:// URL") from None

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        read_seconds: float | None = None,
    ) -> httpx.Response:
        """Send one request, with no retries. Raise `httpx.RequestError` if no response comes."""
        headers = {**self._headers, **(headers or {})}
        timeouts = _TIMEOUTS | {"read": read_seconds} if read_seconds else _TIMEOUTS
        request = httpx.Request(
            method, self._base + path, content=body, headers=headers, extensions={"timeout": timeouts}
        )
        # Otherwise the application's HTTP instrumentation would trace our requests.
        restore = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            with closing(self._transport.handle_request(request)) as reply:
                reply.read()
                return reply
        finally:
            context.detach(restore)

    def post(self, path: str, body: bytes, content_type: str) -> httpx.Response:
        return self.request("POST", path, body, {"content-type": content_type})


def _otel_variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _tls_from_environment() -> ssl.SSLContext | None:
    authority, certificate = os.environ.get("MASTWATCH_CA_FILE"), os.environ.get("MASTWATCH_CLIENT_CERT")
    if not authority and not certificate:
        return None
    try:
        tls = ssl.create_default_context(cafile=authority or None)
        if certificate:
            tls.load_cert_chain(certificate, os.environ.get("MASTWATCH_CLIENT_KEY") or None)
    except OSError as error:
        raise ValueError(f"cannot load MASTWATCH_CA_FILE or MASTWATCH_CLIENT_CERT: {error.strerror}") from None
    return tls
